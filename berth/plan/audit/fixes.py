"""What to change so that a pod gets through a drain.

One obstacle hides the next, as a PodDisruptionBudget hides that there is no room. So each kind is looked for by itself.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from berth.api import keys
from berth.api.config import Config
from berth.api.pod import Pod
from berth.api.podspec import NodeAffinity
from berth.api.resources import Room, slots
from berth.api.workloads import PodDisruptionBudget
from berth.fit.checks import claims_not_ready, free_on
from berth.fit.devices.claims import room_of
from berth.fit.volumes import needs_its_own_node, storage_of
from berth.model.snapshot import Snapshot
from berth.move.verdict.destination import Search
from berth.move.verdict.eligibility import UNTIE, refusals_to_move, tied_to_its_node
from berth.move.verdict.judge import Verdict
from berth.move.verdict.obstacle import BUDGET, NO_REPLACEMENT, NO_ROOM, QUOTA, Obstacle
from berth.move.verdict.request import MoveRequest
from berth.move.verdict.returning import why_it_cannot_return
from berth.plan.audit.findings import BLOCKS, DOWN, LOST, STRANDED
from berth.plan.audit.kubectl import BEHIND_A_PEER, LET_IT_FINISH, NO_CONTROLLER, Fate, why_down
from berth.plan.forecast import Forecast
from berth.workloads.deployment import never_overlaps
from berth.workloads.kinds import behavior_of, must_finish, unknown_controller
from berth.workloads.pods import is_last_ready, pods_in, workload_of
from berth.workloads.protections import protecting_annotations
from berth.workloads.quotas import amounts_in, charge, quantity_of, quotas_in
from berth.workloads.replacement import as_recreated, replacement_of

_NEAREST_AMONG = 20


@dataclass(frozen=True)
class Trouble:
    """What a drain would do to one pod."""

    pod: Pod
    fate: Fate
    """With kubectl."""
    unhindered: Fate
    """With kubectl, if no PodDisruptionBudget held it up."""
    request: MoveRequest | None
    verdict: Verdict | None
    """With Berth."""


class _RoomLeft(NamedTuple):
    """By the pods' UIDs, once all the evicted pods have been replaced."""

    for_itself: dict[str, bool]
    for_a_copy: dict[str, bool]


@dataclass(frozen=True)
class Fixer:
    forecast: Forecast
    """With the nodes cordoned."""
    evicted: Mapping[str, Pod]
    """The pods that the drain evicts, by UID."""
    is_roomy: bool
    """Whether each of them is known to have many nodes to choose from."""
    now: datetime
    config: Config

    def fix_for(self, trouble: Trouble) -> str:
        pod, obstacle = trouble.pod, trouble.verdict.obstacle if trouble.verdict else None
        if lost := next((each for each in (trouble.fate, trouble.unhindered) if each.outcome == LOST), None):
            steps = [_for_a_successor(pod, lost, self._world), *self._for_budgets(trouble)]
            return " ".join(dict.fromkeys(filter(None, steps)))
        downtime, needs_a_copy = self._for_downtime(trouble)
        steps = [
            *self._for_budgets(trouble),
            *self._for_refusals(trouble),
            *self._for_its_replacement(trouble, needs_a_copy=needs_a_copy),
            *(
                f"Raise ResourceQuota {name} by {excess}."
                for name, excess in beyond_quotas(pod, self._world, 1 + needs_a_copy).items()
            ),
            _readiness(pod, self._world),
            downtime,
        ]
        verdict = trouble.verdict or Verdict("")
        others = (verdict.successor, None if any(steps) else obstacle)
        return " ".join(dict.fromkeys(filter(None, (*steps, *(each.remedy for each in others if each)))))

    @property
    def _world(self) -> Snapshot:
        return self.forecast.world

    def _for_budgets(self, trouble: Trouble) -> Iterator[str]:
        pod, fate = trouble.pod, trouble.fate
        obstacle = fate.obstacle if fate.outcome == BLOCKS else None
        if obstacle is None or obstacle.reason != BUDGET:
            return
        budgets = self._world.budgets_of(pod)
        if obstacle.advice:
            yield obstacle.advice
        elif len(budgets) > 1:
            yield f"Keep only one of the PodDisruptionBudgets {' and '.join(each.name for each in budgets)}."
            yield from (f"If it is kept, change {it}" for each in budgets if (it := _loosened(each, pod, self._world)))
        elif pod.ready and budgets[0].status.disruptions_allowed:  # It waits for a sibling's stranded replacement.
            yield self._more_nodes(pod, 1)
        else:
            if loosened := _loosened(budgets[0], pod, self._world):
                yield f"Change {loosened}"
            if not pod.ready:
                yield f"Set unhealthyPodEvictionPolicy: AlwaysAllow in PodDisruptionBudget {budgets[0].name}."

    def _for_refusals(self, trouble: Trouble) -> Iterator[str]:
        pod, world = trouble.pod, self._world
        if trouble.request is None or not (trouble.verdict and trouble.verdict.refusal):
            return
        marks = protecting_annotations(pod, self.config.protections, self.now)
        for refusal in refusals_to_move(trouble.request, pod, world, self.now, self.config.protections):
            if refusal.advice:
                yield refusal.advice
            elif marks:
                yield f"If it may be moved, remove the annotation {' and '.join(marks)} from it and from its template."
            else:
                yield "Move it yourself, or change the protections in Berth's configuration."

    def _for_its_replacement(self, trouble: Trouble, *, needs_a_copy: bool) -> Iterator[str]:
        pod, world, verdict = trouble.pod, self._world, trouble.verdict
        fate = trouble.unhindered if trouble.fate.outcome == BLOCKS else trouble.fate
        obstacle = fate.obstacle if fate.outcome in (STRANDED, BLOCKS) or fate.preempts else None
        lacks_room = bool(verdict and verdict.room) or bool(obstacle and obstacle.reason in (NO_ROOM, BEHIND_A_PEER))
        if obstacle and obstacle.reason not in (NO_ROOM, BEHIND_A_PEER, QUOTA, BUDGET):
            yield _for_a_successor(pod, fate, world)
        if is_tied := tied_to_its_node(pod, world, may_return=False):
            yield UNTIE
        if why := claims_not_ready(replacement_of(as_recreated(pod, world)), world):
            yield f"No new pod can start while {why}, so mend that first."
        elif not self.is_roomy or lacks_room:
            left = self._room_left
            lacks_room = (lacks_room and not is_tied) or not left.for_itself.get(pod.uid, True)
            if count := lacks_room + (needs_a_copy and not left.for_a_copy.get(pod.uid, True)):
                yield self._more_nodes(pod, count)

    @cached_property
    def _room_left(self) -> _RoomLeft:
        """By room alone, since a pod that a quota or a tie holds up has not looked for any."""
        pods = list(self.evicted.values())
        first, second = self._room_left_after(pods), self._room_left_after(pods[::-1])
        return _RoomLeft(*({uid: a[uid] and b[uid] for uid in a} for a, b in zip(first, second, strict=True)))

    def _room_left_after(self, pods: Sequence[Pod]) -> _RoomLeft:
        world, own = self._world, {pod.node for pod in self.evicted.values()}

        def node_for(pod: Pod) -> str:
            search = Search(_untied(pod, world), world)
            return next((node.name for node in search.among(replace(self.forecast.lineup(pod), excluded=own))), "")

        with self.forecast.trial():
            for pod in self.evicted.values():
                self.forecast.remove(pod)
            for_itself = {}
            for pod in pods:
                for_itself[pod.uid] = bool(node := node_for(pod))
                self.forecast.carry_out(pod, node)
            return _RoomLeft(for_itself, {uid: bool(node_for(pod)) for uid, pod in self.evicted.items()})

    def _more_nodes(self, pod: Pod, count: int) -> str:
        """A node like the pod's own has room for all that the drain displaces, where freeing a little may not."""
        world, new = self._world, as_recreated(pod, self._world)
        needs, nodes = room_of(new, world), "a node" if count == 1 else f"{count} nodes"
        if new.spec.required_affinity:
            return f"Add {nodes} with {needs} free beside the pods that its affinity selects, or loosen that affinity."
        if why := why_it_cannot_return(pod, world):
            return f"Add {nodes} that can run its replacement, with {needs} free. One like {pod.node} cannot: {why}."
        return f"Add {nodes} like {pod.node}{self._nearest(pod, Room(needs.amounts) + slots(1))}."

    def _nearest(self, pod: Pod, needs: Room) -> str:
        search = Search(pod, self._world)
        allowed = (node for node in self.forecast.emptiest_first.for_pod(pod) if search.allows_any([node]))
        shortages = [(needs - free_on(node, self._world), node.name) for node in islice(allowed, _NEAREST_AMONG)]

        def share(short: Room) -> float:
            return sum(amount / needs[resource] for resource, amount in short.amounts.items())

        short, node = min(shortages, key=lambda each: share(each[0]), default=(Room(), ""))
        return f": node {node}, which comes closest, is short of {short}" if short else ""

    def _for_downtime(self, trouble: Trouble) -> tuple[str, bool]:
        """Also whether the fix is one more replica, which needs room and quota too."""
        pod, world, fate = trouble.pod, self._world, trouble.fate
        hidden = fate.outcome in (STRANDED, BLOCKS) and is_last_ready(pod, world, self.evicted)
        if not (hidden or fate.outcome == DOWN or (trouble.verdict and trouble.verdict.gap)):
            return "", False
        if fate.outcome == DOWN and fate.obstacle and fate.obstacle.advice:
            return fate.obstacle.advice, False
        down, workload = why_down(pod, world), workload_of(pod, world)
        if down.fix:
            return down.fix, False
        name = f"{workload.kind} {workload.name}"
        if behavior_of(workload).replicas(workload, world) > 1:  # `_readiness` gets the others Ready.
            elsewhere = any(each.uid not in self.evicted for each in pods_in(workload, world) if each.node)
            return "" if elsewhere else _one_at_a_time(pod, world, name), False
        shared = (each for each in storage_of(pod, world) if each.claim and not behavior_of(workload).reuses_names)
        if only := next((s for s in shared if s.claim and needs_its_own_node(s, s.claim.spec.access_modes, pod)), None):
            plan = "Plan for downtime, or run two replicas as a StatefulSet with a volume each"
            return f"{plan}: PersistentVolumeClaim {only.key} serves one node at a time.", False
        if never_overlaps(workload, world):  # Its author may have chosen Recreate to have one copy only.
            return f"If two copies may run at once, scale {name} to 2, on different nodes.", True
        return f"Give {name} a second replica, on another node.", True


def beyond_quotas(pod: Pod, snapshot: Snapshot, copies: int) -> dict[str, str]:
    """By ResourceQuota, what it lacks for this many new pods in the place of this one."""
    excesses = {}
    for quota in quotas_in(pod.namespace, snapshot):
        needed = charge(quota, [as_recreated(pod, snapshot)] * copies, snapshot)
        used = amounts_in(quota.status.used) - charge(quota, [pod], snapshot) + needed
        over = Counter({key: used[key] for key in needed}) - amounts_in(quota.status.hard)
        excesses[quota.name] = " and ".join(f"{key}={quantity_of(key, over)}" for key in sorted(over))
    return {name: excess for name, excess in excesses.items() if excess}


def _untied(pod: Pod, snapshot: Snapshot) -> Pod:
    new = replacement_of(as_recreated(pod, snapshot))
    if not tied_to_its_node(pod, snapshot, may_return=False):
        return new
    selector = {key: value for key, value in new.spec.node_selector.items() if key != keys.HOSTNAME}
    affinity = structs.replace(new.spec.affinity, node_affinity=NodeAffinity())
    return Pod(new.metadata, structs.replace(new.spec, node_selector=selector, affinity=affinity, volumes=()))


def _readiness(pod: Pod, snapshot: Snapshot) -> str:
    """Budgets, StatefulSets and Berth's limits all wait for a workload's unready pods."""
    workload = workload_of(pod, snapshot)
    return f"Get all the pods of {workload.kind} {workload.name} Ready." if _unready(pod, snapshot) else ""


def _unready(pod: Pod, snapshot: Snapshot) -> int:
    workload = workload_of(pod, snapshot)
    wanted = behavior_of(workload).replicas(workload, snapshot) if behavior_of(workload).has_scale else 0
    return max(wanted - sum(each.ready for each in pods_in(workload, snapshot)), 0)


def _loosened(budget: PodDisruptionBudget, pod: Pod, snapshot: Snapshot) -> str:
    """Empty if the budget allows a disruption once the workload's pods are all Ready."""
    status = budget.status
    if status.disruptions_allowed or status.current_healthy + _unready(pod, snapshot) > status.desired_healthy > 0:
        return ""
    workload = workload_of(pod, snapshot)
    if not behavior_of(workload).has_scale:
        return f"PodDisruptionBudget {budget.name} to minAvailable: {max(status.current_healthy - 1, 0)}."
    return f"PodDisruptionBudget {budget.name} to maxUnavailable: 1."


def _one_at_a_time(pod: Pod, snapshot: Snapshot, workload: str) -> str:
    """A second PodDisruptionBudget would make the API server refuse every eviction."""
    if not (budgets := snapshot.budgets_of(pod)):
        return f"Give {workload} a PodDisruptionBudget with maxUnavailable: 1."
    too_loose = [each for each in budgets if not each.status.desired_healthy]
    return " ".join(f"Change PodDisruptionBudget {each.name} to maxUnavailable: 1." for each in too_loose)


def _for_a_successor(pod: Pod, fate: Fate, snapshot: Snapshot) -> str:
    obstacle, owner = fate.obstacle or Obstacle("", ""), pod.controller
    if obstacle.reason == NO_CONTROLLER or owner is None:
        return "Run it under a Deployment or a Job, or delete it before the drain."
    if obstacle.reason != NO_REPLACEMENT:
        return obstacle.remedy
    if must_finish(pod, snapshot):
        return LET_IT_FINISH
    if fate.outcome == LOST and behavior_of(owner).runs_to_completion:
        return f"Let it finish first, or give Job {owner.name} a podFailurePolicy that ignores DisruptionTarget."
    if unknown_controller(pod, snapshot):
        return f"Let it finish first, or describe {owner.kind} under `workloads` in Berth's configuration."
    if fate.outcome == LOST:
        return f"Wait until {owner.kind} {owner.name} has finished scaling or being deleted."
    return f"Get the pods of StatefulSet {owner.name} that have lower ordinals Ready."
