"""Finding destinations that leave room for the needs: Pending pods and rollouts that have room now."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
from msgspec import structs

from berth.api.pod import Pod
from berth.api.resources import Room
from berth.api.selectors import LabelSelector
from berth.fit.assumptions import Assuming
from berth.fit.checks import FitChecker, add_pod, needs_more_than_room
from berth.fit.devices.claims import room_of
from berth.fit.topology import namespaces_of, selector_of, selects
from berth.plan.forecast import Move
from berth.plan.needs import Need
from berth.plan.packing.binpacking import Flags, Inequality, Ints, solve
from berth.plan.packing.planner import Planner, Rehousing
from berth.workloads.replacement import container_for

_FEW_PODS = 30
_FEW_WAITING = 8
_TRIES_FOR_FEW, _TRIES_FOR_MANY = 16, 3
_FOR_A_FIT = 3e-4


@dataclass(frozen=True, eq=False)
class _Wanted:
    need: Need
    shape: int
    size: Ints
    allowed: Flags
    particular: bool
    """Whether more than free room decides where the pod fits."""
    alone: bool = False
    """It fits only while no Pending pod has been placed, so room is kept for it only on that assumption."""

    @property
    def lasting(self) -> bool:
        return self.need.lasting and not self.alone

    @property
    def plain(self) -> bool:
        """Whether any node with enough free room will do, and other needs can share that room."""
        return not (self.lasting or self.particular or self.need.instead_of)


_Targets = Mapping[_Wanted, int]
"""For each need, the index of its node."""


class Keeping:
    """Pods are first packed without regard to the needs. Room is set aside only for a need that is then left out.

    The scheduler will place the needs' pods, so only requests count here, and those pods may use the --keep-free slack.
    """

    def __init__(self, planner: Planner, needs: Iterable[Need] = ()) -> None:
        self._planner, self._sizes, self._world = planner, planner.sizes, planner.forecast.world
        self._shape = partial(planner.shape, by_requests=True)
        self._free_after = partial(planner.free_after, by_requests=True)
        self._scale = 1 / np.maximum(self._sizes.allocatable.max(axis=0, initial=0), 1)
        self._selectors: dict[str, list[LabelSelector]] = defaultdict(list)
        """By namespace, the label selectors in the needs' affinity and spread rules."""
        self._kept: _Targets = {}
        self._tries = 0
        self._homeless: Sequence[Pod] = ()
        self._wanted = [self._want(need) for need in needs]
        for pod in (each.need.pod for each in self._wanted if each.particular):
            for rule in (*pod.spec.required_affinity, *pod.spec.required_anti_affinity):
                for namespace in namespaces_of(rule, pod, self._world):
                    self._selectors[namespace] += filter(None, [selector_of(rule, pod)])
            self._selectors[pod.namespace] += filter(None, (selector_of(each, pod) for each in pod.spec.hard_spreads))
        spent = planner.effort.spent
        self._wanted = self._with_room_now(self._wanted)
        planner.effort.spent = spent  # The set-up does not count against the search.
        self.costly: dict[str, None] = {}
        """The needs that have kept a set of nodes from being emptied, as an ordered set."""

    def rehouse(self, pods: Sequence[Pod], closed: Collection[str]) -> Rehousing:
        """Pods may be `homeless` for the sake of a need. Needs that get no room are returned as `crowded_out`."""
        found, self._kept = self._planner.rehouse(pods, closed), {}
        if found.homeless or not (unmet := self._unmet(found.moves, closed, {})):
            return found
        self._tries = _TRIES_FOR_FEW if len(pods) <= _FEW_PODS else _TRIES_FOR_MANY
        self._homeless = ()
        if sum(each.lasting and not each.particular for each in unmet) > _FEW_WAITING:
            better = self._packing_together(pods, closed)
        else:
            better = self._setting_aside(unmet, found, pods, closed, {})
        if better:
            return better
        self.costly |= dict.fromkeys(each.need.what for each in unmet)
        return Rehousing(homeless=self._homeless, crowded_out=[each.need.pod for each in unmet])

    def holds_after(self, moves: Sequence[Move], closed: Collection[str]) -> bool:
        """Whether the needs are still met if the pods of the last `rehouse` get these destinations instead."""
        return not self._unmet(moves, closed, self._kept)

    def left_beside_them(self, moves: Sequence[Move], closed: Collection[str]) -> Ints:
        """By node and resource, what is unrequested after the moves and one way of meeting the needs."""
        free = self._free_after(moves, closed)
        return free - self._room(self._assign(moves, closed, self._kept), self._margin(moves))

    def limits(self, pods_on: Mapping[str, Sequence[Pod]]) -> Iterator[Inequality]:
        """Limits that any set of emptied nodes must keep, if the needs are to be met."""
        sizes, wanted = self._sizes, [each for each in self._wanted if not each.need.instead_of]
        if not wanted:
            return
        indexes, free = [sizes.index_of[node] for node in pods_on], sizes.unrequested * sizes.takes_pods[:, None]
        moved = np.array([sizes.total(map(self._shape, pods)) for pods in pods_on.values()])
        needed = sum((each.size for each in wanted if each.lasting), np.zeros_like(wanted[0].size))
        needed += np.max([each.size * (not each.lasting and not each.alone) for each in wanted], axis=0)
        for column in np.flatnonzero(needed):
            weights = (free[indexes] + moved)[:, column].astype(float)
            yield Inequality(weights, float(free[:, column].sum() - needed[column]))
        to_stay: dict[bytes, int] = {}
        for each in wanted:
            roomy = self._fitting(each, sizes.unrequested)
            for among, count in ((roomy, 1), (each.allowed, self._nodes_for_all_of(each))):
                to_stay[among.tobytes()] = max(to_stay.get(among.tobytes(), 0), count)
        for flags, count in to_stay.items():
            if (among := np.frombuffer(flags, bool))[indexes].sum() > among.sum() - count:
                yield Inequality(among[indexes].astype(float), float(among.sum() - count))

    def largest(self) -> str:
        """The need that takes the most room; empty if there is none."""
        rival = max(self._wanted, key=lambda each: (self._nodes_for_all_of(each), self._bulk(each)), default=None)
        return rival.need.what if rival else ""

    def _nodes_for_all_of(self, wanted: _Wanted) -> int:
        """How many nodes the need takes, together with the similar pods that its anti-affinity keeps apart."""
        pod, world, most = wanted.need.pod, self._world, 1
        for term in pod.spec.required_anti_affinity if not wanted.need.instead_of else ():
            alike = (p for p in world.placed_in(pod.namespace) if p.active and term in p.spec.required_anti_affinity)
            apart = [p for p in alike if selects(term, pod, p, world) and self._has_the_same_choice(p, wanted)]
            most = max(most, len({world.domain(p.node, term.topology_key) for p in apart} - {None}) + 1)
        return most

    def _has_the_same_choice(self, pod: Pod, wanted: _Wanted) -> bool:
        index = self._sizes.index_of.get(pod.node)
        return index is not None and bool(wanted.allowed[index]) and self._shape(pod) == wanted.shape

    def _want(self, need: Need) -> _Wanted:
        shape = self._sizes.shape_of(need.pod)
        particular = needs_more_than_room(need.pod, self._world) or not self._sizes.counts_all_of(need.pod)
        return _Wanted(need, shape, self._sizes.total([shape]), self._sizes.open_to(need.pod), particular)

    def _with_room_now(self, wanted: list[_Wanted]) -> list[_Wanted]:
        self._wanted = self._distinct(wanted)
        met = self._assign((), (), {})
        self._wanted = self._distinct(replace(each, alone=True) for each in self._wanted if each not in met)
        alone = self._assign((), (), {})
        lesser = (each.need.otherwise for each in self._wanted if each not in alone)
        self._wanted = self._distinct(replace(self._want(need), alone=True) for need in lesser if need)
        return _without_the_implied(self._distinct((*met, *alone, *self._assign((), (), {}))))

    def _distinct(self, wanted: Iterable[_Wanted]) -> list[_Wanted]:
        """The hardest to place first, without duplicates and needs that no plan can hurt."""
        found: dict[object, _Wanted] = {}
        for each in (each for each in wanted if not self._keeps_its_own_room(each)):
            found.setdefault((each.shape, each.alone) if each.plain else each, each)
        return sorted(found.values(), key=lambda each: (int(each.allowed.sum()), -self._bulk(each)))

    def _keeps_its_own_room(self, wanted: _Wanted) -> bool:
        old = wanted.need.instead_of
        if old is None or wanted.particular or old.node not in self._sizes.index_of:
            return False
        return bool(wanted.allowed[self._sizes.index_of[old.node]]) and room_of(
            wanted.need.pod, self._world
        ) <= room_of(old, self._world)

    def _bulk(self, wanted: _Wanted) -> float:
        return float(wanted.size @ self._scale)

    def _unmet(self, moves: Sequence[Move], closed: Collection[str], kept: _Targets) -> list[_Wanted]:
        met = self._assign(moves, closed, kept) if self._wanted else {}
        return [each for each in self._wanted if each not in met]

    def _assign(self, moves: Sequence[Move], closed: Collection[str], kept: _Targets) -> _Targets:
        """A node for each need that has one after the moves."""
        free, found = self._free_after(moves, closed), {}
        unsteered, margin = self._planner.unsteered(moves), self._margin(moves)
        spoken_for = self._room({each: target for each, target in kept.items() if not each.lasting}, 0)
        with self._planner.after(self._that_matter(moves), closed if self._is_particular() else ()):
            for each in sorted(self._wanted, key=lambda each: (not each.alone, not each.lasting, each not in kept)):
                room = free - spoken_for if each.lasting and each not in kept else free
                # A replacement without a gate may go to any node, and take the room there.
                for left, count in ((room - margin, 1), (room, len(unsteered) + 1))[: 1 + bool(unsteered)]:
                    if len(targets := list(islice(self._targets(each, left, closed, kept.get(each)), count))) == count:
                        found[each] = targets[0]
                        break
                if each.lasting and each in found:
                    free[found[each]] -= each.size
                    if each.particular or self._selectors.get(each.need.pod.namespace):
                        add_pod(self._without_size(each, found[each]), self._world)
        return found

    def _targets(self, wanted: _Wanted, free: Ints, closed: Collection[str], first: int | None) -> Iterator[int]:
        """The tightest first."""
        sizes, old = self._sizes, wanted.need.instead_of
        self._planner.effort.spend(2e-5 + 2e-8 * len(free))
        if old and (home := (self._world.pods.get(old.key) or old).node) in sizes.index_of and home not in closed:
            free, first = free.copy(), sizes.index_of[home]
            free[first] = np.maximum(free[first], 0) + sizes.total([self._shape(old)])
        targets = np.flatnonzero(self._fitting(wanted, free))
        targets = targets[np.lexsort((free[targets] @ self._scale, targets != first))]
        return self._passing_its_rules(wanted, targets.tolist())

    def _passing_its_rules(self, wanted: _Wanted, targets: Sequence[int]) -> Iterator[int]:
        if not wanted.particular or not targets:
            return iter(targets)
        self._planner.effort.spend(_FOR_A_FIT)
        old = wanted.need.instead_of
        checker = FitChecker(wanted.need.pod, self._world, Assuming({old.uid} if old else frozenset()))
        nodes = self._world.nodes
        return (each for each in targets if not checker(nodes.get(self._name(each)) or self._sizes.nodes[each]))

    def _fitting(self, wanted: _Wanted, free: Ints) -> Flags:
        return np.asarray(wanted.allowed & ((free >= wanted.size) | (wanted.size == 0)).all(axis=1))

    def _is_particular(self) -> bool:
        return any(each.particular or each.need.instead_of for each in self._wanted)

    def _that_matter(self, moves: Sequence[Move]) -> list[Move]:
        """The moves that affect the needs by more than room. Applying all the moves of a large plan would take long."""
        replaced = {each.need.instead_of.uid for each in self._wanted if each.need.instead_of}

        def matters(pod: Pod) -> bool:
            selected = any(each.matches(pod.labels) for each in self._selectors.get(pod.namespace, ()))
            return selected or pod.uid in replaced or self._planner.is_particular(pod)

        return [move for move in moves if matters(move.pod)] if self._is_particular() else []

    def _packing_together(self, pods: Sequence[Pod], closed: Collection[str]) -> Rehousing | None:
        """For many Pending pods: they get their nodes in one packing with the pods that move."""
        waiting = [each for each in self._wanted if each.lasting and not each.particular]
        puzzle = self._sizes.puzzle([*map(self._planner.shape, pods), *(each.shape for each in waiting)], closed)
        if len((packing := solve(puzzle, self._planner.effort)).unplaced):
            return None
        assigned = dict(zip(waiting, packing.target_of[len(pods) :].tolist(), strict=True))
        return self._with_room_for(assigned, pods, closed)

    def _with_room_for(
        self,
        assigned: _Targets,
        pods: Sequence[Pod],
        closed: Collection[str],
        margin: Ints | int = 0,
        future_pods: Sequence[Pod] = (),
    ) -> Rehousing | None:
        found = self._planner.rehouse(pods, closed, self._room(assigned, margin), future_pods)
        self._homeless = self._homeless or found.homeless
        # No move's affinity may rely on a pod that does not exist yet.
        if found.homeless or (future_pods and not self._planner.can_make(found.moves, closed)):
            return None
        if unmet := self._unmet(found.moves, closed, assigned):
            return self._setting_aside(unmet, found, pods, closed, assigned)
        self._kept = assigned
        return found

    def _setting_aside(
        self, unmet: list[_Wanted], last: Rehousing, pods: Sequence[Pod], closed: Collection[str], kept: _Targets
    ) -> Rehousing | None:
        """Tries each node for the hardest of the needs, with the likeliest one for each of the others."""
        at_rest, left = self._free_after((), closed), self._free_after(last.moves, closed)
        margin = self._margin(last.moves)
        with self._planner.after(self._that_matter(last.moves), closed if self._is_particular() else ()):
            roomy = {each: np.flatnonzero(self._fitting(each, self._sizes.unrequested)).tolist() for each in unmet}
            welcome = {each: set(self._passing_its_rules(each, targets)) for each, targets in roomy.items()}

        def choices(wanted: _Wanted, assigned: _Targets) -> list[int]:
            """The need's possible nodes, first those from which the least would have to go elsewhere."""
            self._planner.effort.spend(2e-4 + 5e-6 * len(assigned))
            before = self._room(assigned, margin)
            beneath = self._room({each: target for each, target in assigned.items() if each.lasting}, 0) + margin
            if wanted.lasting:
                after = np.maximum(before, margin) + wanted.size
            else:
                after = np.maximum(before, beneath + wanted.size)
            fits = wanted.allowed & (after <= at_rest).all(axis=1)
            displaced = (np.maximum(after - left, 0) - np.maximum(before - left, 0)) @ self._scale
            targets = np.flatnonzero(fits)
            targets = targets[np.lexsort(((after - before)[targets] @ self._scale, displaced[targets]))].tolist()
            others = self._passing_its_rules(wanted, [target for target in targets if target not in welcome[wanted]])
            return [*(target for target in targets if target in welcome[wanted]), *islice(others, _TRIES_FOR_FEW)]

        for first in choices(unmet[0], kept) if kept.keys().isdisjoint(unmet) else ():
            assigned = {**kept, unmet[0]: first}
            for each in unmet[1:]:
                assigned |= dict(zip([each], choices(each, assigned), strict=False))
            if self._tries <= 0 or len(assigned) < len(kept) + len(unmet):
                break
            self._tries -= 1
            # Stand-ins keep away the pods that would bar a need. One that only counts for a skew would distort it.
            guards = (e for e in assigned if e.particular and (_repels(e) or assigned[e] not in welcome.get(e, ())))
            future_pods = [self._without_size(each, assigned[each]) for each in guards]
            if found := self._with_room_for(assigned, pods, closed, margin, future_pods):
                return found
        return None

    def _room(self, assigned: _Targets, margin: Ints | int) -> Ints:
        """By node, the room to set aside. Pending pods' room adds up, and rollouts share theirs."""
        lasting, shared = np.zeros_like(self._sizes.unrequested), np.zeros_like(self._sizes.unrequested)
        for each, target in assigned.items():
            if each.lasting:
                lasting[target] += each.size
            elif not each.need.instead_of or self._name(target) != each.need.instead_of.node:
                shared[target] = np.maximum(shared[target], each.size)
        room = lasting + shared
        return np.asarray(room + margin * room.any(axis=1, keepdims=True))

    def _margin(self, moves: Sequence[Move]) -> Ints:
        """By node, what the replacements without a gate would take if they came there instead."""
        margin = np.zeros_like(self._sizes.unrequested)
        for move in self._planner.unsteered(moves):
            shape = self._shape(move.pod)
            size = self._sizes.total([shape])
            possible = self._sizes.allowed_for(shape) & (self._sizes.unrequested >= size).all(axis=1)
            possible[self._sizes.index_of[move.destination]] = False
            margin[possible] += size
        return margin

    def _without_size(self, wanted: _Wanted, target: int) -> Pod:
        """A stand-in on the node, for other pods' rules and ports. It has no requests, since the arrays count those."""
        pod = wanted.need.pod
        containers = (container_for(Room({}, pod.room.ports), "room"),)
        spec = structs.replace(
            pod.spec, node_name=self._name(target), containers=containers, volumes=(), resource_claims=()
        )
        return Pod(structs.replace(pod.metadata, name=pod.uid), spec)

    def _name(self, target: int) -> str:
        return self._sizes.nodes[target].name


def _without_the_implied(wanted: Sequence[_Wanted]) -> list[_Wanted]:
    """Drops a need if a larger one with no more nodes to choose from implies it. The hardest must come first."""

    def implies(hard: _Wanted, easy: _Wanted) -> bool:
        larger = hard.alone <= easy.alone and (hard.size >= easy.size).all()
        return bool(larger and not (hard.allowed & ~easy.allowed).any())

    plain: list[_Wanted] = []
    for each in (each for each in wanted if each.plain):
        if not any(implies(other, each) for other in plain):
            plain.append(each)
    return [each for each in wanted if not each.plain or each in plain]


def _repels(wanted: _Wanted) -> bool:
    return bool(wanted.need.pod.spec.required_anti_affinity or wanted.need.pod.room.ports)
