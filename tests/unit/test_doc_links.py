"""The manual's relative links, resolved as GitHub resolves them."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from support.programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    tokens = blocks(page)
    titles = (tokens[at + 1] for at, token in enumerate(tokens) if token.type == "heading_open")
    texts = ("".join(part.content for part in title.children) for title in titles)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def relative_links(page):
    parts = (part for block in blocks(page) for part in block.children or ())
    targets = filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts))
    return [target for target in targets if not urlsplit(target).scheme]


def file_of(page, link):
    path = unquote(urlsplit(link).path)
    return (page.parent / path).resolve() if path else page


def broken_links(page):
    def resolves(link):
        file, anchor = file_of(page, link), unquote(urlsplit(link).fragment)
        return file.exists() and (not anchor or anchor in anchors(file))

    return [link for link in relative_links(page) if not resolves(link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    linked = {file_of(readme, link) for link in relative_links(readme)}
    assert [page.name for page in pages if page.resolve() not in linked] == []


def test_a_missing_file_image_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# At `--until`, v1.2\n\n```sh\n# comment\n```\n\n"
        "[a](#at---until-v12) [b](page.md) [c](#comment) ![d](gone.png) `[e](code.md)`\n\n"
        "| Table |\n|---|\n| [f](gone.md#top) |\n"
    )
    assert broken_links(page) == ["#comment", "gone.png", "gone.md#top"]
