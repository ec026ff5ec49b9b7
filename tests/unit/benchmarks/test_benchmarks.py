"""The benchmarks' arithmetic, and that their cluster is what the manual says it is."""

from itertools import count
from xml.etree import ElementTree

import msgspec
import pytest

from benchmarks import objects, planning, report, traffic
from benchmarks.figures import Figure, alternate
from benchmarks.generated import Generated
from berth.api.config import Config, HoldConfig
from berth.api.pod import Pod
from berth.kube.kinds import decode
from berth.model.snapshot import Snapshot
from berth.rebalance.cycle import Cycle
from berth.rebalance.policy_file import load_policy
from berth.reserve.handover import plan_handover
from berth.reserve.holds import plan_hold
from berth.reserve.lifecycle import plan_reservation
from tests.support.objects import NOW


def test_neither_side_always_goes_first():
    assert alternate(3, (clock := count()).__next__, clock.__next__) == ([0, 3, 4], [1, 2, 5])


@pytest.mark.parametrize(
    ("figure", "result", "missed"),
    [
        (Figure("pairs", "s", [1, 30, 8], "base", [1, 10, 4], at_most=2), 2, False),
        (Figure("too slow", "s", [3], "base", [1], at_most=2), 3, True),
        (Figure("too few", "/s", [8], "base", [10], at_least=0.9), 0.8, True),
        (Figure("the worst counts", "", [0, 0, 1], "base", [0, 5, 5], at_most=0, compared=False), 1, True),
        (Figure("no target", "", [7]), 7, False),
    ],
)
def test_a_figure_is_judged_and_shown(figure, result, missed):
    assert (figure.result, figure.missed, "missed" in report.row(figure)) == (result, missed, missed)


def test_a_bar_passes_the_line_when_its_target_is_missed():
    figures = [Figure("a < b", "s", [1], "base", [1], at_most=2), Figure("slow", "/s", [1], "base", [2], at_least=1)]
    chart = ElementTree.fromstring(report.chart(figures))
    line = float(chart.find("{*}line").get("x1"))
    ends = [float(bar.get("x")) + float(bar.get("width")) for bar in chart.findall("{*}rect[@x]")]
    assert [end > line for end in ends] == [False, True]


def test_failed_requests_show_the_range_of_their_repeats():
    assert traffic.table({"web": {"kubectl": [40, 7, 12], "berth": [0, 0, 0]}}).splitlines() == [
        "| The application | kubectl | berth |",
        "|---|---|---|",
        "| web | 7 to 40 | 0 |",
    ]


def test_publishing_one_table_leaves_the_rest_of_the_page(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_PAGE", page := tmp_path / "page.md")
    page.write_text("<!-- a -->\n<!-- end -->\ntext\n<!-- b -->\nold\n<!-- end -->\n")

    report.publish_table("a", "new")

    assert page.read_text() == "<!-- a -->\nnew\n<!-- end -->\ntext\n<!-- b -->\nold\n<!-- end -->\n"


def test_the_generated_cluster_has_its_stated_size_and_is_at_rest():
    listed = Generated(40).listed
    snapshot = Snapshot(decode(kind, item) for kind, items in listed.items() for item in items)

    assert (len(snapshot.nodes), len(snapshot.reservations), len(snapshot.pods)) == (40, 40, 40 * 31)
    assert min(len(item) for item in listed[Pod] if b"berth-holds" not in item) > 3000
    assert len(msgspec.json.encode(objects.pod("p", "app"))) > 3000
    for reservation in snapshot.reservations:
        assert not plan_reservation(reservation.name, snapshot, NOW, Config()).actions
        assert not plan_handover(reservation.node, snapshot, NOW, Config()).actions
        assert not any(plan_hold(hold.key, snapshot, HoldConfig()).actions for hold in snapshot.holds(reservation.uid))


def test_the_generated_cluster_gives_a_rebalance_cycle_work():
    snapshot = Snapshot(decode(kind, item) for kind, items in Generated(40).listed.items() for item in items)
    cycle = Cycle(load_policy(planning.POLICY), snapshot, NOW, Config())
    moves = [cycle.accept(candidate) for candidate in cycle.candidates(lambda _: False) if not candidate.refusal]
    assert len(moves) >= 40
