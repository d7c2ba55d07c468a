"""The reports in headless Chromium."""

import base64
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest

import dxonnx
from dxonnx.sample_models import demo_backdoor, demo_seeds
from tests.support import builders, judge

pytestmark = pytest.mark.slow

PAGES = ["fuzz", "copy", "table", "diff", "audit", "sweep", "repair", "compare", "replay"]
COLUMNS = ["age", "income", "debt", "tenure", "rooms", "score"]
PAPER = 700
"""In pixels: the width of A4 within the usual margins."""
OVERFLOWING = """
return [...document.querySelectorAll(arguments[0])]
  .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.innerText.slice(0, 40));
"""
POINTS = """
const hasText = element => [...element.childNodes].some(each => each.nodeType === 3 && each.data.trim());
return [...document.body.querySelectorAll("*")].filter(each => hasText(each) && each.checkVisibility()).map(each =>
  0.75 * parseFloat(getComputedStyle(each).fontSize) * (each.currentCSSZoom ?? 1) * (each.getScreenCTM?.().a ?? 1));
"""
COLOURS = """
const parse = colour => colour.match(/[\\d.]+/g).map(Number);
function behind(element) {
  if (!element) return [255, 255, 255];
  const [red, green, blue, alpha = 1] = parse(getComputedStyle(element).backgroundColor);
  return behind(element.parentElement).map((below, at) => alpha * [red, green, blue][at] + (1 - alpha) * below);
}
const hasText = element => [...element.childNodes].some(each => each.nodeType === 3 && each.data.trim());
return [...document.body.querySelectorAll("*")].filter(each => hasText(each) && each.checkVisibility()).map(each =>
  [each.textContent, parse(getComputedStyle(each)[each instanceof SVGElement ? "fill" : "color"]), behind(each)]);
"""


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    quiet = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    for flag in ["--headless", "--disable-dev-shm-usage", *quiet, *["--no-sandbox"] * (os.getuid() == 0)]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture(scope="module")
def pages(digit_run, lenets, digit_folder, tmp_path_factory):
    """A page of each command, by its name."""
    folder = tmp_path_factory.mktemp("pages")
    coarse = builders.coarsened(lenets[2], 1, path=folder / "a_copy_with_a_rather_long_name.onnx")
    dxonnx.fuzz([lenets[2], coarse], digit_folder, steps=8, max_rate=0.1, out=folder / "copy")
    dxonnx.diff([lenets[2], coarse, lenets[1]], digit_folder, out=folder / "diff")
    dxonnx.sweep(lenets, digit_folder, conditions=["fog", "jpeg"], out=folder / "sweep")
    twins = builders.twins(6, 12, 3, folder=folder)
    dxonnx.compare(twins, builders.rows(40, 6), strategies="boundary", steps=10, mutants=4, out=folder / "compare")
    dxonnx.repair(lenets[2], coarse, digit_folder, report=folder / "repair.html")
    table = pandas.DataFrame(builders.rows(40, 6).round(2), columns=COLUMNS)
    table.to_csv(folder / "rows.csv", index=False)
    dxonnx.fuzz(twins, folder / "rows.csv", steps=20, out=folder / "table")
    dxonnx.replay(folder / "table", out=folder / "replay")
    dxonnx.audit(
        demo_backdoor(), demo_seeds(), against=lenets[2], kinds="trigger", robustness=False, out=folder / "audit"
    )
    return {
        "fuzz": digit_run.folder / "report.html",
        "compare": folder / "compare/compare.html",
        "repair": folder / "repair.html",
        **{name: folder / name / "report.html" for name in ("copy", "table", "diff", "audit", "sweep", "replay")},
    }


def visit(browser, page, width=1200, scheme="light", media="screen"):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media, "features": features})
    browser.get(page.as_uri())


def find(browser, selector):
    return browser.find_elements("css selector", selector)


def listed(browser):
    """The ids of the findings in the list."""
    commands = "return [...document.querySelectorAll('.rows details:not([hidden]) code')].map(each => each.textContent)"
    return {command.split()[-1] for command in browser.execute_script(commands)}


def search(browser, words):
    """The ids of all the findings that the search box finds."""
    (box,) = find(browser, "input")
    box.clear()
    box.send_keys(words)
    while (more := find(browser, "#more")[0]).is_displayed():
        more.click()
    return listed(browser)


@pytest.mark.parametrize("name", PAGES)
def test_a_page_fits_a_phone_and_a_desk_and_asks_for_nothing(browser, pages, name):
    browser.get_log("performance")
    for width in (360, 768, 1200):
        visit(browser, pages[name], width)
        assert browser.execute_script(OVERFLOWING, "html, .panel") == []
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = {e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"}
    assert {url for url in requests if not url.startswith("data:")} == {pages[name].as_uri()}


@pytest.mark.parametrize("name", PAGES)
@pytest.mark.parametrize(("scheme", "media"), [("light", "screen"), ("dark", "screen"), ("dark", "print")])
def test_all_text_has_the_contrast_of_wcag_aa(browser, pages, name, scheme, media):
    visit(browser, pages[name], scheme=scheme, media=media)
    texts = browser.execute_script(COLOURS)
    assert len(texts) > 10 and [text for text, ink, paper in texts if contrast(ink, paper) < 4.5] == []
    _, ink, paper = texts[0]
    assert (luminance(ink) > luminance(paper)) == ((scheme, media) == ("dark", "screen"))


def luminance(colour):
    shares = np.array(colour[:3]) / 255
    return np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4) @ [0.2126, 0.7152, 0.0722]


def contrast(*colours):
    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)


def test_the_layer_table_starts_on_the_first_screen(browser, pages):
    visit(browser, pages["copy"])
    top_layer = browser.find_element("css selector", "td[data-label=Layer]")
    assert top_layer.rect["y"] + top_layer.rect["height"] < 800


def test_the_keyboard_alone_leads_from_the_grid_to_a_finding(browser, pages, digit_run):
    from selenium.webdriver import ActionChains, Keys

    def press(*keys):
        ActionChains(browser).send_keys(*keys).perform()

    def tab_to(selector):
        for _ in range(100):
            press(Keys.TAB)
            if browser.execute_script("return document.activeElement.matches(arguments[0])", selector):
                assert browser.switch_to.active_element.value_of_css_property("outline-style") != "none"
                return
        pytest.fail(f"Tab never reaches {selector}")

    lines = judge.findings(digit_run.folder)
    visit(browser, pages["fuzz"])
    assert len(listed(browser)) == 10 and find(browser, "output")[0].text == f"Showing 10 of {len(lines)}"
    tab_to(".heat a[data-constraint='3'][data-model='0']")
    press(Keys.ENTER)
    tab_to("summary")
    press(Keys.ENTER)
    assert find(browser, "details[open] img")[0].is_displayed()
    tab_to("#more")
    press(Keys.ENTER)
    wrong = [line for line in lines if line["constraint"] == "dirt" and line["predictions"][0] != line["label"]]
    assert listed(browser) == {line["id"] for line in wrong} and browser.switch_to.active_element.tag_name == "summary"
    tab_to("input")
    press(wrong[0]["seed"], Keys.ENTER)
    assert listed(browser) == {wrong[0]["id"]} and browser.get_log("browser") == []


def test_the_keyboard_copies_a_command_and_the_page_says_where_it_runs(browser, pages):
    from selenium.webdriver import ActionChains, Keys

    visit(browser, pages["fuzz"])
    ActionChains(browser).send_keys(Keys.TAB * (len(find(browser, "nav a")) + 1), Keys.ENTER).perform()
    command = find(browser, ".steps code")[0].get_attribute("textContent")
    assert command.startswith("dxonnx replay") and command in browser.switch_to.active_element.accessible_name
    (box,) = find(browser, "input")
    box.send_keys(Keys.CONTROL, "v")
    assert box.get_attribute("value") == command
    assert Path(find(browser, ".folder")[0].text.removeprefix("This page's commands run in ")).is_dir()


def test_back_brings_the_filters_and_the_list_back_together(browser, pages):
    def state():
        fields = [each.get_attribute("value") for each in find(browser, ".filters select, .filters input")]
        return fields, listed(browser), len(find(browser, ".rows details[open]"))

    visit(browser, pages["fuzz"])
    unfiltered = state()
    find(browser, ".heat a[data-constraint='3'][data-model='0']")[0].click()
    find(browser, ".rows details:not([hidden]) summary")[0].click()
    find(browser, "#more")[0].click()
    filtered = state()
    assert filtered[0] == ["0", "3", ""] and len(filtered[1]) > 10 and filtered[2] == 1
    browser.get(pages["diff"].as_uri())
    browser.back()
    assert state() == filtered
    browser.back()
    assert state() == unfiltered


def test_the_search_box_finds_ids_columns_and_whole_numbers(browser, pages, digit_run):
    visit(browser, pages["table"])
    lines = judge.findings(pages["table"].parent)
    changing = {line["id"] for line in lines if any(each["feature"] == "debt" for each in line.get("changes") or ())}
    assert changing and search(browser, "Debt") == changing
    assert search(browser, lines[3]["id"]) == {lines[3]["id"]}
    short = next(line["seed"] for line in lines if line["seed"] in ("row 2", "row 3"))
    assert search(browser, short) == {line["id"] for line in lines if line["seed"] == short}
    assert any(line["seed"].startswith(short) and line["seed"] != short for line in lines)
    visit(browser, pages["fuzz"])
    by_id = {line["id"]: line for line in judge.findings(digit_run.folder)}
    sevens = search(browser, "7")
    assert {key for key, line in by_id.items() if line["label"] == 7} <= sevens
    assert all(7 in (by_id[key]["label"], *by_id[key]["predictions"]) for key in sevens)


def test_a_finding_in_a_table_shows_its_row_as_the_spreadsheet_has_it(browser, pages):
    visit(browser, pages["table"])
    sheet = (pages["table"].parents[1] / "rows.csv").read_text().splitlines()
    for card in find(browser, "article"):
        words = card.text.split()
        row = sheet[int(words[words.index("row") + 1]) - 1].split(",")
        assert [float(words[words.index(name) + 1]) for name in COLUMNS] == list(map(float, row))


def test_a_sweep_shows_every_severity_and_every_curve_without_colour(browser, pages):
    for width, media in ((360, "screen"), (PAPER, "print")):
        visit(browser, pages["sweep"], width, media=media)
        last = find(browser, ".series td[data-label='5']")
        assert len(last) == 16 and all(0 < each.rect["x"] + each.rect["width"] <= width for each in last)
    assert find(browser, "figure h3")[0].text == "Keeps its clean answer under fog"
    lines = find(browser, "figure.panel")[0].find_elements("css selector", "g")
    dashes = {line.find_element("tag name", "polyline").value_of_css_property("stroke-dasharray") for line in lines}
    marks = {line.find_element("tag name", "path").get_attribute("d").partition("m")[2] for line in lines}
    assert len(lines) == len(dashes) == len(marks) == 3


@pytest.mark.parametrize("name", PAGES)
def test_a_printed_page_is_legible_and_says_where_it_comes_from(browser, pages, name):
    visit(browser, pages[name], PAPER, media="print")
    assert min(browser.execute_script(POINTS)) >= 8.5 and browser.execute_script(OVERFLOWING, "html, .panel") == []
    assert re.fullmatch(r"\d{4}-\d\d-\d\d [\d:]{8} UTC", find(browser, "time")[0].text)
    assert len([each for each in find(browser, "[data-label=SHA-256]") if re.fullmatch(r"\w{12}", each.text)]) > 1
    assert re.search(r"(seeds|findings are) from \S+", find(browser, "#setup + *")[0].text)


def test_print_keeps_the_telling_and_the_opened_findings_and_leaves_out_the_controls(browser, pages):
    visit(browser, pages["fuzz"], media="print")
    assert not find(browser, "#findings")[0].is_displayed()
    browser.execute_script("document.querySelectorAll('.rows details')[2].open = true")
    assert [each.is_displayed() for each in find(browser, ".rows summary")[:4]] == [False, False, True, False]
    assert not any(each.is_displayed() for each in find(browser, "nav, select, #more, .steps button, [open] button"))
    assert sum(each.is_displayed() for each in find(browser, "article img")) >= 6
    pdf = base64.b64decode(browser.execute_cdp_cmd("Page.printToPDF", {})["data"])
    assert 1 <= len(re.findall(rb"/Type /Page\b", pdf)) <= 7
