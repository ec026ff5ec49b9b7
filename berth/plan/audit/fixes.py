"""What to change so that a pod gets through a drain.

One obstacle hides the next, as a PodDisruptionBudget hides that there is no room. So each kind is looked for by itself.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from berth.api import keys
from berth.api.config import Config
from berth.api.meta import Reference
from berth.api.pod import Pod
from berth.api.podspec import NodeAffinity
from berth.api.resources import Room, slots
from berth.api.workloads import PodDisruptionBudget, workload_kind
from berth.fit.checks import claims_not_ready, free_on
from berth.fit.devices.claims import room_of
from berth.fit.topology import selects
from berth.fit.volumes import needs_its_own_node, storage_of
from berth.model.snapshot import Snapshot
from berth.move.verdict.destination import Search
from berth.move.verdict.eligibility import how_to_untie, refusals_to_move, tied_to_its_node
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
            *_readiness(pod, self._world),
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
            yield from (f"If it is kept, change {it}" for each in budgets if (it := _loosened(each, self._world)))
        elif pod.ready and budgets[0].status.disruptions_allowed:  # It waits for a sibling's stranded replacement.
            yield "" if tied_to_its_node(pod, self._world, may_return=False) else self._more_nodes(pod, 1)
        else:
            if loosened := _loosened(budgets[0], self._world):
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
        if is_tied := bool(tied_to_its_node(pod, world, may_return=False)):
            yield how_to_untie(pod, world)
        if lacks_room and not is_tied and _counts_its_cordoned_node(as_recreated(pod, world)):
            is_tied = True
            yield "Set nodeTaintsPolicy: Honor in its topology spread, which counts the cordoned node as empty."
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
            beside = f"Run the pods that its affinity selects on another node too, where {needs} is free"
            return f"{beside}, or make that affinity a preference."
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
        if together := _why_replicas_keep_together(pod, world):
            return together, False
        if behavior_of(workload).replicas(workload, world) > 1:  # `_readiness` gets the others Ready.
            elsewhere = any(each.uid not in self.evicted for each in pods_in(workload, world) if each.node)
            return "" if elsewhere else _one_at_a_time(pod, world, name), False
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


def _why_replicas_keep_together(pod: Pod, snapshot: Snapshot) -> str:
    """The fix where neither a second replica nor a PodDisruptionBudget would help; empty elsewhere."""
    for storage in () if behavior_of(pod.controller).reuses_names else storage_of(pod, snapshot):
        # A claim with a controller is an ephemeral volume's, and each replica gets its own.
        if (
            storage.claim
            and not storage.claim.controller
            and needs_its_own_node(storage, storage.claim.spec.access_modes, pod)
        ):
            plan = "Plan for downtime, or run two replicas as a StatefulSet with a volume each"
            return f"{plan}: PersistentVolumeClaim {storage.key} serves one node at a time."
    terms = (term for term in pod.spec.required_affinity if term.topology_key == keys.HOSTNAME)
    if any(selects(term, pod, pod, snapshot) for term in terms):
        return "Make the affinity between its replicas a preference, and run one of them on another node."
    return ""


def _counts_its_cordoned_node(pod: Pod) -> bool:
    """No new node helps then, since the emptied node stays the least filled domain."""
    return any(
        each.topology_key == keys.HOSTNAME and each.node_taints_policy != "Honor" for each in pod.spec.hard_spreads
    )


def _untied(pod: Pod, snapshot: Snapshot) -> Pod:
    """The replacement, once the other fixes have been made."""
    new = replacement_of(as_recreated(pod, snapshot))
    spreads = (structs.replace(each, node_taints_policy="Honor") for each in new.spec.topology_spread_constraints)
    spec = (
        structs.replace(new.spec, topology_spread_constraints=tuple(spreads))
        if _counts_its_cordoned_node(new)
        else new.spec
    )
    if tied_to_its_node(pod, snapshot, may_return=False):
        selector = {key: value for key, value in spec.node_selector.items() if key != keys.HOSTNAME}
        affinity = structs.replace(spec.affinity, node_affinity=NodeAffinity())
        spec = structs.replace(spec, node_selector=selector, affinity=affinity, volumes=())
    return Pod(new.metadata, spec)


def _readiness(pod: Pod, snapshot: Snapshot) -> Iterator[str]:
    """Budgets, StatefulSets and Berth's limits all wait for unready pods."""
    covered = (each for budget in snapshot.budgets_of(pod) for each in _workloads_under(budget, snapshot))
    for workload in dict.fromkeys((workload_of(pod, snapshot), *covered)):
        if _unready(workload, snapshot):
            yield f"Get all the pods of {workload.kind} {workload.name} Ready."


def _workloads_under(budget: PodDisruptionBudget, snapshot: Snapshot) -> list[Reference]:
    def workloads() -> list[Reference]:
        pods = (*snapshot.placed_in(budget.namespace), *snapshot.unplaced_in(budget.namespace))
        selected = (pod for pod in pods if pod.active and budget.selects(pod))
        return list(dict.fromkeys(workload_of(pod, snapshot) for pod in selected))

    return snapshot.pods.memo("namespace", budget.namespace).once(("under", budget.key), workloads)


def _is_scalable(workload: Reference) -> bool:
    """The disruption controller can work out `maxUnavailable` only for these."""
    return workload_kind(workload) is not None and behavior_of(workload).has_scale


def _unready(workload: Reference, snapshot: Snapshot) -> int:
    wanted = behavior_of(workload).replicas(workload, snapshot) if _is_scalable(workload) else 0
    return max(wanted - sum(each.ready for each in pods_in(workload, snapshot)), 0)


def _loosened(budget: PodDisruptionBudget, snapshot: Snapshot) -> str:
    """Empty if the budget allows a disruption once its workloads' pods are all Ready."""
    status, unready = budget.status, sum(_unready(each, snapshot) for each in _workloads_under(budget, snapshot))
    if status.disruptions_allowed or status.current_healthy + unready > status.desired_healthy > 0:
        return ""
    return _allowing_one(budget, snapshot)


def _allowing_one(budget: PodDisruptionBudget, snapshot: Snapshot) -> str:
    rule = _rule_for_one(_workloads_under(budget, snapshot), budget.status.current_healthy)
    return f"PodDisruptionBudget {budget.name} to {rule}."


def _rule_for_one(workloads: Iterable[Reference], ready: int) -> str:
    return "maxUnavailable: 1" if all(map(_is_scalable, workloads)) else f"minAvailable: {max(ready - 1, 0)}"


def _one_at_a_time(pod: Pod, snapshot: Snapshot, name: str) -> str:
    """A second PodDisruptionBudget would make the API server refuse every eviction."""
    workload = workload_of(pod, snapshot)
    ready = sum(each.ready for each in pods_in(workload, snapshot))
    if not (budgets := snapshot.budgets_of(pod)):
        return f"Give {name} a PodDisruptionBudget with {_rule_for_one([workload], ready)}."
    too_loose = (
        each for each in budgets if not each.status.desired_healthy or each.status.disruptions_allowed >= ready > 1
    )
    return " ".join(f"Change {_allowing_one(each, snapshot)}" for each in too_loose)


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
