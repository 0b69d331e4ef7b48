"""The HTML report, in a real browser."""

import subprocess

import pytest
from pytest import approx
from selenium.webdriver import ActionChains, Keys

from support.browser import chromium, visit
from support.programs import ROOT, TAILSNAP
from support.saved_traces import caused, many, save
from tailsnap.exporters.errors import SettingsError
from tailsnap.exporters.outputs import ExportSettings, Metrics, Outputs, check_settings

HOSTILE = (
    "<script>",
    '</script><img src=x onerror="document.title=1">',
    "<!--<script>" + "w" * 99,
)


@pytest.fixture(scope="module")
def one_browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(one_browser):
    yield one_browser
    assert one_browser.get_log("browser") == []  # errors, and whatever the policy refused


def page_of(directory, traces):
    with Outputs(ExportSettings((directory / "page.html",), lossless=True), Metrics()) as outputs:
        for trace in traces:
            outputs.submit(trace, None)
    return directory / "page.html"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    odd = (caused(30 + n, name, "cpu", 1, {"url.path": name}) for n, name in enumerate(HOSTILE))
    return page_of(tmp_path_factory.mktemp("page"), (*many(20), *odd))


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)"
    return browser.execute_script(script, selector)


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (400, "dark")])
def test_it_fits_the_window_and_traced_text_stays_text(browser, page, width, scheme):
    visit(browser, page, width, scheme)
    assert texts(browser, ".cause code")[:3] == ["lookup", "back_off", "compress"]
    assert set(texts(browser, ".cause code")[3:]) == set(HOSTILE)
    for name in HOSTILE:
        browser.find_element("id", "search").clear()
        press(browser, "/", name[:20])
        assert name in texts(browser, "#slow button")
        assert set(HOSTILE) & set(texts(browser, "#trace td code"))
        overflow = "const e = document.documentElement; return e.scrollWidth - e.clientWidth"
        assert browser.execute_script(overflow) == 0
    assert (len(texts(browser, "script")), texts(browser, "img")) == (2, [])
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_everything_is_within_reach_of_the_keyboard(browser, page):
    visit(browser, page)
    press(browser, Keys.TAB, Keys.ENTER)
    assert texts(browser, "#count") == ["2 of 23, slowest first"]
    press(browser, *[Keys.TAB] * 6, Keys.DOWN, Keys.DOWN)
    assert texts(browser, "#frame") == ["lookup: 100 ms in a slow call, 0 ns in a normal one"]
    press(browser, Keys.ENTER)
    assert texts(browser, "#slow button") == ["lookup", "[blocked]"]
    press(browser, "/", Keys.TAB, Keys.TAB, Keys.DOWN)
    assert texts(browser, ".verdict b") == ["Cause: 100 ms waiting for a lock in lookup"]
    assert browser.find_element("id", "list").get_attribute("aria-activedescendant") == "call-1"


def test_slow_and_normal_are_drawn_to_one_scale(browser, page):
    visit(browser, page)
    press(browser, "/", "back_off")
    slow, normal = (
        {each.text: each.rect["width"] for each in browser.find_elements("css selector", graph)}
        for graph in ("#slow button", "#normal button")
    )
    assert normal == approx({"handle": slow["handle"] * 20 / 30, "render": slow["render"]}, abs=1)


def test_any_of_5000_traces_can_be_opened(browser, tmp_path):
    file = save(tmp_path / "t.jsonl", many(5000))
    command = [TAILSNAP, "report", file, "-o", tmp_path / "t.html"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    visit(browser, tmp_path / "t.html")
    assert texts(browser, ".cause [data-label=calls]") == ["500", "1,500", "3,000"]
    browser.find_element("id", "list").send_keys(Keys.END)
    assert browser.find_element("id", "list").get_attribute("aria-activedescendant") == "call-4999"
    wanted = file.read_text().splitlines()[4321].split('"traceId":"')[1][:32]
    press(browser, "/", wanted[:12])
    assert texts(browser, "#count") == ["1 of 5,000, slowest first"]
    assert f"trace {wanted}" in texts(browser, ".facts span")


def test_released_traces_make_a_page_that_owns_up_to_having_no_normal(browser, tmp_path):
    files = (ROOT / "tests/unit/released/files").glob("*.jsonl")
    command = [TAILSNAP, "report", *files, "-o", tmp_path / "t.html"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    visit(browser, tmp_path / "t.html")
    assert "no normal call" in texts(browser, "#normal-title")[0]
    assert "by time alone" in texts(browser, ".verdict")[0]


def test_a_page_past_its_size_keeps_the_slowest_and_says_so(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("tailsnap.exporters.page.data.MAX_BYTES", 2000)
    visit(browser, page_of(tmp_path, many(20)))
    kept = texts(browser, "#list b")
    assert kept[1:3] == ["120 ms", "30.0 ms"]
    assert f"leave out the fastest {20 - len(kept)} traces" in texts(browser, ".caution")[0]


def test_a_run_without_traces_makes_a_page_too(browser, tmp_path):
    visit(browser, page_of(tmp_path, ()))
    assert texts(browser, "h1") == ["No slow calls"]


def test_the_agent_which_never_ends_refuses_a_page(tmp_path):
    with pytest.raises(SettingsError, match="tailsnap report"):
        check_settings(ExportSettings((tmp_path / "a.html",), daemon=True))
