"""The dashboard in Chromium, against the real loop and API."""

import io
from contextlib import redirect_stdout
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from autoscaler.api.access import Viewer
from autoscaler.api.metrics import render_metrics
from autoscaler.cli.status_text import status_text
from autoscaler.cli.terminal import show
from autoscaler.control.decision import Saving
from autoscaler.control.ports.provider import Head
from tests.support.processes import autoscaler, running_loop
from tests.support.served import TOKEN, VIEWER, chromium, served
from tests.support.world import HangingCalls, World, failing, types, with_saving

pytestmark = pytest.mark.engine
expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect
expect.set_options(timeout=60_000)

MARKUP = '<img src=x onerror="document.title=1">'
LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """Fails a test in which a script throws, the page's policy blocks something, or another host is asked."""
    opened, faults = browser.new_page(viewport=LAPTOP, timezone_id="UTC"), []
    opened.set_default_timeout(60_000)
    opened.on("pageerror", lambda error: faults.append(error))
    opened.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
    opened.on("request", lambda request: urlsplit(request.url).hostname == "127.0.0.1" or faults.append(request.url))
    yield opened
    opened.close()
    assert faults == []


def refresh(page):
    """As when the tab comes back into view, which saves waiting for the page's timer."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def figure(page, label):
    return page.locator("#figures > div").filter(has=page.get_by_text(label, exact=True)).locator(".figure")


def name_in(page, part, name):
    return page.locator(f"#{part}").get_by_role("button", name=name, exact=True)


def test_the_page_the_command_the_api_and_the_metrics_agree(page):
    spot = {"market": "spot", "spot_price": 0.05, "provider": "cloud"}
    providers = {"campus": {"type": "local"}, "cloud": {"type": "local"}}
    world = World(types(s=spot, g1={"max_workers": 1, "provider": "campus"}), providers=providers)
    world.sites["cloud"].listed_head = lambda: Head("i-head", "m6i.large", 0.1, "running")
    world.restart(calls := HangingCalls())
    world.submit(3, CPU=4, GPU=1)
    world.request(3, "train", CPU=4)
    world.request(1, "huge", CPU=64)
    world.run_to(100)
    calls.hanging = {"launch"}
    world.request(4, "more", CPU=4)
    world.run_to(170)
    with served(world) as loop, redirect_stdout(io.StringIO()) as printed:
        status = loop.call("GET", "/v1/status")
        show(*status_text(status, everything=True))
        page.goto(VIEWER.link(loop.address))
        expect(page.locator("#headline")).to_have_text(status["headline"]["text"])
        figures = [figure(page, label).inner_text() for label in ("Cost of the nodes", "Nodes", "Stuck", "Spot saves")]
        places, text = page.locator("#places-card").inner_text(), page.locator("main").inner_text()
    families = text_string_to_metric_families(render_metrics(world.loop).decode())
    samples = [(each.name.removeprefix("autoscaler_"), each) for family in families for each in family.samples]

    def metric(name, **labels):
        return sum(each.value for key, each in samples if key == name and labels.items() <= each.labels.items())

    assert status["headline"] == {"state": "failing", "text": "There is 1 problem. 1 request and 2 bundles are stuck."}
    assert f"FAILING: {status['headline']['text']}\nproblem: {status['problems'][0]}" in printed.getvalue()
    assert status["problems"][0] in text and metric("problems") == 1
    assert figures == ["$1.10/h", "3", "3", "$0.30/h"]
    assert "3 nodes, $1.10/h\nnot started yet: 4 nodes, which will add $0.20/h\n" in printed.getvalue()
    assert "spot saves $0.30/h" in printed.getvalue() and "not started yet: 4 requested" in text
    assert status["hourly_cost"] == metric("hourly_cost_dollars") == 1.1
    assert status["spot"]["hourly_saving"] == metric("spot_hourly_saving_dollars") == 0.3
    assert sum(status["stuck"].values()) == metric("stuck") == 3
    assert (metric("nodes", state="ready"), metric("nodes_by_place", provider="cloud", market="spot")) == (3, 6)
    assert all(
        words in places for words in ("campus · on-demand", "cloud · spot", "i-head m6i.large, running, $0.10/h")
    )


def test_it_never_shows_green_or_zero_for_what_is_stuck_or_unknown(page):
    world = World(max_hourly_cost=0.3)
    world.tick()
    with served(world) as loop:
        page.goto(VIEWER.link(loop.address))
        expect(page.locator("#health")).to_have_text("running")
        world.engine.fault = failing("observe")
        world.tick()
        expect(page.locator("#health")).to_have_text("failing")
        expect(page.locator("#waiting")).to_have_text("Unknown.")
        assert [figure(page, label).inner_text() for label in ("In use", "Stuck")] == ["unknown", "unknown"]
        world.engine.fault = failing()
        world.request(3, "wide", CPU=4)
        world.tick()
        refresh(page)
        expect(page.locator("#health")).to_have_text("stuck")
        expect(page.locator("#requests")).to_contain_text("raise that limit")


def test_an_open_explanation_follows_its_node_and_shows_its_age_once_the_loop_stops(page):
    world = World()
    world.submit(1, 100, CPU=1)
    world.run_to(100)
    dialog = page.get_by_role("dialog")
    with served(world) as loop:
        page.goto(VIEWER.link(loop.address))
        name_in(page, "nodes", "i-1").click()
        expect(dialog).to_contain_text("s, ready")
        world.run_to(600)
        refresh(page)
        expect(dialog).to_contain_text("gone: terminate i-1")
    refresh(page)
    expect(dialog).to_contain_text("The loop is unreachable. What you see is from 00:10:00")
    expect(page.locator("#answers")).to_have_css("filter", "grayscale(1)")


def test_a_refresh_keeps_the_focus_the_selection_and_a_click_that_is_under_way(page):
    world = World()
    world.submit(3, CPU=4)
    world.run_to(100)

    def change_the_order(node_id):
        world.overrides.change_drains(add=frozenset({node_id}), remove=world.overrides.drains)
        world.run_for(60)
        with page.expect_response("**/v1/status"):
            refresh(page)

    with served(world) as loop:
        page.goto(VIEWER.link(loop.address))
        first, button = page.locator("#nodes tbody button").first, name_in(page, "nodes", "i-2")
        button.focus()
        name_in(page, "nodes", "i-3").evaluate("name => getSelection().selectAllChildren(name.parentNode)")
        change_the_order("i-2")
        expect(first).to_have_text("i-2")
        assert page.evaluate("[getSelection().toString().trim(), document.activeElement.textContent]") == ["i-3", "i-2"]
        button.hover()
        page.mouse.down()
        change_the_order("i-3")
        page.evaluate("fetch('healthz').then(() => new Promise(requestAnimationFrame))")
        page.mouse.up()
        expect(page.locator("#answers h3")).to_have_text("node i-2")
        expect(first).to_have_text("i-3")


def test_a_node_has_one_word_for_its_state_and_the_keyboard_alone_finds_it(page):
    world = World()
    world.submit(2, CPU=4)
    world.run_to(100)
    world.overrides.change_drains(add=frozenset({"i-2"}))
    world.tick()
    with served(world) as loop:
        page.goto(VIEWER.link(loop.address))
        expect(page.locator("#nodes .state")).to_have_text(["ready", "ready"])
        expect(page.locator("#fleet .state")).to_have_text("2 ready")
        page.keyboard.type("/leaving")
        expect(page.locator("#nodes tbody td.tight")).to_have_text("ready leaving")
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("dialog")).to_contain_text("s, ready (leaving)")
        page.keyboard.press("Escape")
        expect(name_in(page, "nodes", "i-2")).to_be_focused()


def test_the_chart_draws_no_line_through_the_time_without_a_loop(page):
    world = World(types(s={"min_workers": 5}), interval=600)
    world.run_to(3600)
    world.clock.time = 10_800
    world.restart()
    world.run_to(14_400)
    with served(world) as loop:
        page.goto(VIEWER.link(loop.address))
        reading = page.locator("#cost-reading")
        expect(reading).to_have_text("About $2.00 in the last 4h 10m. That leaves out 2h 0m with no record (grey).")
        assert page.locator("#cost .curve").get_attribute("d").count("M") == 2
        page.locator("#cost").press("ArrowLeft")
        expect(reading).to_contain_text("$1.00/h")
        page.locator("#cost").hover()
        expect(reading).to_contain_text("unknown")


def test_users_text_stays_text_and_fits_a_phone(page):
    name = MARKUP + "w" * 150
    world = World({name: {"resources": {"CPU": 4}, "price": 1}})
    world.engine.describe = lambda: {"address": name}
    world.cloud.node_log = lambda node_id: f"\x1b[1m{name}\x1b[0m\n"
    world.request(2, name, CPU=4)
    world.submit(**{name: 1})
    world.run_to(100)
    world.cloud.reclaim("i-2", notice=0)
    world.run_to(110)
    world.cloud.list = lambda: int(name)
    world.tick()
    world.loop.view = with_saving(world.loop.view, Saving((), 1, name))
    world.loop.view = replace(
        world.loop.view, failures={name: f"failed\n{name}\n(`autoscaler logs i-2` shows its log)"}
    )
    with served(world) as loop:
        page.goto(Viewer(TOKEN, reads_logs=True).link(loop.address))
        for part in ("setup", "alerts", "savings", "fleet", "waiting", "requests", "events", "nodes", "gone"):
            expect(page.locator(f"#{part}")).to_contain_text(name)
        for size in (LAPTOP, {"width": 920, "height": 1200}, PHONE):
            page.set_viewport_size(size)
            assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
        name_in(page, "requests", name).click()
        expect(page.locator("#answers h3")).to_have_text([f"request {name}", f"type {name}"])
        page.get_by_role("button", name="Close").click()
        expect(page.locator("#alerts pre")).to_contain_text(name)
        name_in(page, "alerts", "autoscaler logs i-2").click()
        page.get_by_role("button", name="Read the log").click()
        expect(page.locator("#log")).to_have_text(name)
        assert page.get_by_role("dialog").evaluate("dialog => dialog.scrollWidth === dialog.clientWidth")
        assert page.locator("img").count() == 0


def test_it_says_when_the_loop_is_unreachable_has_stalled_or_has_a_new_token(page):
    world = World()
    world.tick()
    with served(world) as loop:
        page.goto(VIEWER.link(loop.address))
        expect(page.locator("#health")).to_have_text("running")
    refresh(page)
    expect(page.get_by_role("alert")).to_contain_text("The loop is unreachable")
    port = urlsplit(loop.address).port
    world.clock.time += 600
    world.ledger.close()
    with served(world, port):
        expect(page.locator("#alerts")).to_contain_text("no tick has finished")
        expect(page.locator("#events")).to_contain_text("cannot be read")
        expect(page.get_by_role("alert")).to_have_text("The loop has stalled. What you see is from 00:00:00, 10m ago.")
    with served(world, port, token="another"):
        refresh(page)
        expect(page.get_by_role("alert")).to_contain_text("has a new token")
        assert page.reload().status == 401
        expect(page.get_by_role("heading")).to_have_text("This link does not work")


def test_two_thousand_nodes_of_thirty_types_are_easy_on_a_laptop_and_a_phone(page):
    catalogue = {f"t{n}": {"resources": {"CPU": 4}, "price": 1 + n, "min_workers": 67 - (n >= 20)} for n in range(30)}
    world = World(catalogue, engine=False, interval=60)
    world.run_to(120)
    for number in range(701, 811):
        world.cloud.reclaim(f"i-{number}", notice=0)
    world.run_to(300)
    with served(world) as loop:
        page.goto(VIEWER.link(loop.address))
        expect(page.locator("#fleet tbody tr")).to_have_count(30)
        expect(page.locator("#fleet tbody tr").nth(15)).to_be_in_viewport()
        expect(page.locator("#gone-pager")).to_contain_text("1 to 10 of 110")
        expect(page.locator("#events")).to_contain_text("and 109 more like it")
        assert page.locator("*").count() < 2500
        page.set_viewport_size(PHONE)
        page.locator("#nodes-pager").get_by_role("button", name="Next").click()
        expect(page.locator("#nodes-pager")).to_contain_text("11 to 20 of 2,000")
        expect(page.locator("#nodes td.cost").first).to_be_in_viewport()
        expect(page.get_by_role("searchbox")).to_be_in_viewport()
        for part, node_id in (("nodes", "i-1234"), ("gone", "i-701")):
            page.get_by_role("searchbox").fill(node_id.upper())
            expect(name_in(page, part, node_id)).to_be_in_viewport()
        expect(page.locator("#gone")).to_contain_text("ended by itself")


def test_it_follows_a_real_dask_cluster_and_shows_a_gone_nodes_log(page, tmp_path):
    distributed = pytest.importorskip("distributed")
    kind = {"resources": {"CPU": 1, "memory": "1GiB"}, "price": 0.1, "setup_commands": ["echo set up"]}
    config = {"provider": "local", "engine": "dask", "interval": 0.2, "idle_timeout": 0.5, "max_workers": 1}
    with running_loop(tmp_path, {**config, "available_instance_types": {"small": kind}}) as loop:
        page.goto(Viewer(loop.token).link(loop.address))
        (address,) = [each for each in loop.status()["engine_details"].values() if "://" in each]
        with distributed.Client(address) as client:
            task = client.submit(lambda: distributed.Event("done").wait())
            expect(page.locator("#nodes")).to_contain_text("busy with work")
            node_id = page.locator("#nodes tbody button").inner_text()
            distributed.Event("done").set()
            task.result()
        name_in(page, "gone", node_id).click()
        page.get_by_role("button", name="Read the log").click()
        expect(page.locator("#log-note")).to_contain_text("autoscaler dashboard --logs")
        page.set_viewport_size(PHONE)
        page.goto(autoscaler("dashboard", "--logs").stdout.strip())
        name_in(page, "gone", node_id).click()
        page.get_by_role("button", name="Read the log").click()
        expect(page.locator("#log")).to_contain_text("set up")


def test_it_words_things_as_the_command_does_and_opens_the_only_match(page):
    world = World(types(s={"market": "spot"}), max_workers=2)
    for name in "abcd":
        world.request(1, name, CPU=1)
    world.run_to(100)
    for name in "abcd":
        world.requests.release(name, None)
    world.run_to(500)
    world.request(1, "earlier", CPU=1)
    world.tick()
    world.requests.release("earlier", None)
    for name in ("x", "y", "training"):
        world.request(3, name, CPU=4)
    world.run_to(600)
    with served(world) as loop:
        page.goto(VIEWER.link(loop.address))
        expect(page.locator("#requests .badges").first).to_have_text("impossiblestuck", timeout=10_000)
        expect(page.locator("#figures")).to_contain_text("~$9.60 a day")
        expect(page.locator("#gone td").last).to_have_text("s: drained (idle for 5m)")
        expect(page.locator("#events")).to_contain_text("request earlier was cleared")
        page.locator("#search").fill("rainin")
        page.keyboard.press("Enter")
        expect(page.locator("#answers h3")).to_have_text("request training")
