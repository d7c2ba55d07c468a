"""The report in headless Chromium."""

import json
import os
import shutil

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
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


def test_the_filters_work_with_no_error_and_no_request(browser, digit_run):
    from selenium.webdriver.support.select import Select

    def titles():
        return [each.text for each in browser.find_elements("css selector", ".group:not([hidden]) summary")]

    address = (digit_run.folder / "report.html").as_uri()
    browser.get(address)
    browser.find_element("id", "more").click()
    everything = titles()
    Select(browser.find_element("id", "constraint")).select_by_value("3")
    assert titles() == [title for title in everything if title.endswith("dirt")] != []
    Select(browser.find_element("id", "model")).select_by_visible_text("lenet1.onnx")
    assert any("lenet1.onnx is the odd one out" in title for title in titles())
    assert not any("lenet5.onnx is the odd one out" in title for title in titles())
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = {e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"}
    assert {url for url in requests if not url.startswith("data:")} == {address}
