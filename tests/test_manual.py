"""The manual's links and paths lead somewhere."""

import re

from readme import ROOT

PAGES = {
    path: path.read_text()
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]
}


def prose(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.M | re.S)


def anchors(text):
    headings = re.findall(r"^#+ (.+)", prose(text), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)# ]*)#?([^) ]*)\)", prose(PAGES[page])):
        yield (page.parent / target).resolve() if target else page, anchor


def test_links():
    assert not [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(PAGES[target]))
    ]


def test_the_readme_lists_every_page():
    readme = ROOT / "README.md"
    assert PAGES.keys() - {target for target, _ in links(readme)} == {readme}


def test_paths():
    pattern = r"`((?:src|python|tests|tools|examples|benchmarks)/[\w./-]*)`"
    assert not [
        f"{page.name}: {path}"
        for page, text in PAGES.items()
        for path in re.findall(pattern, text)
        if not (ROOT / path).exists()
    ]
