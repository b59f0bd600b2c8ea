"""Every relative link in the manual leads to a file, and to a heading that the file has."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted((ROOT / "docs").glob("*.md"))]
_CODE_BLOCK = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)
_CODE_SPAN = re.compile(r"`[^`]*`")
_LINK = re.compile(r"\]\(([^)\s]+)\)")
_HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)


def read_prose(page):
    return _CODE_BLOCK.sub("", page.read_text())


def find_links(page):
    links = _LINK.findall(_CODE_SPAN.sub("", read_prose(page)))
    return [link for link in links if "://" not in link]


def find_anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    headings = _HEADING.findall(read_prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not target.exists():
        return True
    return bool(anchor) and anchor not in find_anchors(target)


def test_broken_links_are_recognized(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# An HPA's `maximum`\n"
        "[a](#an-hpas-maximum) [b](page.md) [c](gone.md) [d](page.md#comment) [e](https://example.com) `[f](code)`\n"
        "```sh\n# comment\n```\n"
    )
    assert [link for link in find_links(page) if is_broken(page, link)] == ["gone.md", "page.md#comment"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert [link for link in find_links(page) if is_broken(page, link)] == []


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    linked = {ROOT / link for link in find_links(readme)}
    assert [page.name for page in others if page not in linked] == []
