"""`report.html`, and the tables as Markdown and LaTeX."""

import os
import re
import shutil
from html.parser import HTMLParser

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from finished_runs import made_up_runs
from lengen_hpc.report.aggregate import analyse
from lengen_hpc.report.tables.export import write_table, write_typeset
from lengen_hpc.spec.spec import load_content
from lengen_hpc.store.task_files import METRICS, RESULT, Attempt, FullResult

MARKUP = "</pre></td><script>document.title='run'</script><img src=x>"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
MODULE = "def run(label: str = '', x: int = 0, seed: int = 0): ..."


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """Of four tasks: the first diverged, and the last failed after half an hour."""
    root = tmp_path_factory.mktemp("page")
    (root / "page_study.py").write_text(MODULE)
    content = {"study": "page_study:run", "grid": {"label": ["NA", MARKUP], "x": [10, 9]}}
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root)
        loaded = load_content(content, [], "<b>&amp;")
    has_failed = lambda params: (params.label, params.x) == (MARKUP, 9)  # noqa: E731
    sweep = made_up_runs(root, loaded, lambda p: None if has_failed(p) else ({"y": p.x}, {})).sweep
    first, *_, last = map(sweep.path_of, sweep.tasks)
    FullResult.read(first / RESULT).model_copy(update={"diverged": True}).write(first / RESULT)
    (first / METRICS).write_text('{"step": 1, "loss": 2}\n{"step": 2, "loss": 1}\n{"st')
    times = {"started": "2026-01-01T00:00:00Z", "updated": "2026-01-01T00:30:00Z"}
    failure = {"ending": "failed", "error": f"ValueError: {MARKUP}", "hardware": "1 GPU"}
    where = {"number": 1, "submission": 1, "job": "1", "host": "node", "code": "c1"}
    Attempt(**where, **times, **failure).write(last / "attempts/0001.json")
    analyse(sweep)
    return sweep.folder.analysis / "report.html"


def test_the_page_has_its_sections_and_says_what_failed_and_what_that_cost(page):
    text = Elements(page.read_text()).text
    for expected in [
        "3 of 4 runs of the study page_study:run have finished.",
        "The mean of y goes from 9 (label = NA, x = 9) to 10 (",
        "task_0000label = NA, x = 10diverged",
        f"failed: ValueError: {MARKUP}",
        "1 GPU0.5000.51",
        "x: [10, 9]",
    ]:
        assert expected in text


def test_the_page_needs_no_other_file_and_users_text_stays_text(page):
    elements = Elements(page.read_text())
    links = [
        attributes[key]
        for _, attributes in elements.tags
        for key in ("src", "href")
        if key in attributes
    ]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert [attributes["alt"] for tag, attributes in elements.tags if tag == "img"] == [
        "summary",
        "training",
    ]
    assert [tag for tag, _ in elements.tags if tag in ("script", "b")] == ["script"]
    assert "<b>&amp;" in elements.text


@pytest.mark.slow
def test_in_a_browser_it_fits_a_phone_asks_for_nothing_and_sorts(page):
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI"), "chromium is not on the PATH"
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=OFFLINE)
        tab, requests = browser.new_page(viewport={"width": 360, "height": 700}), []
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(page.as_uri())
        assert (tab.title(), requests) == ("<b>&amp;", [page.as_uri()])
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360
        table = tab.locator("table:has(button)").first
        for expected in (["9", "10", "10"], ["10", "10", "9"]):
            table.get_by_role("button", name=re.compile("^x")).click()
            assert table.locator("td:nth-child(2)").all_inner_texts() == expected


def test_markdown_and_latex_show_text_as_it_is(tmp_path):
    table = pd.DataFrame({"a_b": ["[x] 5% & $\\input{y}", "*a|b*", None], "n": [1 / 3, 2, None]})
    markdown, latex = (
        path.read_text().splitlines() for path in write_typeset(table, tmp_path, "t")
    )
    assert markdown[2:] == [
        r"| \[x\] 5% \& \$\\input{y} | 0.3333 |",
        r"| \*a\|b\* | 2.0000 |",
        "|  |  |",
    ]
    assert latex[:6] == [
        *(r"\begin{tabular}{lr}", r"\toprule", r"a\_b & n \\", r"\midrule"),
        r"{[}x] 5\% \& \$\textbackslash{}input\{y\} & 0.3333 \\",
        r"{*}a\textbar{}b{*} & 2.0000 \\",
    ]


def test_a_table_that_has_outgrown_a_page_is_not_typeset_and_leaves_no_old_copy(tmp_path):
    assert len(write_typeset(pd.DataFrame({"n": range(3)}), tmp_path, "t")) == 2
    assert write_typeset(pd.DataFrame({"n": range(1001)}), tmp_path, "t") == []
    assert list((tmp_path / "tables").iterdir()) == []


def test_a_columns_name_never_runs_as_a_formula_either(tmp_path):
    assert write_table(pd.DataFrame({"=1+1": [1]}), tmp_path, "t").read_text() == "'=1+1\n1\n"
