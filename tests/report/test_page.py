"""report.html in Chromium."""

import json
import shutil
from collections import Counter

import pytest

from tests.report.folders import answers, guesses, report, sides, write_folds, write_grid, write_mixes, write_run

MARKUP = '<img src="x" onerror="document.title=1"><script>document.title=1<\\script> $\\frac$ {{ 7*7 }} &amp;'


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    webdriver = pytest.importorskip("selenium.webdriver")
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    for flag in (
        *("headless", "no-sandbox", "disable-dev-shm-usage", "disable-gpu", "window-size=1280,900"),
        *("disable-background-networking", "disable-component-update", "no-proxy-server"),
        "host-resolver-rules=MAP * ~NOTFOUND",
        f"user-data-dir={tmp_path_factory.mktemp('profile')}",
    ):
        options.add_argument(f"--{flag}")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("SE_OFFLINE", "SE_AVOID_STATS"):
            patch.setenv(name, "true")
        patch.setenv("no_proxy", "localhost,127.0.0.1")
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
            yield chrome


def show(browser, root):
    """Opens the page, and checks that it fetches nothing, logs no error and fits the window."""
    report(root)
    address = (root / "report.html").as_uri()
    browser.get(address)
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
    assert {sent["request"]["url"] for sent in requests if sent["documentURL"] == address} - {"data:,"} == {address}
    assert browser.get_log("browser") == []
    assert browser.execute_script("return document.documentElement.scrollWidth <= window.innerWidth")


def select(browser, selector):
    return browser.find_elements("css selector", selector)


def test_the_page_of_a_grid(browser, tmp_path):
    show(browser, write_grid(tmp_path))
    cells = select(browser, ".heat tbody td")
    assert [cell.text.split("\n")[0] for cell in cells] == ["+20.0", "+0.0", "-25.0", "-25.0"]
    colours = [cell.value_of_css_property("background-color") for cell in cells]
    assert colours == ["rgba(0, 114, 178, 0.4)", "rgba(0, 0, 0, 0)", *["rgba(213, 94, 0, 0.5)"] * 2]
    assert [cell.value_of_css_property("font-weight") for cell in cells] == ["700", "400", "700", "700"]
    assert [figure.size["width"] > 900 for figure in select(browser, "figure svg")] == [True] * 4
    assert sum(int(cell.text) for cell in select(browser, "#task-1 .matrix:first-child td small")) == 300

    closed = select(browser, "#task-1 details:not([open])")[0]
    assert "example" not in closed.text
    closed.find_element("tag name", "summary").click()
    assert "example" in closed.text
    assert browser.print_page().startswith("JVBERi")  # a PDF, in base 64


def test_names_and_examples_stay_text(browser, tmp_path):
    lines = [line | {"text": MARKUP + "x" * 150} for line in answers(70, labels=('"><i>', "$a_b$"))]
    write_run(tmp_path, MARKUP, {"<u>$t$": lines}, settings={"input_module": MARKUP})
    write_run(tmp_path, "plain", {"<u>$t$": lines, "own": {"<s>$\\frac$": 0.5}})
    show(browser, tmp_path)
    assert not select(browser, "img, script, u, s, .matrix i") and browser.title.endswith("nlpmt report")
    assert select(browser, "#scores tbody td")[0].text == MARKUP
    assert select(browser, "details[open] .input p")[0].text.startswith(MARKUP)
    assert select(browser, ".matrix thead th")[0].get_attribute("title") == '"><i>'
    assert "Validation <s>$\\frac$" in [label.text for label in select(browser, "svg text")]


def test_the_page_of_many_classes_in_folds(browser, tmp_path):
    def renamed(line):
        predicted = MARKUP + line["prediction"]
        return line | {"label": MARKUP + line["label"], "prediction": predicted, "probabilities": {predicted: 0.5}}

    folds = [list(map(renamed, guesses(77, 300, seed=fold, first=300 * fold))) for fold in range(5)]
    about = {"per_class": True, "scored_with": {"tag_scheme": MARKUP}}
    write_folds(tmp_path, "run", lambda fold, seed: folds[fold], total=5, **about)
    show(browser, tmp_path)
    assert not select(browser, "img, script, .matrix") and "1,500 val examples in 5 folds" in browser.page_source
    wrong = Counter(pair for pair in zip(*sides(*folds), strict=True) if pair[0] != pair[1])
    rows = [[cell.text for cell in select(row, "td")] for row in select(browser, ".pairs tbody tr")]
    assert [int(row[2]) for row in rows] == [count for _, count in wrong.most_common(12)]
    assert all(wrong[gold, predicted] == int(count) for gold, predicted, count, _ in rows)
    assert len(select(browser, ".classes tbody tr")) == 20
    assert select(browser, ".classes td")[0].text.startswith(MARKUP)
    assert "20 of 77 with the lowest F1; report-classes.csv" in select(browser, ".classes .caption")[0].text


def test_the_page_of_joint_runs(browser, tmp_path):
    write_mixes(tmp_path)
    for share in (0.1, 1):
        write_run(tmp_path, f"{share}", {MARKUP: answers(70)}, settings={f"{MARKUP}.target_train_data_fraction": share})
    records = [{"weights": {MARKUP: 1}, "cosines": {MARKUP: {"z": 0}}}]
    write_run(tmp_path, "odd", {"own": answers(70)}, pretrain=[MARKUP, "z"], balancer=records)
    show(browser, tmp_path)
    assert not select(browser, "img, script")
    assert [cell.text for cell in select(browser, "#joint td.verdict")].count("better") == 3
    cells = select(browser, "#pairs tbody td")
    assert [cell.text.split("\n")[0] for cell in cells[:6]] == ["", "-25.0", "+0.0", "+20.0", "", "+10.0"]
    assert [cell.value_of_css_property("font-weight") for cell in cells[:3]] == ["400", "700", "400"]
    assert {"10%", "100%"} < {label.text for label in select(browser, "#fractions svg text")}
    assert [item.text for item in select(browser, "#weights .legend li")] == [MARKUP, "a", "b", "c"]
    assert len(select(browser, "#cosines svg")) == 2
