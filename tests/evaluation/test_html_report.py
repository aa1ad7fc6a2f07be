"""The HTML report, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import recfast as rf
from recfast.cli import main

from model_cases import DATA

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>{{ 7 * 7 }} $x^$ &amp;"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    titles = [f"{MARKUP} {'long' * 30} {item}" for item in DATA.catalogue]
    items = rf.ItemFeatures.from_frame({"id": DATA.catalogue[:], "title": titles}, text="title", title="title")
    data = rf.Interactions.from_arrays(
        [MARKUP + user for user in DATA.users[DATA.user_index]], DATA.catalogue[DATA.item_index]
    )
    comparison = rf.compare({MARKUP: rf.EASE(), "kNN": rf.ItemKNN()}, *rf.split.at_random(data), features=items)
    comparison.save_report(path := tmp_path_factory.mktemp("page") / "report.html")
    return comparison, path


@pytest.mark.parametrize("width", [1280, 360])
def test_report_fits_viewport_makes_no_requests_and_escapes_markup(browser, report, width):
    (comparison, path), requests = report, []
    page = browser.new_page(viewport={"width": width, "height": 800}, bypass_csp=True, offline=True)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert (page.title(), page.locator("script").count()) == ("Model comparison", 0)
    assert page.locator(".verdict").inner_text() == comparison.verdict
    assert page.locator("table").first.locator("tbody th").all_text_contents() == [
        row[0] for row in comparison.tables()[0].rows
    ]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0 && image.width > 280)") == [True] * 2

    second_sample = page.locator("details").nth(1)
    assert not second_sample.locator("li").first.is_visible()
    second_sample.locator("summary").click()
    assert second_sample.locator(".history li").all_inner_texts() == comparison.samples[1].positive_items
    assert MARKUP in second_sample.locator("summary").inner_text()
    assert second_sample.locator("li.hit").count() == sum(
        hit for items in comparison.samples[1].lists.values() for _, hit in items
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_notebook_html_escapes_markup(report):
    assert "<script" not in report[0]._repr_html_()


def test_compare_command_defaults_on_movielens_and_online_retail(dataset_directory, tmp_path, capsys):
    movies, logs = dataset_directory / "ml-latest-small", str(dataset_directory / "online-retail/*.csv")
    for arguments, title in [
        ([str(movies / "ratings.csv"), "--items", str(movies / "movies.csv")], "Forrest Gump (1994)"),
        ([logs, "--items", logs, "--user", "CustomerID", "--item", "StockCode"], "REGENCY CAKESTAND 3 TIER"),
    ]:
        assert main(["compare", *arguments, "--report", str(tmp_path / "out.html")]) == 0
        stdout, stderr = capsys.readouterr()
        assert all(text in stdout + stderr for text in ("the latest", "trending*", "hybrid", "EASE"))
        assert title in (tmp_path / "out.html").read_text(encoding="utf-8")
