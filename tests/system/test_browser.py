"""The reports in headless Chromium."""

import base64
import json
import os
import re
import shutil

import numpy as np
import pytest

import dxonnx
from tests.support import builders, judge

pytestmark = pytest.mark.slow

PAGES = ["fuzz", "copy", "diff", "sweep", "repair", "compare"]
OVERFLOWING = """
return [...document.querySelectorAll(arguments[0])]
  .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.innerText.slice(0, 40));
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
    return {
        "fuzz": digit_run.folder / "report.html",
        "compare": folder / "compare/compare.html",
        "repair": folder / "repair.html",
        **{name: folder / name / "report.html" for name in ("copy", "diff", "sweep")},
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
    rows = find(browser, ".rows details:not([hidden]) code")
    return {each.get_attribute("textContent").split()[-1] for each in rows}


@pytest.mark.parametrize("name", PAGES)
def test_a_page_fits_a_phone_and_a_desk_and_asks_for_nothing(browser, pages, name):
    browser.get_log("performance")
    for width in (360, 768, 1200):
        visit(browser, pages[name], width)
        # Only a table that the keyboard can scroll may be wider than a phone.
        panels = "html, .panel" + ":not([tabindex])" * (width == 360)
        assert browser.execute_script(OVERFLOWING, panels) == []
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


def test_print_keeps_the_telling_findings_and_leaves_out_the_controls(browser, pages):
    visit(browser, pages["fuzz"], media="print")
    assert not any(each.is_displayed() for each in find(browser, "nav, select, button"))
    assert sum(each.is_displayed() for each in find(browser, "article img")) >= 6
    pdf = base64.b64decode(browser.execute_cdp_cmd("Page.printToPDF", {})["data"])
    assert 1 <= len(re.findall(rb"/Type /Page\b", pdf)) <= 4
