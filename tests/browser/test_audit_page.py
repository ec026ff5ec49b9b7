import re
from itertools import cycle

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from berth.api.config import Config
from berth.plan.audit.auditing import audit_nodes
from berth.plan.audit.findings import BERTH_OUTCOMES, KUBECTL_OUTCOMES, Audit, NodeFinding, PodFinding
from berthctl.render.audit import render
from tests.browser.chromium import chromium
from tests.support import make
from tests.support.cast import Cast
from tests.support.objects import NOW

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><!--{{7*7}}&amp;"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def show(browser, tmp_path):
    """The page may load nothing else, and may have no error."""
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    file = tmp_path / "report.html"

    def opened(found):
        file.write_text(render(found))
        page.goto(file.as_uri())
        return page

    yield opened
    page.close()
    assert (requests, errors) == ([file.as_uri()], [])


def small():
    stage = Cast()
    stage.add_node("c", 8)
    stage.serving("lone")
    stage.serving("calm", replicas=2, node=["a", "c"])
    stage.make_ready(stage.add(make.pod("bare", nodeName="b"), namespace="lab"))
    return audit_nodes(stage.snapshot, "abc", stage.now, Config())


def of_every_outcome(nodes, pods):
    kubectl, berth = cycle(KUBECTL_OUTCOMES), cycle(BERTH_OUTCOMES)

    def node(number, *outcomes):
        rows = [PodFinding(f"ns-{n}", f"p-{number}-{n}", f"Job/{number}", *outcomes, "Why", "Fix") for n in range(pods)]
        return NodeFinding(f"node-{number}", rows, True, False, {"cpu": number % 100})

    return Audit(NOW, False, [node(number, next(kubectl), next(berth)) for number in range(nodes)], [])


def workloads(page):
    return page.locator("#workloads tbody td:nth-child(2)")


def test_the_table_has_the_worst_first_and_can_be_filtered(show):
    page = show(small())
    expect(page.locator("#summary")).to_contain_text("1 lost, 1 down, 2 fine")
    expect(workloads(page)).to_have_text(["Pod/bare", "Deployment/lone", "Deployment/calm"])

    for choice, value, names in (
        ("#namespace", "lab", ["Pod/bare"]),
        ("#on-node", "c", ["Deployment/calm"]),
        ("#outcome", "down", ["Deployment/lone"]),
        ("#outcome", "stays", ["Pod/bare"]),
    ):
        page.select_option(choice, value)
        expect(workloads(page)).to_have_text(names)
        page.select_option(choice, "")


def test_the_map_shows_each_node_and_choosing_one_shows_where_its_pods_would_go(show):
    page = show(small())
    expect(page.locator("#map button")).to_have_text(["a ▼ down, 50%", "b ✕ lost, 25%", "c ✓ fine, 12%"])
    page.select_option("#tool", "berth")
    expect(page.locator("#map button")).to_contain_text(["no gap", "stays", "no gap"])

    page.locator("#map button").first.press("Enter")

    expect(page.locator("#node tbody td:nth-child(1)")).to_have_text(["default/lone-0", "default/calm-0"])
    expect(page.locator("#node tbody td:nth-child(4)")).to_have_text(
        [pod.destination for pod in sorted(small().nodes[0].pods, key=lambda pod: pod.pod, reverse=True)]
    )


def test_what_comes_from_the_cluster_stays_text(show):
    pod = PodFinding(MARKUP, MARKUP, MARKUP, "lost", "stays", MARKUP, MARKUP, MARKUP, MARKUP, unchecked=MARKUP)
    page = show(replace(small(), nodes=[NodeFinding(MARKUP, [pod], True, False, {MARKUP: 1})], unchecked=[MARKUP]))

    page.locator("#map button").click()

    for place in ("#summary", "#map", "#node h3", "#node p", "#node tbody", "#workloads tbody", "footer"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert (page.locator("img").count(), page.title().startswith("What a drain")) == (0, True)


def luminance(colour):
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
    return sum(weight * part for weight, part in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


COLOURS = """all => all.map((each) => {
    let behind = each;
    while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
    return [getComputedStyle(each).color, getComputedStyle(behind).backgroundColor];
})"""


@pytest.mark.parametrize(
    ("scheme", "medium", "dark"), [("light", "screen", False), ("dark", "screen", True), ("dark", "print", False)]
)
def test_all_text_has_the_contrast_that_wcag_asks_for(show, scheme, medium, dark):
    page = show(of_every_outcome(15, 1))
    page.emulate_media(color_scheme=scheme, media=medium)

    pairs = page.locator("h1, td, .note, .outcome, #map button").evaluate_all(COLOURS)

    assert (luminance(pairs[0][1]) < 0.5) == dark
    for pair in pairs:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair


def test_a_large_cluster_is_drawn_in_parts_and_needs_no_colour(show):
    page = show(of_every_outcome(5000, 30))

    assert len(set(page.locator("#map button").all_text_contents())) == len(KUBECTL_OUTCOMES)
    expect(page.locator("#shown")).to_have_text("Showing 200 of 150000.")
    page.click("#more")
    expect(workloads(page)).to_have_count(400)
    page.locator("#map button").last.click()
    expect(page.locator("#node tbody tr")).to_have_count(30)


def test_print_has_the_rows_that_the_screen_holds_back(show):
    page = show(of_every_outcome(10, 30))
    page.evaluate("addEventListener('beforeprint', () => { printed = document.querySelectorAll('tbody tr').length })")
    page.pdf()
    assert page.evaluate("printed") == 300
    expect(workloads(page)).to_have_count(200)
