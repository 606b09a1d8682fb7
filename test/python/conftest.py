import signal

import pytest

# A shell's background jobs ignore Ctrl-C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

QUICK_TEST_SECONDS = 600


def pytest_collection_modifyitems(items):
    for item in items:
        if not item.get_closest_marker("full"):
            item.add_marker(pytest.mark.timeout(QUICK_TEST_SECONDS))


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keeps the tests' artifacts out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MONOGRAPH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
