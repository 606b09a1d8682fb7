import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keeps the tests' artifacts out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MONOGRAPH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
