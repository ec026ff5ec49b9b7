import json

import pytest
from playwright.sync_api import expect

from berth.api import keys
from tests.browser.looking import LONG, MARKUP, PHONE, cut_off, least_contrast, printed
from tests.support import make
from tests.support.pools import Pool

ROLL = "drain -l kubernetes.io/hostname --strategy Rolling --dry-run"


def lanes(page):
    return page.locator(".lane h4").all_text_contents()


def test_the_timeline_has_the_forecasts_order_and_marks_its_outage(show):
    pool = Pool(n1=2, n2=2, n3=2, n4=2)
    pool.database("db", "n1", 2)
    line = f"{ROLL} --order Planned --max-nodes 2"
    steps = json.loads(printed(f"{line} -o json", pool.manifests()))["summary"]["steps"]
    page = show(printed(f"{line} -o html", pool.manifests()))

    waves = [step.locator("h4").all_text_contents() for step in page.locator(".step").all()]
    assert [(node, n) for n, wave in enumerate(waves, 1) for node in wave] == [(s["node"], s["wave"]) for s in steps]
    starts = [bar.bounding_box()["x"] for bar in page.locator(".track span").all()]
    assert (starts, 1 < len(set(starts)) == len(waves) < len(steps)) == (sorted(starts), True)
    expect(page.locator(".lane", has=page.locator(".outages")).locator("h4")).to_have_text(["n1"])
    expect(page.locator(".outages")).to_contain_text("default/db-0")
    expect(page.locator("#verdict")).to_contain_text("outages on 1 node")
    expect(page.locator("#remedies")).to_contain_text("StatefulSet default/db")
    expect(page.locator("#unchecked")).to_contain_text("PodDisruptionBudget")


def test_the_timeline_shows_where_the_drain_would_stop(show):
    pool = Pool(n1=1, n2=4, n3=1)
    pool.serving("large", node="n2", cpu=4)
    page = show(printed(f"{ROLL} -o html", pool.manifests(), status=1))

    expect(page.locator("#verdict")).to_contain_text("stop at node n2")
    expect(page.locator(".lane > span > .badge")).to_contain_text(["no outage", "stops here", "not reached"])
    expect(page.locator(".blockers")).to_contain_text("default/large-0")
    expect(page.locator("#remedies")).to_contain_text("like n2")


@pytest.mark.parametrize("strategy", ["Rolling", "Replace"])
def test_a_drain_that_needs_a_flag_is_not_said_to_finish(show, strategy):
    pool = Pool(n1=2, n2=2, n3=4)
    pool.serving(node="n1")
    pool.make_ready(pool.add(make.pod("bare", nodeName="n2")))
    page = show(printed(f"drain n1 n2 --strategy {strategy} --dry-run -o html", pool.manifests(), status=1))

    expect(page.locator("#verdict")).to_contain_text("would not start")
    expect(page.locator(".blockers")).to_contain_text("--force")


def test_a_plain_drain_has_its_worst_nodes_first(show):
    pool = Pool(n1=1, n2=1, n3=8, spare=2)
    pool.serving(node="n1"), pool.database("db", "n2"), pool.serving("large", node="n3", cpu=8)
    page = show(printed("drain n1 n2 n3 --dry-run -o html", pool.manifests(), status=1))

    assert lanes(page) == ["n3", "n2", "n1"]
    expect(page.locator("#verdict")).to_contain_text("1 pod could not move")
    page.locator(".lane summary").last.press("Enter")
    expect(page.locator(".lane [data-label=To]").last).to_have_text("spare", use_inner_text=True)


def test_good_news_from_a_file_is_hedged(show):
    (pool := Pool(n1=1, n2=1)).serving(node="n1")
    page = show(printed("drain n1 --dry-run -o html", pool.manifests()))
    expect(page.locator("#verdict")).to_contain_text("without an outage. That holds as far as could be checked.")


def sparse():
    pool = Pool(n1=4, n2=4, n3=4)
    for name in pool.names:
        pool.patch(pool.node(name), metadata={"annotations": {keys.PRICE: "0.5"}})
    pool.serving(node="n1"), pool.database("db", "n2", 2), pool.database("full", "n3", 4)
    return pool.manifests()


def test_a_consolidation_is_shown_before_and_after(show):
    page = show(printed("consolidate --keep-free 0 --dry-run -o html", sparse()))

    expect(page.locator("#verdict")).to_contain_text("free 1 node by moving 1 pod, without downtime")
    expect(page.locator("#totals dd")).to_have_text(["3 → 2", "1.50 → 1.00", "58% → 88%"])
    expect(page.locator("#changed tbody th")).to_have_text(["n1", "n2"])
    expect(page.locator("#changed [data-label=Before]")).to_contain_text(["25%", "50%"])
    expect(page.locator("#changed [data-label=After]")).to_contain_text(["Cordoned", "75%"])
    expect(page.locator("#unchanged tbody th")).to_have_text(["n3"])
    expect(page.locator("#moves [data-label=To]")).to_have_text(["n2"])
    expect(page.locator("#summary")).to_contain_text("Node n3 cannot be freed")
    expect(page.locator("#warnings")).to_contain_text("no longer be drained: n2")


def test_a_consolidation_that_falls_short_shows_no_change(show):
    page = show(printed("consolidate --nodes 2 --dry-run -o html", sparse(), status=1))

    expect(page.locator("#verdict")).to_contain_text("no node would be freed")
    expect(page.locator("#warnings")).to_contain_text("frees 2")
    expect(page.locator("#totals dd").first).to_have_text("3 → 3")


@pytest.mark.parametrize("line", [ROLL, "consolidate --allow-gap --keep-free 0 --dry-run"])
def test_on_a_phone_all_is_legible_and_names_stay_text(show, line):
    pool = Pool(**{f"{LONG}one": 4, f"{LONG}two": 4})
    pool.database("db", f"{LONG}one"), pool.serving(node=f"{LONG}two", cpu=2)
    objects = json.dumps(pool.manifests()).replace('-0"', json.dumps(MARKUP)[1:])
    page = show(printed(f"{line} -o html", objects), PHONE)
    page.locator("details").evaluate_all("all => all.forEach((each) => { each.open = true })")

    assert (cut_off(page), page.locator("img").count()) == ([], 0)
    expect(page.locator("main")).to_contain_text(MARKUP)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert least_contrast(page) >= 4.5
