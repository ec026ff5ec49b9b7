import json
import re
from itertools import cycle

import pytest
from playwright.sync_api import expect

from berth.plan.audit.findings import BERTH_OUTCOMES, KUBECTL_OUTCOMES, Audit, NodeFinding, PodFinding
from berthctl.render.audit import AuditReport
from berthctl.render.audit_page import audit_page
from berthctl.sources.source import FOR_MOVES
from tests.browser.looking import DESKTOP, LONG, MARKUP, PHONE, colours, cut_off, least_contrast, luminance, printed
from tests.support import make
from tests.support.cast import Cast
from tests.support.objects import NOW


def whole(stage):
    """As a snapshot, of which no kind is missing."""
    head = {"kind": "ClusterSnapshot", "formatVersion": 1, "takenAt": NOW.isoformat()}
    return head | {"kinds": [kind.__name__ for kind in FOR_MOVES], "items": stage.manifests()}


def small():
    stage = Cast()
    stage.add_node("c", 8)
    stage.serving("lone")
    stage.serving("calm", replicas=2, node=["a", "c"])
    stage.make_ready(stage.add(make.pod("bare", nodeName="b"), namespace="lab"))
    return stage


def page_for(*nodes, unchecked=()):
    return audit_page(AuditReport(Audit(NOW, False, list(nodes), [], list(unchecked)), len(nodes)))


def node(name, *pods, can_be_lost=True, cordoned=False):
    return NodeFinding(name, list(pods), can_be_lost, cordoned, {"cpu": 50})


def pod(name, kubectl="fine", berth="no gap", **fields):
    return PodFinding("shop", name, f"Deployment/{name.partition('-')[0]}", kubectl, berth, **fields)


@pytest.fixture(scope="module")
def large():
    """1,523 nodes with long names, of which every hundredth is bad."""

    def one(number):
        bad = pod(
            f"big{number}-0", "stranded", "stays", reason="No room. " * 20, fix=f"Add a node like {LONG}{number}."
        )
        pods = [pod(f"app{(number * 4 + n) % 1200}-{number}") for n in range(4)]
        return node(f"{LONG}{number:04}", *pods, *[bad] * (number % 100 == 99))

    return page_for(*map(one, range(1523)), unchecked=["whether a PodDisruptionBudget blocks an eviction"])


def names(page):
    return page.locator("#workloads tbody th > :first-child")


def tiles(page):
    return page.locator("#map button")


def tile(page, name):
    return page.locator(f"#map button[value='{name}']")


def green(page):
    return page.locator("#map [data-tone=well] b").all_text_contents()


@pytest.mark.parametrize(
    ("flags", "with_kubectl", "with_berth"),
    [
        ("", ["c"], ["a", "c"]),
        ("-n default", ["c"], ["a", "c"]),
        ("-n lab", ["c"], ["a", "c"]),
        ("b c", ["c"], ["c"]),
        ("b c --together", [], []),
        ("c --together", ["c"], ["c"]),
    ],
)
def test_the_page_says_what_the_terminal_says_and_no_other_node_is_green(show, flags, with_kubectl, with_berth):
    objects = whole(small())
    terminal = printed(f"audit {flags}", objects).splitlines()
    page = show(printed(f"audit {flags} -o html", objects))

    summary = page.locator("#summary li").all_text_contents()
    assert summary == terminal[2 : 2 + len(summary)]
    expect(page.locator("#scope")).to_contain_text(" ".join(terminal[:2]))
    assert green(page) == with_kubectl
    page.select_option("#tool", "berth")
    assert green(page) == with_berth


def test_with_a_namespace_a_node_still_shows_the_harm_to_other_namespaces(show):
    page = show(printed("audit -n default -o html", whole(small())))
    tile(page, "b").click()

    expect(page.locator("#scope")).to_contain_text("in namespace default only")
    expect(tile(page, "b")).to_contain_text("lost")
    expect(page.locator("#node")).to_contain_text("1 pod outside namespace default")
    assert "bare" not in page.content()


def test_with_together_a_node_is_spoken_of_as_one_of_the_set(show):
    page = show(printed("audit b c --together -o html", whole(small())))
    tile(page, "c").click()

    expect(page.locator("#scope")).to_contain_text("2 of the cluster's 3 nodes")
    expect(page.locator("#node")).to_contain_text("If these 2 nodes failed together, some pods might not run again")
    expect(page.locator("#node")).not_to_contain_text("this node failed")


@pytest.mark.parametrize(
    ("doubt", "mark", "in_the_row", "of_the_node"),
    [
        ({"depends_on_order": True}, "caution", "scheduler takes first", "scheduler takes first"),
        ({"preempts": True, "reason": "It would preempt"}, "caution", "It would preempt", "only by preempting"),
        ({"unchecked": "its operator"}, "as far as checked", "Not checked: its operator", "As far as could be checked"),
    ],
)
def test_a_warning_about_any_pod_shows_in_its_row_and_on_its_node(show, doubt, mark, in_the_row, of_the_node):
    page = show(page_for(node("a", pod("web-0")), node("b", pod("web-1", **doubt))))

    assert green(page) == ["a"]
    expect(tile(page, "b")).to_contain_text(mark)
    expect(page.locator("#workloads tbody")).to_contain_text(in_the_row)
    tile(page, "b").click()
    expect(page.locator("#node")).to_contain_text(of_the_node)


def test_a_node_whose_pods_would_not_outlive_it_is_not_green_and_a_cordon_shows(show):
    page = show(page_for(node("a", pod("web-0"), can_be_lost=False), node("b", cordoned=True)))
    expect(tiles(page)).to_have_text(["a ! caution, 50% full", "b ✓ fine, 50% full, cordoned"])


def test_it_opens_on_the_worst_and_on_what_was_not_checked(show):
    page = show(printed("audit -o html", small().manifests()))

    expect(page.locator("#worst h3")).to_have_text(["Pod lab/bare", "Deployment default/lone"])
    expect(page.locator("#worst .fix").first).to_contain_text("Run it under a Deployment")
    for place in (page.locator("#worst .fix").last, page.locator("#unchecked li", has_text="PodDisruptionBudget")):
        expect(place).to_be_in_viewport(ratio=1)
    assert page.locator("#unchecked").bounding_box()["y"] == page.locator("#summary").bounding_box()["y"]
    assert green(page) == []


def test_a_row_has_the_fixes_of_all_its_pods_and_follows_the_filter(show):
    stranded = pod("web-0", "stranded", "stays", reason="No room", fix="Add a node. Raise the quota.")
    page = show(page_for(node("a", stranded), node("b", pod("web-1", "down", fix="Raise the quota. Add a replica."))))
    fixes = page.locator("#workloads [data-label=Fix] li")

    expect(fixes).to_have_text(["Add a node.", "Raise the quota.", "Add a replica."])
    page.select_option("#outcome", "down")
    expect(fixes).to_have_text(["Raise the quota.", "Add a replica."])
    expect(page.locator("#workloads [data-label=kubectl]")).to_have_text("▼ down")


def test_the_table_has_the_worst_first_and_can_be_filtered_and_cleared(show):
    page = show(printed("audit -o html", whole(small())))
    everything = ["Pod/bare", "Deployment/lone", "Deployment/calm"]
    expect(names(page)).to_have_text(everything)

    for choice, value, found, count in (
        ("#namespace", "lab", ["Pod/bare"], "match 1 of 3 workloads"),
        ("#on-node", "a", ["lone-0", "calm-0"], "2 pods on node a"),
        ("#outcome", "down", ["Deployment/lone"], "match 1 of 3 workloads"),
        ("#outcome", "stays", ["Pod/bare"], "match 1 of 3 workloads"),
        ("#outcome", "blocks", [], "No workload matches"),
    ):
        page.select_option(choice, value)
        expect(names(page)).to_have_text(found)
        expect(page.locator("#shown")).to_contain_text(count)
        page.select_option(choice, "")

    page.select_option("#namespace", "default")
    page.fill("#name", "CAL")
    page.fill("#find", "no such")
    expect(names(page)).to_have_text(["Deployment/calm"])
    expect(page.locator("#tally")).to_contain_text("No node")
    page.click("#clear")
    expect(names(page)).to_have_text(everything)
    expect(tiles(page)).to_have_count(3)


def test_choosing_a_node_shows_where_its_pods_would_go(show):
    objects = whole(small())
    pods = {each["pod"]: each for each in json.loads(printed("audit a -o json", objects))["nodes"][0]["pods"]}
    page = show(printed("audit -o html", objects))
    expect(tiles(page)).to_have_text(["b ✕ lost, 25% full", "a ▼ down, 50% full", "c ✓ fine, 12% full"])

    tile(page, "a").press("Enter")

    expect(page.locator("[data-label='Moves to']")).to_have_text([pods[n]["destination"] for n in ("lone-0", "calm-0")])


def test_back_and_a_reload_keep_the_controls_and_the_table_in_step(show):
    page = show(printed("audit -o html", whole(small())))
    page.select_option("#namespace", "default")
    page.locator("#name").press_sequentially("lone")
    page.click("#scope a[href='#unchecked']")

    for step, namespace, name, rows in (
        (page.reload, "default", "lone", 1),
        (page.go_back, "default", "", 2),
        (page.go_back, "", "", 3),
        (page.go_forward, "default", "", 2),
        (lambda: (page.goto("about:blank"), page.go_back()), "default", "", 2),
    ):
        step()
        expect(page.locator("#namespace")).to_have_value(namespace)
        expect(page.locator("#name")).to_have_value(name)
        expect(names(page)).to_have_count(rows)


def test_a_large_cluster_takes_few_keys(show, large):
    page, stops = show(large), []
    while "workloads" not in stops:
        page.keyboard.press("Tab")
        stops.append(page.evaluate("document.activeElement.id"))
        assert page.evaluate("parseFloat(getComputedStyle(document.activeElement).outlineWidth)") >= 2
        assert len(stops) <= 12

    page.locator("#find").press("Tab")
    for key, name in (("ArrowRight", "0199: stranded"), ("End", "1522: fine"), ("Home", "0099: stranded")):
        page.keyboard.press(key)
        expect(page.locator(":focus")).to_have_accessible_name(re.compile(f"^{LONG}{name}"))
        expect(page.locator(":focus")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(names(page).first).to_have_text("big99-0")
    expect(tile(page, f"{LONG}0099")).to_be_focused()

    page.locator(".skip").press("Enter")
    expect(page.locator("#workloads")).to_be_focused()


@pytest.mark.parametrize("screen", [DESKTOP, PHONE])
def test_a_large_cluster_opens_on_a_fix_and_nothing_is_cut_off(show, large, screen):
    page = show(large, screen)

    expect(page.locator("#worst .fix").first).to_be_in_viewport(ratio=1)
    expect(page.locator("#tally")).to_have_text("▲ stranded 15 nodes ✓ fine 1,508 nodes")
    assert ["stranded" in text for text in tiles(page).all_text_contents()[:16]] == [True] * 15 + [False]
    assert cut_off(page) == []
    expect(page.locator("#shown")).to_contain_text("1,215 workloads. The first 50 are shown.")
    page.click("#more")
    expect(names(page)).to_have_count(250)
    page.fill("#find", "1522")
    tiles(page).click()
    expect(names(page)).to_have_count(4)
    assert cut_off(page) == []


def test_what_comes_from_the_cluster_stays_text(show):
    odd = PodFinding(MARKUP, MARKUP, MARKUP, "lost", "stays", MARKUP, MARKUP, MARKUP, MARKUP, unchecked=MARKUP)
    page = show(page_for(NodeFinding(MARKUP, [odd], True, False, {MARKUP: 1}), unchecked=[MARKUP]))
    expect(page.locator("#workloads tbody")).to_contain_text(MARKUP)

    tiles(page).click()

    for place in ("#worst", "#summary", "#unchecked", "#map", "#node h3", "#node ul", "#workloads tbody"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert (page.locator("img").count(), page.title().startswith("What a drain")) == (0, True)


def of_every_outcome(count):
    outcomes = zip(range(count), cycle(KUBECTL_OUTCOMES), cycle(BERTH_OUTCOMES))
    return page_for(*(node(f"n{n}", pod(f"app{n}-0", *both), can_be_lost=n > 0) for n, *both in outcomes))


@pytest.mark.parametrize(
    ("scheme", "medium", "dark"), [("light", "screen", False), ("dark", "screen", True), ("dark", "print", False)]
)
def test_all_text_has_the_contrast_that_wcag_asks_for(show, scheme, medium, dark):
    page = show(of_every_outcome(15))
    page.emulate_media(color_scheme=scheme, media=medium)

    assert (luminance(colours(page)[0][1]) < 0.5) == dark
    assert least_contrast(page) >= 4.5


def test_print_has_the_rows_that_the_screen_holds_back(show):
    page = show(of_every_outcome(80))
    page.evaluate("addEventListener('beforeprint', () => { printed = document.querySelectorAll('tbody tr').length })")
    page.pdf()
    assert page.evaluate("printed") == 80
    expect(names(page)).to_have_count(50)
