"""The console in real Chromium. The tests share one browser, and one console over two clusters."""

import signal
from contextlib import ExitStack
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from e2e.harness.console import NO_CHROMIUM, find_chromium, launch_chromium, start_console
from e2e.harness.waiting import TIMEOUT
from servicescale.runtime.resources import FAILOVERS
from servicescale.sandbox.lifecycle import running
from servicescale.sandbox.options import Options

pytestmark = pytest.mark.skipif(not find_chromium(), reason=NO_CHROMIUM)
expect.set_options(timeout=TIMEOUT * 1000)

MARKUP = """<img src=x onerror="document.title='ran'"><b>bold</b> &amp; {{ 7 * 7 }}"""
SHARED = "sandbox"


class SecondCluster:
    """An API server alone, which a test may stop."""

    def __init__(self, directory, stack):
        self._directory = directory
        self._stack = stack

    def start(self):
        options = Options(name="west", nodes=0, controller_manager=False, scheduler=False, kubelet=False)
        self.kubeconfig = self._stack.enter_context(running(self._directory, options)).kubeconfig

    def stop(self):
        self._stack.close()


@pytest.fixture(scope="module")
def west(tmp_path_factory):
    with ExitStack() as stack:
        cluster = SecondCluster(tmp_path_factory.mktemp("west"), stack)
        cluster.start()
        yield cluster


@pytest.fixture(scope="module")
def console(sandbox, west):
    with start_console([sandbox.kubeconfig, west.kubeconfig], "--context", "*") as process:
        yield process


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(console, browser):
    """The overview. A script error, a breach of the content security policy or a foreign request fails the test."""
    problems = []

    def check_message(message):
        if "Content Security Policy" in message.text:
            problems.append(message.text)

    def check_request(request):
        if not request.url.startswith("http://127.0.0.1:") or request.headers.get("referer"):
            problems.append(request.url)

    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", check_message)
        page.on("request", check_request)
        page.goto(console.url)
        expect(find_cluster(page, SHARED)).to_contain_text("Live")
        yield page
    assert problems == []


def find_cluster(page, name):
    return page.get_by_role("list", name="Clusters").get_by_role("listitem").filter(has_text=name)


def find_row(page, table, name):
    return page.get_by_role("table", name=table).get_by_role("row").filter(has_text=name)


def test_a_whole_failover_updates_live_and_markup_stays_text(ns, page):
    ns.service("checkout", 2, tier=0)
    ns.service("reports", 2, tier=5)
    name = ns.failover(objectives=[{"tiers": [0], "readyWithin": "5m"}])
    expect(find_row(page, "Failovers by cluster", name)).to_contain_text("Viable")
    expect(find_row(page, "Capacity by tier", "Tier 0")).to_be_visible()
    page.get_by_role("link", name=name, exact=True).click()
    phase = page.locator("#phase")
    expect(phase).to_have_text("Standby")
    page.evaluate("window.isSameDocument = true")

    ns.activate(name, start={"by": "ada", "reason": MARKUP})
    expect(phase).to_have_text("Active")
    expect(find_row(page, "Progress by tier", "Tier 0").get_by_role("cell")).to_contain_text(["Raise", "2", "4", "4"])
    expect(find_row(page, "Progress by tier", "Tier 5").get_by_role("cell")).to_contain_text(["Shed", "2", "0", "0"])
    expect(page.locator("#incident")).to_contain_text(MARKUP)
    expect(find_row(page, "Objectives", "5m")).to_contain_text("Met")

    ns.activate(name, False, hold={"by": "ada", "reason": MARKUP})
    expect(phase).to_have_text("Failing back Held")
    expect(page.locator("#hold")).to_contain_text(MARKUP)
    assert page.locator("main img, main b").count() == 0
    page.get_by_role("button", name=f"Copy servicescale failover resume {name}").click()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.startswith(f"servicescale failover resume {name} --context {SHARED} --kubeconfig /")

    ns.patch(FAILOVERS, name, {"spec": {"incident": {"hold": None}}})
    expect(phase).to_have_text("Standby")
    expect(find_row(page, "Runs", "Run 1")).to_contain_text("Passed")
    expect(page.locator("#chart svg")).to_be_visible()
    assert page.evaluate("window.isSameDocument")

    page.get_by_role("link", name="What if…").click()
    page.get_by_label("Tier 0").fill("300")
    expect(find_row(page, "Services in the plan", "checkout").get_by_role("cell")).to_contain_text(["2", "6"])
    page.reload()
    expect(page.get_by_label("Tier 0")).to_have_value("300")
    assert "token" not in page.url


def test_updates_keep_focus_selection_scroll_and_typed_text(ns, page):
    for name in ("m", "n", "o"):
        ns.service(name, 0, tier=2)
    page.keyboard.press("3")
    expect(page).to_have_title("Services · servicescale")
    page.wait_for_load_state()
    page.keyboard.press("/")
    page.keyboard.type(ns.namespace)
    expect(page.locator("tbody tr")).to_have_count(3)

    page.keyboard.press("ArrowLeft")
    ns.intent("n", "oncall", {"minReplicas": 1, "reason": MARKUP})
    expect(find_row(page, "Services", f"{ns.namespace}/n")).to_contain_text("oncall>=1")
    search = page.get_by_role("searchbox")
    expect(search).to_be_focused()
    assert search.evaluate("input => [input.value, input.selectionStart]") == [ns.namespace, len(ns.namespace) - 1]

    # The last row is focused and selected, and then moves to the top.
    page.set_viewport_size({"width": 800, "height": 200})
    for key in ("Escape", "j", "j", "j"):
        page.keyboard.press(key)
    page.evaluate("getSelection().selectAllChildren(document.activeElement)")
    page.evaluate("scrollTo(0, 20)")
    ns.service("o", 0, tier=0)
    first_link = page.locator("tbody th a").first
    expect(first_link).to_have_text(f"{ns.namespace}/o")
    expect(first_link).to_be_focused()
    assert page.evaluate("[getSelection().toString(), scrollY]") == [f"{ns.namespace}/o", 20]

    page.keyboard.press("j")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator("#decided-by")).to_have_text("oncall")
    expect(find_row(page, "Intents", "oncall")).to_contain_text(MARKUP)

    # Of two items with the same subject, the opened one stays open.
    ns.intent("m", "oncall", {"maxReplicas": 5})
    page.keyboard.press("1")
    items = page.locator("details").filter(has_text="Intent oncall").filter(has_text=ns.namespace)
    expect(items).to_have_count(2)
    items.last.locator("summary").click()
    ns.intent("o", "launch", {"maxReplicas": 5})
    expect(page.locator("main")).to_contain_text("Intent launch")
    assert items.evaluate_all("items => items.map(item => item.open)") == [False, True]


def test_a_stopped_cluster_shows_as_lost_and_then_recovers(bare_ns, west, page):
    expect(find_cluster(page, "west")).to_contain_text("Live")
    west.stop()
    expect(find_cluster(page, "west")).to_contain_text("Unreachable")
    expect(page.locator("main")).to_contain_text("The live view was lost")

    name = bare_ns.failover()
    expect(find_row(page, "Failovers by cluster", name)).to_be_visible()
    expect(find_cluster(page, SHARED)).to_contain_text("Live")

    # It comes back with another port and other credentials.
    west.start()
    expect(find_cluster(page, "west")).to_contain_text("Live")
    expect(page.locator("main")).not_to_contain_text("The live view was lost")


def test_two_consoles_work_side_by_side_and_a_page_says_when_it_has_lost_its_own(sandbox, page):
    with start_console([sandbox.kubeconfig]) as other:
        other_page = page.context.new_page()
        with other_page.expect_request(other.url) as first_request:
            other_page.goto(other.url)
        assert first_request.value.header_value("cookie") is None
        assert page.goto(urljoin(page.url, "services")).ok
        assert other_page.reload().ok

        other.send_signal(signal.SIGSTOP)
        expect(other_page.get_by_role("alert")).to_contain_text("This page has lost the console")
        expect(other_page.get_by_role("list", name="Clusters")).to_be_hidden()
        other.send_signal(signal.SIGCONT)
        expect(other_page.get_by_role("alert")).to_be_hidden()
        expect(other_page).to_have_title("Overview · servicescale")
    expect(other_page.get_by_role("alert")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()
