"""The docs point only at things that exist, and their list of flags is that of the commands."""

import re
import runpy

import pytest

from support.needs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A path that starts with one of the repository's folders is taken to be a path in it.
SOURCE_PATH = re.compile(
    r"(?<![\w/.$}~=-])"
    r"(?:\.ci|agent|bench|daemon|deploy|docs|examples|proto|scripts|src|symbols|tests)/[\w./*-]*"
)
PLACEHOLDER = re.compile(r"\b(NAME|API)\b")  # It stands for a file that the reader is to write.

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """Returns the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_every_relative_link_leads_to_a_file_and_a_heading(page):
    links = [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]
    assert [link for link in links if not leads_somewhere(page, link)] == []


@each_page
def test_every_source_path_exists(page):
    paths = {path.rstrip("./") for path in SOURCE_PATH.findall(page.read_text())}
    missing = [path for path in paths if not (PLACEHOLDER.search(path) or any(ROOT.glob(path)))]
    assert sorted(missing) == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(([^)#]+)\)", PAGES[0].read_text()))
    assert {str(page.relative_to(ROOT)) for page in PAGES[1:]} - listed == set()


def test_the_page_of_flags_is_up_to_date():
    script = runpy.run_path(ROOT / "scripts/write_flags.py")
    renew = "the commands' help has changed; run `.venv/bin/python scripts/write_flags.py`"
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), renew
