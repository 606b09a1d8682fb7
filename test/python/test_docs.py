"""Runs every command and snippet in the manual, and follows its links."""

import re
import subprocess
import sys

import pytest
from doc_pages import BLOCK, ROOT, Reader, needs_build, read_blocks
from mlir_helpers import HAS_GPU

PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
LONG_PAGES = [page for page in PAGES if any("full" in block.tests for block in read_blocks(page))]


def follow(page, folder, leave_out):
    leave_out = leave_out | {"skip"} | (set() if HAS_GPU else {"gpu"})
    with Reader(folder) as reader:
        for block in read_blocks(page):
            try:
                if not block.tests & leave_out:
                    reader.follow(block)
            except Exception as error:
                error.add_note(f"in the block at {page}:{block.line}")
                raise


@needs_build
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(page, tmp_path):
    follow(page, tmp_path, {"full"})


@needs_build
@pytest.mark.full
@pytest.mark.parametrize("page", LONG_PAGES, ids=lambda page: page.name)
def test_long_snippets(page, tmp_path):
    follow(page, tmp_path, set())


@needs_build
@pytest.mark.parametrize(
    "block",
    [
        "```sh\nfalse\ntrue\n```",
        "```console\n$ echo one\ntwo\n```",
        "```console\n$ false\n```",
        "```python\nraise ValueError\n```",
        "```mlir\nmg.mempool\n```",
        "<!-- test: fragment -->\n```mlir\nmg.dealloc %b memref<f32>\n```",
        "```c\nint x = y;\n```",
        "```\nno language\n```",
    ],
)
def test_a_bad_snippet_is_caught(block, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"{block}\n")
    with pytest.raises(AssertionError):
        follow(page, tmp_path, set())


def get_prose(page):
    return BLOCK.sub("", page.read_text())


def get_anchors(page):
    headings = re.findall(r"^#+ (.*)", get_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def get_links(page):
    """Returns the file and the anchor of each link that stays within the project."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", get_prose(page)))
    parts = (target.partition("#") for target in targets if "://" not in target)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in get_links(page):
        assert file.exists()
        assert not anchor or anchor in get_anchors(file)


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in get_links(ROOT / "README.md")}


@needs_build
def test_the_references_are_current():
    subprocess.run([sys.executable, ROOT / "tools" / "write_references.py", "--check"], check=True)
