"""Judging several moves on one copy of the cluster, where each is charged its room, budget and quota."""

from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Node, ResourceQuota
from berth.api.job import PodMigrationJob
from berth.api.meta import oldest_first
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.resources import Room
from berth.api.storage import CSIStorageCapacity
from berth.api.workloads import Job, PodDisruptionBudget
from berth.fit.checks import add_pod, remove_pod, used_on
from berth.fit.drivers import capacities_after
from berth.fit.ranking import Lineup, Measure, Ranking, Shortlists
from berth.model.snapshot import Snapshot
from berth.move.verdict.budgets import budgets_after_losing
from berth.move.verdict.judge import Verdict, judge, judge_after_other_moves
from berth.move.verdict.quota import quotas_after_replacing
from berth.move.verdict.request import MoveRequest
from berth.reserve.offers import has_left
from berth.workloads.kinds import after_losing, restarts_work
from berth.workloads.replacement import as_recreated, replacement_of

# How many fitting nodes a verdict lists: enough choice for the scheduler, and few enough to name in a Reservation.
CHOICES = 20
# Counted on every node, so that a large one which is nearly empty ranks before a tiny one which is empty.
_TYPICAL_POD = Room({"cpu": 1000, "memory": 2**30})

CONSENT = "--allow-gap"


class Move(NamedTuple):
    """A step of any plan: of a forecast, a drain, a consolidation, or of making room."""

    pod: Pod
    destination: str
    verdict: Verdict

    @classmethod
    def of(cls, pod: Pod, verdict: Verdict) -> "Move":
        return cls(pod, "" if verdict.obstacle else verdict.destination, verdict)


def judged_again(moves: Sequence[Move], verdicts: Iterable[Verdict]) -> list[Move] | None:
    """The moves with their new verdicts, or None if one has got worse."""
    pairs = list(zip(moves, verdicts, strict=True))
    worse = any(new.obstacle or new.gap > old.verdict.gap for old, new in pairs)
    return None if worse else [old._replace(verdict=new) for old, new in pairs]


class Forecast:
    def __init__(self, snapshot: Snapshot, now: datetime, config: Config, cordoned: Iterable[str] = ()) -> None:
        self.world = snapshot.copy()
        self.now = now
        self.config = config
        self._cordon(cordoned)
        self._last_resort: Set[str] = frozenset()
        self.emptiest_first = self._ranking()
        self._shortlists: Shortlists | None = None
        self.changed_nodes: list[str] = []
        """A log with the node of each pod that has been added or removed."""

    @classmethod
    def after_open_jobs(
        cls, snapshot: Snapshot, now: datetime, config: Config, emptying: Sequence[str] = ()
    ) -> "Forecast":
        """A forecast with the open jobs done. The `emptying` nodes are cordoned, and their jobs left to the caller."""
        forecast = cls(snapshot, now, config, emptying)
        forecast._drop_spent_holds()
        forecast.play_open_jobs(but_from=emptying)
        return forecast

    def _ranking(self) -> Ranking:
        return Ranking(self.world.nodes, lambda node: self._load(node, _TYPICAL_POD))

    def avoid(self, nodes: Set[str]) -> None:
        """From now on, these nodes are chosen only if no other has room."""
        changed, self._last_resort = () if nodes is self._last_resort else nodes ^ self._last_resort, nodes
        for name in changed:
            self.emptiest_first.refresh(name)

    def put_node(self, node: Node) -> None:
        self.world.put(node)
        self.emptiest_first.put(node)
        self.changed_nodes.append(node.name)

    def expect_many_trials(self) -> None:
        """From now on, a search skips the unchanged nodes on which a search for a similar pod has failed."""
        self._shortlists = Shortlists(self._ranking())
        self.changed_nodes.clear()

    def lineup(self, pod: Pod) -> Lineup:
        changed = {pod.node, *self.changed_nodes} if self._shortlists else frozenset[str]()
        return Lineup(pod, self.emptiest_first, self._shortlists, changed)

    @contextmanager
    def trial(self, cordoned: Sequence[str] = ()) -> Iterator[None]:
        """Undoes all changes at the end of the block. The ranking does not learn of the cordons, so keep them few."""
        changes = len(self.changed_nodes)
        optional = [CSIStorageCapacity] if self.world.has(CSIStorageCapacity) else []
        with self.world.trial(Pod, Node, PodDisruptionBudget, ResourceQuota, Job, Reservation, *optional):
            self._cordon(cordoned)
            self.changed_nodes += cordoned
            yield
        for node in filter(None, map(self.world.nodes.get, set(self.changed_nodes[changes:]))):
            self.emptiest_first.put(node)
        del self.changed_nodes[changes:]

    def _cordon(self, names: Iterable[str]) -> None:
        for node in filter(None, map(self.world.nodes.get, names)):
            self.world.put(cordoned_node(node))

    def _drop_spent_holds(self) -> None:
        """Holds of ended jobs and Reservations go within seconds. A hold whose Reservation was not read stays."""
        for hold in list(self.world.placed_in(keys.HOLDS_NAMESPACE)):
            reservation = self.world.reservation_by_uid(hold.holds_for)
            maker = self.world.job_by_uid(reservation.maker_uid) if reservation else None
            if hold.hold_role and ((reservation and not reservation.live) or (maker and not maker.under_way)):
                self.remove(hold)

    def play(self, request: MoveRequest, pod: Pod, among: Iterable[str] | None = None) -> Verdict:
        """Judges the move after all the earlier ones, and applies it if it can be made."""
        verdict = self.consider(request, pod, among)
        if not verdict.obstacle:
            self.carry_out(pod, verdict.fitting[0] if verdict.fitting else "", verdict.spare)
        return verdict

    def play_open_jobs(self, but_from: Sequence[str] = ()) -> set[str]:
        """Takes the moves that are in flight or queued as done, and returns their pods' UIDs."""
        world, pods = self.world, set()
        for job in sorted((*world.jobs_under_way(), *world.jobs_not_started()), key=_in_turn):
            if (pod := world.target_of(job)) is None or pod.uid in pods or pod.node in but_from:
                continue
            pods.add(pod.uid)
            reservation = world.reservations.get(job.move.reservation)
            if has_left(job.purpose, world) and job.move.intent_time:
                self.carry_out(pod, "")  # Its replacement, or the hold, shows where it is going.
            elif reservation and reservation.node:
                for hold in world.holds(reservation.uid):
                    self.remove(hold)
                self.carry_out(pod, reservation.node)
            elif not job.spec.paused:
                self.play(MoveRequest.of(job), pod)
        return pods

    def consider(
        self, request: MoveRequest, pod: Pod, among: Iterable[str] | None = None, most: int = CHOICES
    ) -> Verdict:
        """Judges a move without applying it. `among` has the allowed nodes, best first; by default the emptiest."""
        nodes = self.world.nodes
        candidates: Iterable[Node] = self.lineup(pod) if among is None else filter(None, map(nodes.get, among))
        verdict = judge(
            request, pod, self.world, self.now, self.config, among=candidates, most=most, or_spare=among is None
        )
        return verdict if among is not None else self.as_the_scheduler_would(verdict, pod)

    def reconsider(self, earlier: Verdict, request: MoveRequest, pod: Pod, among: Iterable[str], most: int) -> Verdict:
        """Like `consider`, and quicker, if only other pods' moves have come since the `earlier` verdict."""
        nodes = filter(None, map(self.world.nodes.get, among))
        return judge_after_other_moves(earlier, request, pod, self.world, self.now, self.config, nodes, most)

    def room_aside(self, request: MoveRequest, pod: Pod) -> Verdict:
        """Judges a move by everything but room."""
        return judge(request, pod, self.world, self.now, self.config)

    def as_the_scheduler_would(self, verdict: Verdict, pod: Pod) -> Verdict:
        """Sorts the fitting nodes by how empty they would be with the pod on them."""
        nodes = self.world.nodes
        room = as_recreated(pod, self.world).room
        by_load = sorted((self._load(node, room), node.name) for node in filter(None, map(nodes.get, verdict.fitting)))
        return replace(verdict, fitting=[name for _, name in by_load])

    def carry_out(self, pod: Pod, destination: str, spare: str = "") -> None:
        world = self.world
        if spent := world.reservations.get(spare) if spare else None:
            for hold in world.holds(spent.uid):
                self.remove(hold)
            world.reservations.remove(spare)
        self.remove(pod)
        for charged in (*after_losing(pod, world), *quotas_after_replacing(pod, world)):
            world.put(charged)
        if (node := world.nodes.get(destination)) and pod.controller and pod.active:
            new = as_recreated(pod, world)
            for capacity in list(capacities_after(replacement_of(new), node, world)) if new.spec.volumes else ():
                world.put(capacity)
            spec = replace(new.spec, node_name=destination)
            add_pod(Pod(new.metadata, spec, pod.status.as_of_a_new_pod()), world)
            self._note_change(destination)
            return
        self.charge_budgets(pod)

    def exchange(self, old: Iterable[Pod], new: Pod) -> None:
        """Replaces holds, which no PodDisruptionBudget or ResourceQuota counts."""
        for pod in old:
            self.remove(pod)
        add_pod(new, self.world)
        self._note_change(new.node)

    def charge_budgets(self, pod: Pod) -> None:
        if not pod.released:  # A released pod's replacement counts instead of it.
            for budget in budgets_after_losing(pod, self.world):
                self.world.put(budget)

    def remove(self, pod: Pod) -> None:
        if present := self.world.pods.get(pod.key):
            remove_pod(present, self.world)
        self._note_change((present or pod).node)

    def _note_change(self, node: str) -> None:
        self.emptiest_first.refresh(node)
        self.changed_nodes.append(node)

    def _load(self, node: Node, joining: Room) -> Measure:
        used, more, whole = used_on(node.name, self.world).amounts, joining.amounts, node.allocatable.amounts
        cpu, memory = used.get("cpu", 0) + more.get("cpu", 0), used.get("memory", 0) + more.get("memory", 0)
        return node.name in self._last_resort, cpu / whole.get("cpu", 1) + memory / whole.get("memory", 1)


def _in_turn(job: PodMigrationJob) -> tuple[bool, bool, tuple[datetime, str]]:
    return job.spec.paused and not job.under_way, not job.status.node_name, oldest_first(job)


def harm_of(pod: Pod, verdict: Verdict, snapshot: Snapshot) -> str:
    """Empty if the move is neither a gap in service nor a restart of work."""
    if restarts_work(pod, snapshot):
        return f"Pod {pod.key} cannot move without restarting its work"
    return f"Pod {pod.key} cannot move without downtime" if verdict.gap else ""


def cordoned_node(node: Node) -> Node:
    return replace(node, spec=replace(node.spec, unschedulable=True))


def uncordoned_node(node: Node) -> Node:
    taints = tuple(taint for taint in node.spec.taints if taint.key != keys.UNSCHEDULABLE_TAINT)
    return replace(node, spec=replace(node.spec, unschedulable=False, taints=taints))
