"""The manual as MkDocs builds it."""

import re
from pathlib import Path

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.exceptions import Abort

from tests.support import ROOT

DOCS = ROOT / "docs"
PAGES = sorted(path.relative_to(DOCS) for path in DOCS.rglob("*.md"))
#: What is left of a block or a table that MkDocs, unlike GitHub, takes for running text. It gives no warning of that.
UNDRAWN = re.compile(r"```|\| --- \||<p><code>(sh|console|python|yaml|text) .*\n[^<]*</code></p>")


def built(folder, **settings):
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(folder), use_directory_urls=False, **settings))
    return folder


def built_from(pages, folder):
    docs = folder / "docs"
    docs.mkdir()
    for name, text in pages.items():
        (docs / name).write_text(text)
    return built(folder / "site", docs_dir=str(docs), nav=["index.md"])


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    site = built(tmp_path_factory.mktemp("site"))
    return {page: (site / page.with_suffix(".html")).read_text("utf-8") for page in PAGES}


def test_it_builds_in_strict_mode_with_every_block_and_table_drawn(html):
    assert [page for page, text in html.items() if UNDRAWN.search(text)] == []


@pytest.mark.parametrize("text", ["```sh quick\nls\n```", "```sh quick\nls\n\nls\n```", "Text\n| a |\n| --- |\n| b |"])
def test_what_only_github_draws_is_noticed(text, tmp_path):
    assert UNDRAWN.search((built_from({"index.md": text}, tmp_path) / "index.html").read_text("utf-8"))


def test_the_index_leads_to_every_page():
    linked = set(re.findall(r"\]\(([^)#]+)", (DOCS / "index.md").read_text()))
    assert {page.as_posix() for page in PAGES} - linked == {"index.md"}


def test_the_readme_links_to_headings_that_exist(html):
    links = re.findall(r"\]\(docs/([^)#]+)#([^)]+)\)", (ROOT / "README.md").read_text())
    assert links and [link for link in links if f'id="{link[1]}"' not in html[Path(link[0])]] == []


@pytest.mark.parametrize(
    "pages",
    [{"index.md": "[gone](gone.md)"}, {"index.md": "[gone](index.md#gone)"}, {"index.md": "", "unlisted.md": ""}],
)
def test_a_broken_link_or_an_unlisted_page_stops_the_build(pages, tmp_path):
    with pytest.raises(Abort, match="1 warnings"):
        built_from(pages, tmp_path)
