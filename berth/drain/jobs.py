"""The pods of a node that is being drained, and their jobs: when each job is created, and when it is retried."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

from berth.api import keys
from berth.api.config import Config
from berth.api.core import CORDON
from berth.api.drain import DEFERRED, NodeDrain, NodeState, duration_in
from berth.api.job import ABORTED, ITS_DRAIN, ITS_TURN, SUCCEEDED, PodMigrationJob
from berth.api.meta import Json
from berth.api.pod import Pod
from berth.api.resources import Room
from berth.api.selectors import NodeSelector, intersect, untolerated
from berth.api.times import EPOCH, whole_second
from berth.drain.departures import has_returned
from berth.drain.nodes import node_of
from berth.fit.checks import fixed_restrictions
from berth.fit.devices.claims import claimed_by
from berth.model.plan import backoff
from berth.model.snapshot import Snapshot
from berth.move.steps.companions import ROOM_FOUND, WAIT_FOR_TURN, stands_ready
from berth.move.steps.replacing import makes_progress
from berth.move.verdict.flights import MoveInFlight
from berth.move.verdict.obstacle import NOT_YET
from berth.move.verdict.request import MoveRequest, job_name
from berth.plan.drain_plan import DrainPlan
from berth.plan.drain_pods import (
    DrainOptions,
    Item,
    Treatment,
    Turn,
    gets_room_first,
    in_queue_order,
    items_on,
    preferring,
)
from berth.plan.drain_turns import goes_after
from berth.workloads.kinds import named_node
from berth.workloads.replacement import as_recreated, replacement_of

CAME_LATE = "it came to the node in spite of the cordon"

# A job that fails for one of these reasons may well succeed on a second try.
_TRANSIENT = (
    "ReplacementVanished",
    "SurgeUndone",
    "MissingReservation",
    "ReservationExpired",
    "DestinationLost",
    ROOM_FOUND,
)
_AFTER_A_RELEASE = ("NoReplacement", "ReplacementElsewhere", "FailedCreateReplacement")
_MOST_TRANSIENT_TRIES = 5
_FIRST_PAUSE, _FIRST_LONG_PAUSE, _LONGEST_PAUSE = timedelta(seconds=1), timedelta(seconds=10), timedelta(minutes=10)


@dataclass(frozen=True)
class NodePods:
    items: list[Item]
    jobs: dict[str, PodMigrationJob]
    """By pod UID: the pod's open job, or else its last."""
    tries: dict[str, list[PodMigrationJob]]
    """By pod UID: this drain's jobs for the pod, in the order in which they ended."""
    options: DrainOptions
    jobs_finish_until: datetime

    @classmethod
    def of(
        cls,
        drain: NodeDrain,
        state: NodeState,
        options: DrainOptions,
        snapshot: Snapshot,
        now: datetime,
        config: Config,
    ) -> "NodePods":
        start = state.start_time or now
        until = start + duration_in(drain.spec.wait_for_jobs)
        options = replace(options, lets_jobs_finish=drain.lets_jobs_finish(state, now))
        exists = node_of(drain, state.name, snapshot) is not None
        items = in_queue_order(items_on(state.name, snapshot, options, config.protections)) if exists else []
        jobs: dict[str, PodMigrationJob] = {}
        tries: dict[str, list[PodMigrationJob]] = {}
        for job in sorted(snapshot.jobs_from(state.name), key=_by_end):
            own, end = job.drain_uid == drain.uid, job.status.completion_time
            if own and not job.is_a_companion:
                tries.setdefault(job.pod_uid, []).append(job)
            has_no_row = not state.counted_before or (
                state.resumed and job.status.phase != SUCCEEDED and job.move.evict_time
            )
            if end is None or (own and has_no_row) or (end >= start and (own or job.move.evict_time)):
                jobs[job.pod_uid] = job
        jobs |= {item.pod.uid: moving for item in items if (moving := snapshot.open_job_for(item.pod))}
        found = cls(items, jobs, tries, options, until)
        return replace(found, items=[found._unless_it_is_back(item, state, snapshot) for item in items])

    def _unless_it_is_back(self, item: Item, state: NodeState, snapshot: Snapshot) -> Item:
        """A pod that can run nowhere else is evicted once. If the cordon does not keep it away, it is left alone."""
        pod = item.pod
        if item.turn is Turn.FIRST or item.treatment is not Treatment.MOVE or pod.uid in self.jobs:
            return item
        back = has_returned(pod, state, snapshot) or self.has_come_back(pod, state, snapshot)
        return Item(pod, Treatment.IGNORE, "it is back on its node in spite of the cordon") if back else item

    def waited_for_by(self, item: Item, snapshot: Snapshot) -> Pod | None:
        """The pods that return all agree first, and then leave in their order."""
        earlier = self.items if item.turn is not Turn.FIRST else self._left_to_finish
        if item.agrees_first and not snapshot.open_job_for(item.pod):
            earlier = [other for other in earlier if other.turn is Turn.FIRST]
        elif item.turn is Turn.RETURNING and self._yet_to_agree:
            return self._yet_to_agree
        return next((other.pod for other in earlier if goes_after(item, other, snapshot)), None)

    @cached_property
    def _yet_to_agree(self) -> Pod | None:
        jobs = ((item.pod, self.jobs.get(item.pod.uid)) for item in self.items if item.agrees_first)
        return next((pod for pod, job in jobs if not job or job.ended or (job.awaits and not stands_ready(job))), None)

    @cached_property
    def _left_to_finish(self) -> list[Item]:
        return [item for item in self.items if item.treatment is Treatment.LET_FINISH]

    def has_come_back(self, pod: Pod, state: NodeState, snapshot: Snapshot) -> bool:
        """Whether the pod replaces one that the drain removed, despite the cordon. Moving it again would never end."""
        if not _passes_cordons(pod, snapshot):
            return False
        if pod.hold_role:
            return pod.created > (state.start_time or EPOCH)
        earlier = (job.move for tries in self.tries.values() for job in tries if job.pod_uid != pod.uid)
        controller = pod.controller.uid if pod.controller else None
        times = (move.intent_time for move in earlier if move.controller.uid == controller)
        return pod.uid not in self.tries and any(time and pod.created >= whole_second(time) for time in times)


def came_late(pod: Pod, state: NodeState) -> bool:
    """Whether the pod came to the node after its cordon."""
    was_there = state.cordon == DEFERRED or any(each.uid == pod.uid for each in state.present)
    return state.reopened or (pod.created > (state.start_time or pod.created) and not was_there)


def _passes_cordons(pod: Pod, snapshot: Snapshot) -> bool:
    bypasses = not pod.hold_role and (snapshot.controller_of(pod) is None or named_node(pod, snapshot))
    return bool(bypasses) or not untolerated([CORDON], pod.spec.tolerations)


def _by_end(job: PodMigrationJob) -> tuple[bool, datetime, bool, datetime]:
    end = job.status.completion_time
    return end is None, end or EPOCH, job.move.evict_time is not None, job.move.start_time or EPOCH


@dataclass
class MoveOrder:
    """Keeps one pass's new jobs, on all the nodes, in the order of the drain plan. Keys and members are pod UIDs."""

    drain_plan: DrainPlan
    now: datetime
    moving: dict[str, PodMigrationJob] = field(default_factory=dict)
    to_come: set[str] = field(default_factory=set)
    """The pods whose first job is being created, or is waiting for its turn."""
    asked: set[str] = field(default_factory=set)
    """The pods for which this pass creates a job."""

    given_a_turn: set[str] = field(default_factory=set)
    kept_waiting: set[str] = field(default_factory=set)
    """Of the pods whose jobs only hold room: those that this pass lets go on, and those that wait behind others."""

    def holds_back(self, uid: str) -> bool:
        return any(self._is_ahead(earlier, uid) for earlier in self.drain_plan.after.get(uid, ()))

    def _is_ahead(self, earlier: str, uid: str) -> bool:
        if (job := self.moving.get(earlier)) is None:
            return earlier in self.to_come
        if job.awaits == ITS_TURN and job.status.node_name:
            return earlier in self.given_a_turn or earlier in self.kept_waiting
        has_its_room = self.drain_plan.lacks_only_room(uid) and job.move.intent_time
        is_next = not job.under_way and job.status.reason not in NOT_YET
        return is_next or (is_on_its_way(job, self.now) and not has_its_room)


def is_moving(job: PodMigrationJob, now: datetime) -> bool:
    """Whether the job makes progress, beyond waiting for a pod to stop whose replacement is available."""
    return makes_progress(job, now) and not MoveInFlight.of(job).only_stops


def is_on_its_way(job: PodMigrationJob, now: datetime) -> bool:
    """Whether the job is moving, or has just got its turn."""
    return is_moving(job, now) or (job.under_way and not job.awaits and job.status.reason == WAIT_FOR_TURN)


def failed_transiently(tries: Sequence[PodMigrationJob]) -> bool:
    last = tries[-1]
    undone = last.status.reason in _AFTER_A_RELEASE and last.move.release_time
    return bool(last.status.reason in _TRANSIENT or undone) and len(tries) < _MOST_TRANSIENT_TRIES


def next_try(tries: Sequence[PodMigrationJob]) -> datetime | None:
    """None if the last job is still open, or somebody has aborted it."""
    last = tries[-1]
    if last.status.phase == ABORTED or last.status.completion_time is None:
        return None
    first = _FIRST_PAUSE if failed_transiently(tries) else _FIRST_LONG_PAUSE
    return last.status.completion_time + backoff(len(tries), first, _LONGEST_PAUSE)


def job_for_item(
    item: Item,
    drain: NodeDrain,
    options: DrainOptions,
    plan: DrainPlan,
    tries: Sequence[PodMigrationJob],
    note: str,
    snapshot: Snapshot,
) -> Json:
    pod, move, request = item.pod, plan.moves.get(item.pod.uid), item.request
    if request is None or (move and move.destination and plan.tight):
        request = preferring(move.destination if move and plan.tight else "", item, options)
    names = (job_name(keys.FROM_DRAIN, pod, f"{drain.uid} {pod.uid} {n}") for n in range(len(tries) + 1))
    notes = {keys.DRAINED_NODE: pod.node, keys.DRAIN_NOTE: note, keys.EVICT_REASON: drain.spec.reason}
    notes[keys.PLANNED_NODE] = move.destination if move and not tries and not move.verdict.spare else ""
    request = replace(
        request,
        annotations=notes | dict(request.annotations),
        awaits=ITS_DRAIN if item.before_cordon or item.agrees_first else ITS_TURN * gets_room_first(item, options),
    )
    if request.moves_with:
        request = _to_one_node(request, pod, next(iter(move.verdict.fitting), "") if move else "", snapshot)
    manifest = request.manifest(pod, next(name for name in names if name not in {job.name for job in tries}))
    manifest["metadata"]["labels"][keys.DRAIN_UID] = drain.uid
    return manifest


def _to_one_node(request: MoveRequest, pod: Pod, node: str, snapshot: Snapshot) -> MoveRequest:
    """For pods that keep together. If the plan has no node for them, the job seeks one with room for them all."""
    request = replace(request, preferred_node="", annotations={**request.annotations, keys.PLANNED_NODE: node})
    if node:
        return replace(request, to=NodeSelector.named("In", node))
    pods = [
        replacement_of(as_recreated(each, snapshot)) for each in (pod, *map(snapshot.pod, request.moves_with)) if each
    ]
    rules = [rule.nodes for each in pods[1:] for rule in fixed_restrictions(each, snapshot)]
    tainted = {
        node.name for node in snapshot.nodes for each in pods[1:] if untolerated(node.taints, each.spec.tolerations)
    }
    rules += [NodeSelector.named("NotIn", *sorted(tainted))] if tainted else []
    return replace(
        request,
        to=intersect((request.to, *rules)),
        room=Room.total(each.room for each in pods) + claimed_by(pods[1:], snapshot),
    )
