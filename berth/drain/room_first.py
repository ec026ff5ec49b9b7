"""Room before the cordon: what a node's cordon waits for, and when the jobs that hold room get their turn."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from berth.api.drain import DEFERRED, NodeState
from berth.api.job import ITS_TURN, PodMigrationJob
from berth.api.move_policy import common_opening
from berth.api.pod import Pod
from berth.drain import maintenance
from berth.drain.headway import DrainPass
from berth.drain.jobs import NodePods, is_on_its_way
from berth.drain.nodes import node_of
from berth.model.plan import Plan
from berth.model.snapshot import Snapshot
from berth.move.steps.companions import stands_ready, with_room
from berth.move.steps.reserving import without_room_since
from berth.move.verdict.flights import MoveInFlight
from berth.move.verdict.judge import judge
from berth.move.verdict.limits import over_a_limit
from berth.move.verdict.obstacle import FORBIDDEN, OUTSIDE_WINDOW, Obstacle
from berth.plan.drain_pods import Item, Treatment, Turn, gets_room_first
from berth.plan.drain_turns import left_to_the_cordon, why_not_cordoned
from berth.plan.forecast import Forecast
from berth.plan.rolling import Blocker

_RECHECK = timedelta(seconds=30)
_TOO_YOUNG = timedelta(seconds=10)


def what_stays(state: NodeState, node_pods: NodePods, this: DrainPass) -> tuple[Blocker | None, Plan]:
    """For a rolling drain's node before its cordon: an obstacle that no room would remove."""
    node = node_of(this.drain, state.name, this.snapshot)
    if node is None or not this.drain.rolls or state.cordon != DEFERRED:
        return None, Plan()
    if obstacle := maintenance.obstacle_on(node, this.drain, this.snapshot):
        return Blocker(node.name, obstacle), Plan(waits=obstacle.waits)
    for item in node_pods.items:
        if item.treatment is Treatment.REFUSE:
            obstacle = Obstacle(FORBIDDEN, item.why, passes=False)
        elif item.request and not (item.turn is Turn.FIRST and node_pods.waited_for_by(item, this.snapshot)):
            obstacle = judge(item.request, item.pod, this.snapshot, this.now, this.config).lasting
        if obstacle:
            return Blocker(node.name, obstacle, item.pod), Plan(waits=obstacle.waits, due=this.now + _RECHECK)
    return None, Plan(due=this.now + _RECHECK)


def in_the_way_of_the_cordon(state: NodeState, node_pods: NodePods, this: DrainPass) -> str:
    """Why the node is not cordoned yet; empty once it may be."""
    items, jobs = node_pods.items, node_pods.jobs
    exposed = (item.pod for item in items if item.before_cordon and item.pod.active)
    roomless = (pod for pod in exposed if not stands_ready(jobs.get(pod.uid, PodMigrationJob())))
    if pod := left_to_the_cordon(state.name, items, this.snapshot, node_pods.options) or next(roomless, None):
        return why_not_cordoned(pod)
    lacking = [item.pod for item in items if _lacks_its_room(item, state, node_pods, this)]
    if not lacking or _can_only_follow(lacking, this):
        return ""
    return f"node {state.name} is not cordoned until room is held for pod {lacking[0].key}"


def _can_only_follow(pods: Sequence[Pod], this: DrainPass) -> bool:
    """Whether spread or affinity gives these pods a place only after the cordon, or once the others have moved."""
    jobs = [this.snapshot.job_moving(pod) for pod in pods if pod.spec.depends_on_other_pods]
    if len(jobs) < len(pods) or not all(job and without_room_since(job) for job in jobs):
        return False
    forecast = Forecast(this.snapshot, this.now, this.config, this.options.nodes)
    forecast.play_open_jobs()
    return all((forecast.world.pods.get(pod.key) or pod).node != pod.node for pod in pods)


def is_early(item: Item, node_pods: NodePods, snapshot: Snapshot) -> bool:
    """Whether the pod gets its job before the cordon. One that must wait for another to finish does not."""
    return item.before_cordon or (
        gets_room_first(item, node_pods.options) and not node_pods.waited_for_by(item, snapshot)
    )


def _lacks_its_room(item: Item, state: NodeState, node_pods: NodePods, this: DrainPass) -> bool:
    """Pods keep coming to an open node, so one that has only just come is not waited for."""
    pod, snapshot = item.pod, this.snapshot
    if not pod.active or (pod.created > (state.start_time or this.now) and this.now < pod.created + _TOO_YOUNG):
        return False
    if (job := snapshot.open_job_for(pod)) is None:
        return not item.before_cordon and is_early(item, node_pods, snapshot)
    if job.status.reason == OUTSIDE_WINDOW:
        # Pods whose windows are never open together could never all have room.
        policies = [policy for each in node_pods.items for policy in each.policies]
        return job.awaits == ITS_TURN and common_opening(policies, this.now) is not None
    return job.awaits == ITS_TURN and not with_room(job, snapshot)


def gets_its_turn(job: PodMigrationJob, this: DrainPass) -> bool:
    """For a job that only holds room. It goes as if it were queued, unless nothing moves: then it is to say why."""
    order, flight = this.order, MoveInFlight.of(job)
    flight = flight._replace(request=replace(flight.request, awaits=""))
    others = [other for other in this.flights if other.job.uid != job.uid]
    has_no_slot = job.under_way and over_a_limit(flight, others, this.snapshot, this.config.limits, this.now)
    some_move = order.given_a_turn or any(
        each.job.drain_uid == job.drain_uid and is_on_its_way(each.job, this.now) for each in others
    )
    if order.holds_back(job.pod_uid) or (has_no_slot and some_move):
        order.kept_waiting.add(job.pod_uid)
        return False
    order.given_a_turn.add(job.pod_uid)
    this.flights.append(flight)
    return True
