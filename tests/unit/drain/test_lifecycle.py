"""A drain's steps, on a stage whose clock the test sets."""

from datetime import timedelta

import msgspec
import pytest

from berth.api import keys
from berth.api.config import CollectionConfig, Config
from berth.api.job import PodMigrationJob
from berth.api.meta import find_condition
from berth.api.schemas.kinds import check_drain
from berth.drain.lifecycle import next_step
from berth.drain.planning import make_drain_plan
from berth.drain.status import MOST_ROWS
from berth.model.snapshot import Snapshot
from berth.move.steps.running import plan_job
from tests.support import make, objects
from tests.support.cast import Cast
from tests.support.objects import NOW, typed

READY = {"type": "Ready", "status": "True"}


@pytest.fixture
def cast():
    return Cast()


def node(cast, name="a"):
    return cast.snapshot.nodes.get(name)


def phases(cast, drain):
    return "".join(f"{state.name} {state.phase}, " for state in cast[drain].status.nodes).rstrip(", ")


def closed(cast):
    return "".join(sorted(each.name for each in cast.snapshot.nodes if each.spec.unschedulable))


def is_drained(obj):
    return find_condition(obj.status.conditions, "Drained").status == "True"


def open_job(cast):
    (job,) = (job for job in cast.snapshot.jobs if not job.ended)
    return job


def report(cast, drain):
    cast.advance(3)
    return [(row.pod, row.result) for row in cast[drain].status.pods]


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"nodeNames": ["a"], "window": {"days": ["Sat"], "end": "24:00"}, "timeout": "1h30m"}, ""),
        ({"nodeSelector": {"matchExpressions": []}}, "spec.nodeSelector: is empty"),
        ({"nodeSelector": {"matchLabels": {"a": "b"}}, "nodeNames": ["a"]}, "but not both"),
        ({"nodeNames": []}, "give nodeSelector or nodeNames"),
        ({"nodeNames": ["a"], "strategy": "rolling"}, "spec.strategy"),
        ({"nodeNames": ["a"], "maxNodes": 0}, "spec.maxNodes"),
        ({"nodeNames": ["a"], "waitForJobs": True}, "spec.waitForJobs"),
        ({"nodeNames": ["a"], "window": {"start": 1320}}, "spec.window.start"),
        ({"nodeNames": ["a"], "window": {"timeZone": "../../etc/passwd"}}, "not a time zone"),
        ({"nodeNames": ["a"], "window": {"timeZone": "Europe"}}, "not a time zone"),
        ({"nodeNames": ["a"], "paused": "yes"}, "spec.paused"),
    ],
)
def test_what_is_refused(spec, problem):
    found = "; ".join(check_drain(make.drain(**spec)))
    assert problem in found if problem else not found


def test_an_invalid_drain_that_got_past_the_webhook_touches_nothing(cast):
    drain = cast.add(make.drain("a", window={"timeZone": "Nowhere"}))
    assert (drain.status.phase, "not a time zone" in drain.status.message, closed(cast)) == ("Failed", True, "")


def test_the_gap_runs_from_the_eviction_until_the_replacement_is_ready(cast):
    old = cast.serving("db", "StatefulSet")
    drain = cast.add(make.drain("a"))
    cast.advance(20)
    cast.place(cast.reservation_of(open_job(cast)))
    cast.advance(5)
    cast.remove(old)
    new = cast.hand_over(cast.replace(old))
    cast.advance(7)
    assert not is_drained(node(cast))

    cast.make_ready(new)

    (row,) = cast[drain].status.pods
    assert (row.result, row.gap, row.gap_seconds, is_drained(node(cast))) == ("moved", True, 12, True)


def test_no_node_is_started_outside_the_window_but_one_that_has_is_finished(cast):
    cast.add_node("c")
    old = cast.serving("db", "StatefulSet")
    drain = cast.add(make.drain("a", "c", strategy="Rolling", window={"start": "01:00", "end": "01:01"}))
    cast.advance(3599)
    assert (cast[drain].status.phase, closed(cast)) == ("Pending", "")

    cast.advance(2)
    job = cast.give_room(old)
    cast.advance(100)
    cast.remove(old)
    cast.make_ready(cast.hand_over(cast.replace(old)))
    assert cast[job].status.phase == "Succeeded"
    cast.patch(node(cast), spec={"unschedulable": False})
    assert (phases(cast, drain), closed(cast)) == ("a HandedBack, c Pending", "")
    assert "window" in cast[drain].status.message

    cast.advance(86400)
    assert phases(cast, drain) == "a HandedBack, c Drained"


def test_a_node_is_handed_back_only_when_ready_with_a_new_boot_id(cast):
    drain = cast.add(make.drain("a", "b", strategy="Rolling"))
    cast.patch(node(cast), status={"conditions": [READY]})
    assert (closed(cast), is_drained(node(cast))) == ("a", True)
    cast.patch(node(cast), status={"nodeInfo": {"bootID": "2"}, "conditions": [READY | {"status": "False"}]})
    assert closed(cast) == "a"

    cast.patch(node(cast), status={"conditions": [READY]})

    assert (closed(cast), phases(cast, drain)) == ("b", "a HandedBack, b Drained")
    assert [condition.type for condition in node(cast).status.conditions] == ["Ready"]


def test_a_rebooted_node_that_somebody_else_had_cordoned_stays_so(cast):
    cast.patch(node(cast), spec={"unschedulable": True})
    drain = cast.add(make.drain("a", "b", strategy="Rolling"))
    cast.patch(node(cast), status={"nodeInfo": {"bootID": "2"}, "conditions": [READY]})
    assert (closed(cast), phases(cast, drain)) == ("ab", "a HandedBack, b Drained")


def test_a_node_that_is_replaced_under_its_name_is_left_alone(cast):
    drain = cast.add(make.drain("a", "b", strategy="Rolling"))
    cast.remove(node(cast, "b"))
    cast.advance(5)
    cast.add_node("b")
    cast.serving(node="b")
    cast.remove(node(cast))
    assert (phases(cast, drain), closed(cast), len(cast.snapshot.jobs)) == ("a Removed, b Removed", "", 0)


def test_a_node_that_is_uncordoned_in_mid_drain_fails_and_is_not_fought_over(cast):
    cast.serving()
    drain = cast.add(make.drain("a"))

    cast.patch(node(cast), spec={"unschedulable": False})

    assert (report(cast, drain), cast[drain].status.phase, closed(cast)) == ([("web-0", "stayed")], "Failed", "")
    assert "uncordoned" in cast[drain].status.message


def test_a_rolling_drain_stops_at_a_node_that_fails(cast):
    cast.serving(annotations={keys.DO_NOT_DISRUPT: "true"})
    drain = cast.add(make.drain("a", "b", strategy="Rolling", giveUpAfter="1m"))
    assert (phases(cast, drain), drain.status.phase, closed(cast)) == ("a Failed, b Pending", "Failed", "")


def test_a_pod_that_needs_consent_stops_the_drain_before_any_move(cast):
    cast.serving()
    cast.add(make.pod("bare", nodeName="b"))
    drain = cast.add(make.drain("a", "b"))
    assert (drain.status.phase, len(cast.snapshot.jobs)) == ("Failed", 0)
    assert "default/bare" in drain.status.message


def test_a_pod_that_arrives_on_a_drained_node_is_reported_and_moved(cast):
    cast.add_node("c")
    cast.serving("slow", node="c")
    drain = cast.add(make.drain("a", "c"))
    assert is_drained(node(cast))

    cast.serving("late", "StatefulSet")

    assert not is_drained(node(cast))
    cast.play_out(cast.snapshot.open_job_for(cast.snapshot.pods.get("default/late-0")))
    cast.advance(3)
    row = next(row for row in cast[drain].status.pods if row.pod == "late-0")
    assert (row.result, "in spite of the cordon" in row.reason, is_drained(node(cast))) == ("moved", True, True)


def test_a_node_with_pods_that_the_selector_left_is_not_safe_to_power_off(cast):
    cast.serving()
    drain = cast.add(make.drain("a", podSelector=make.selector("other")))
    assert (drain.status.phase, is_drained(drain), is_drained(node(cast))) == ("Succeeded", False, False)


def test_time_paused_does_not_count_towards_the_timeout(cast):
    cast.serving()
    drain = cast.add(make.drain("a", timeout="60s"))
    cast.advance(30)
    cast.patch(drain, spec={"paused": True})
    cast.advance(3600)
    cast.patch(drain, spec={"paused": False})
    cast.advance(29)
    assert not cast[drain].ended

    cast.advance(2)
    assert cast[drain].status.phase == "Failed"


def test_a_pod_without_room_is_tried_again_for_hours_at_a_slowing_pace(cast):
    cast.serving("db", "StatefulSet")
    drain = cast.add(make.drain("a"))
    cast.advance(4 * 3600)
    assert 5 < cast.events.count((PodMigrationJob, "Timeout")) < 30
    while not cast.snapshot.jobs_under_way():
        cast.advance(60)

    cast.play_out(open_job(cast))

    assert (report(cast, drain), cast[drain].status.counts) == ([("db-0", "moved")], {"moved": 1})


def test_a_drain_is_not_collected_while_its_nodes_are_cordoned():
    cast = Cast(Config(garbage_collection=CollectionConfig(scope="all")))
    drain = cast.add(make.drain("a"))
    cast.advance(30 * 86400)
    assert is_drained(node(cast))

    cast.patch(node(cast), spec={"unschedulable": False})
    assert cast[drain] is None


def evicted(cast, **spec):
    """A drain whose one pod has gone, and has a replacement that is not Ready."""
    old = cast.serving("db", "StatefulSet")
    drain = cast.add(make.drain("a", name="first", mode="EvictDirectly", **spec))
    cast.remove(old)
    return drain, cast.bind(cast.replace(old, gated=False), "b")


def test_another_drain_does_not_overlook_the_replacement_that_the_first_failed_on(cast):
    first, new = evicted(cast, timeout="1m")
    cast.advance(100)

    second = cast.add(make.drain("a", name="second"))

    assert (cast[first].status.phase, phases(cast, second), is_drained(node(cast))) == ("Failed", "a Settling", False)
    cast.make_ready(new)
    assert is_drained(node(cast))


def test_the_record_of_a_pod_that_has_gone_is_neither_collected_nor_deleted_too_soon(cast):
    drain, new = evicted(cast)
    cast.advance(3 * 86400)
    cast.delete(*cast.snapshot.jobs)
    assert not is_drained(node(cast))

    cast.make_ready(new)

    assert (report(cast, drain), len(cast.snapshot.jobs)) == ([("db-0", "evicted")], 0)


def test_an_older_drain_does_not_vouch_for_a_node_that_is_not_safe(cast):
    old = cast.serving("db", "StatefulSet")
    first = cast.add(make.drain("a", name="first", podSelector=make.selector("other")))
    attachment = cast.add(make.attachment("disk", "a"))
    second = cast.add(make.drain("a", name="second", mode="EvictDirectly"))
    cast.remove(old)
    cast.remove(attachment)
    assert not is_drained(node(cast))

    cast.make_ready(cast.bind(cast.replace(old, gated=False), "b"))
    assert is_drained(node(cast))
    cast.add(make.attachment("disk", "a"))
    assert not any(map(is_drained, (node(cast), cast[first], cast[second])))


@pytest.mark.parametrize("when", ["before the drain", "while it waits for room"])
@pytest.mark.parametrize("serving", [True, False])
def test_the_replacement_of_a_serving_pod_that_somebody_else_deletes_is_awaited(cast, when, serving):
    old = cast.serving("db", "StatefulSet")
    cast.patch(old, status={"conditions": [READY | {"status": str(serving)}]})
    cast.advance(60)
    steps = [lambda: cast.delete(old), lambda: cast.add(make.drain("a"))]
    for step in steps if when == "before the drain" else reversed(steps):
        step()

    cast.remove(old)
    new = cast.bind(cast.replace(old, gated=False), "b")

    assert is_drained(node(cast)) != serving
    cast.make_ready(new)
    assert is_drained(node(cast))


def reboot(cast):
    cast.patch(node(cast), status={"nodeInfo": {"bootID": "2"}, "conditions": [READY]})


@pytest.mark.parametrize("keep", [True, False])
def test_a_rolling_drain_takes_over_the_cordon_of_one_that_failed(cast, keep):
    pod = cast.serving()
    cast.add(make.drain("a", "b", name="first", strategy="Rolling", timeout="1s", keepCordoned=keep))
    cast.give_room(pod)
    cast.advance(60)
    cast.remove(pod)
    cast.add(make.drain("a", "b", name="second", strategy="Rolling"))

    reboot(cast)

    assert closed(cast) == "b"


@pytest.mark.parametrize("halt", ["abort", "paused"])
def test_a_drain_that_is_halted_uncordons_nothing(cast, halt):
    cast.patch(cast.add(make.drain("a", "b", strategy="Rolling")), spec={halt: True})
    reboot(cast)
    assert closed(cast) == "a"


def test_a_reboot_is_noticed_though_a_pod_came_to_do_it(cast):
    cast.add(make.drain("a", "b", strategy="Rolling"))
    debugger = cast.add(make.pod("debugger", nodeName="a"))
    reboot(cast)
    cast.remove(debugger)
    assert closed(cast) == "b"


def test_a_rolling_drain_stops_when_its_node_is_taken_back(cast):
    old = cast.serving()
    drain = cast.add(make.drain("a", "b", strategy="Rolling"))
    cast.give_room(old)
    cast.patch(node(cast), spec={"unschedulable": False})
    assert (cast[drain].status.phase, closed(cast)) == ("Failed", "")


def test_no_pod_goes_to_a_node_that_a_later_drain_has_taken(cast):
    old = cast.serving("db", "StatefulSet", tolerations=[{"operator": "Exists"}])
    cast.add(make.drain("a"))
    cast.add(make.drain("b", name="later"))

    cast.place(cast.reservation_of(open_job(cast)), "b")
    cast.advance(2)

    assert not cast[old].terminating
    assert '"NotIn","values":["b"]' in msgspec.json.encode(open_job(cast).spec).decode()


def test_a_job_heeds_its_drains_abort_before_the_drain_has_passed_it_on(cast):
    cast.serving()
    drain = cast.add(make.drain("a"))
    cast.snapshot.put(msgspec.structs.replace(drain, spec=msgspec.structs.replace(drain.spec, abort=True)))

    plan = plan_job(open_job(cast).name, cast.snapshot, cast.now, cast.config)

    assert "Aborted" in [
        action.changes["status"]["phase"] for action in plan.actions if getattr(action, "status", None)
    ]


@pytest.mark.slow
def test_the_status_stays_small_with_a_thousand_nodes():
    names = [f"ip-10-0-{n // 250}-{n % 250}.eu-central-1.compute.internal" for n in range(1000)]
    nodes = [objects.node(name, labels={"pool": "web"}, unschedulable=True) for name in names]
    daemons = [objects.owned(f"agent-{n}-{name}", "DaemonSet", node=name) for name in names for n in range(5)]
    precious = objects.pod("precious", names[-1], labels={keys.DRAIN_BEHAVIOUR: "wait-completed"})
    snapshot, now, largest = Snapshot([*nodes, *daemons, precious]), NOW, 0
    drain = typed(make.drain(pool="web", maxNodes=100, ignoreDaemonSets=True, timeout="1m"))

    while not drain.ended:
        snapshot.put(make_drain_plan(drain, snapshot, now, Config()))
        drain = msgspec.structs.replace(drain, status=next_step(drain, snapshot, now, Config()).status)
        now, largest = now + timedelta(seconds=2), max(largest, len(msgspec.json.encode(drain.status)))

    assert (drain.status.counts, drain.status.nodes_drained) == ({"ignored": 5000, "stayed": 1}, "999/1000")
    assert (len(drain.status.pods), drain.status.pods[0].pod) == (MOST_ROWS, "precious")
    assert largest < 200_000
