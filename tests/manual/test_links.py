"""Every link and every mention of a page leads somewhere, and every page can be found."""

import re
from functools import cache
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
MENTION = re.compile(r"\b(docs/[\w/-]+\.(?:md|png|svg))(?:#([\w-]+))?")


@cache
def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def links_in(page):
    found = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / target).resolve() if target else page, anchor) for target, anchor in found]


def is_broken(path, anchor):
    if not (path.exists() and anchor):
        return not path.exists()
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return anchor not in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def pages_in(nav):
    if isinstance(nav, str):
        return [DOCS / nav]
    return [page for entry in (nav.values() if isinstance(nav, dict) else nav) for page in pages_in(entry)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert [f"{path}#{anchor}" for path, anchor in links_in(page) if is_broken(path, anchor)] == []


def test_the_index_links_to_every_page():
    assert set(PAGES[1:]) - {path for path, _ in links_in(DOCS / "index.md")} == {DOCS / "index.md"}


def test_the_sites_menu_has_every_page_once():
    assert sorted(pages_in(yaml.safe_load((ROOT / "mkdocs.yml").read_text())["nav"])) == PAGES[1:]


def test_pages_that_the_source_and_the_example_configs_mention_exist():
    files = [path for folder in ("autoscaler", "configs", "tools", ".ci") for path in (ROOT / folder).rglob("*")]
    texts = {path: path.read_text(errors="replace") for path in files if path.suffix != ".pyc" and path.is_file()}
    mentions = [(path, *found) for path, text in texts.items() if "docs/" in text for found in MENTION.findall(text)]
    assert mentions
    assert [(path.name, page, anchor) for path, page, anchor in mentions if is_broken(ROOT / page, anchor)] == []
