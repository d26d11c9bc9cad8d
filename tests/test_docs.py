"""The README's and the docs' examples run, print what their pages show, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

import mpjax

ROOT = Path(__file__).parent.parent
PAGES = {
    page.relative_to(ROOT).as_posix(): page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
OUTPUT = re.compile(r"^```text\n(.*?)^```", re.MULTILINE | re.DOTALL)
FIGURE = re.compile(r"\d+\.\d+")


def read(page):
    return page.read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", EXAMPLE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if EXAMPLE.search(read(page))])
def test_examples_run_in_order(name, tmp_path, monkeypatch, capsys):
    """A text block straight after an example is what the page has printed so far."""
    monkeypatch.chdir(tmp_path)
    text, namespace = read(PAGES[name]), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        padding = "\n" * text.count("\n", 0, example.start(1))  # so that a traceback has the page's lines
        exec(compile(padding + example[1], PAGES[name], "exec"), namespace)
        if shown := OUTPUT.match(text, example.end() + 2):
            printed = capsys.readouterr().out
            assert FIGURE.sub("", printed) == FIGURE.sub("", shown[1])
            for got, wanted in zip(FIGURE.findall(printed), FIGURE.findall(shown[1]), strict=True):
                last_digit = 10.0 ** -len(wanted.partition(".")[2])
                assert float(got) == pytest.approx(float(wanted), abs=3.5 * last_digit), printed


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", EXAMPLE.sub("", read(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_lists_every_public_module():
    """`make docs` gives a page to each module that is linked there."""
    listed = set(re.findall(r"\]\(\.\./mpjax/(\w+)", read(PAGES["docs/api.md"])))
    assert listed == set(dir(mpjax)) - set(mpjax.__all__) - {"cli"} | {"losses"}
