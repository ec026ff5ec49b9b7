"""Room before the cordon: what a node's cordon waits for, and when the jobs that hold room get their turn."""

from dataclasses import replace
from datetime import timedelta

from berth.api.drain import DEFERRED, NodeState
from berth.api.job import ITS_TURN, PodMigrationJob
from berth.api.move_policy import common_opening
from berth.drain import maintenance
from berth.drain.headway import DrainPass
from berth.drain.jobs import NodePods, is_on_its_way
from berth.drain.nodes import node_of
from berth.model.plan import Plan
from berth.move.steps.companions import stands_ready, with_room
from berth.move.verdict.flights import MoveInFlight
from berth.move.verdict.judge import judge
from berth.move.verdict.limits import over_a_limit
from berth.move.verdict.obstacle import FORBIDDEN, OUTSIDE_WINDOW, Obstacle
from berth.plan.drain_pods import Item, Treatment, gets_room_first
from berth.plan.drain_turns import left_to_the_cordon, why_not_cordoned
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
        elif item.request:
            obstacle = judge(item.request, item.pod, this.snapshot, this.now, this.config).lasting
        if obstacle:
            return Blocker(node.name, obstacle, item.pod), Plan(waits=obstacle.waits, due=this.now + _RECHECK)
    return None, Plan()


def in_the_way_of_the_cordon(state: NodeState, node_pods: NodePods, this: DrainPass) -> str:
    """Why the node is not cordoned yet; empty once it may be."""
    items, jobs = node_pods.items, node_pods.jobs
    exposed = (item.pod for item in items if item.before_cordon and item.pod.active)
    roomless = (pod for pod in exposed if not stands_ready(jobs.get(pod.uid, PodMigrationJob())))
    if pod := left_to_the_cordon(state.name, items, this.snapshot, node_pods.options) or next(roomless, None):
        return why_not_cordoned(pod)
    pod = next((item.pod for item in items if _lacks_its_room(item, state, node_pods, this)), None)
    return f"node {state.name} is not cordoned until room is held for pod {pod.key}" if pod else ""


def _lacks_its_room(item: Item, state: NodeState, node_pods: NodePods, this: DrainPass) -> bool:
    """Pods keep coming to an open node, so one that has only just come is not waited for."""
    pod, snapshot = item.pod, this.snapshot
    if not pod.active or (pod.created > (state.start_time or this.now) and this.now < pod.created + _TOO_YOUNG):
        return False
    if (job := snapshot.open_job_for(pod)) is None:
        return gets_room_first(item, node_pods.options)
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
