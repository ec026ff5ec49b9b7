"""Nodes and pods as rows of numbers."""

import operator
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

import numpy as np

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.resources import Room
from berth.api.selectors import NodeSelector, untolerated
from berth.fit.assumptions import EVERY_PRIORITY, Assuming
from berth.fit.checks import allocatable_of, fixed_restrictions, footprint, needed_by, taken, with_devices
from berth.fit.devices.claims import class_for, has_devices, room_of
from berth.fit.devices.usage import devices_freed_by
from berth.model.snapshot import Snapshot
from berth.move.verdict.destination import why_node_is_dead
from berth.plan.measured import MeasuredUse
from berth.plan.packing.binpacking import Flags, Ints, Puzzle, how_many
from berth.plan.packing.device_columns import DeviceColumns, DeviceFit

_LARGEST = 2**48  # So that no sum overflows.
_WITH_SLACK = ("cpu", "memory")
_NOTHING = Room()


class Sizes:
    def __init__(
        self, nodes: Collection[Node], snapshot: Snapshot, keep_free: float = 0, use: MeasuredUse | None = None
    ) -> None:
        """Neither the `keep_free` share of a node, nor what pods use beyond their requests, counts as free."""
        self._snapshot = snapshot
        self.use = use = use or MeasuredUse()
        self.nodes = sorted(nodes, key=lambda node: node.name)
        self.index_of = {node.name: index for index, node in enumerate(self.nodes)}
        whole = [allocatable_of(node, snapshot) for node in self.nodes]
        self.resources = sorted({"pods", *(resource for room in whole for resource in room.amounts)})
        self._devices = DeviceColumns(self.nodes, snapshot) if has_devices(snapshot) else None
        self.takes_pods: Flags = np.array(
            [not (node.spec.unschedulable or why_node_is_dead(node.name, snapshot)) for node in self.nodes], bool
        )
        """No plan sends a pod to a cordoned or dead node, whatever the pod tolerates."""
        everyone = Assuming(min_nominee_priority=EVERY_PRIORITY)
        self.allocatable = self._table(whole)
        requested = self._table([with_devices(taken(node, snapshot, everyone), node, snapshot) for node in self.nodes])
        self.unrequested: Ints = np.maximum(self.allocatable - requested, 0)
        """What is free in the scheduler's eyes."""
        self.used = requested + self._table([use.of_all(snapshot.pods_on(node.name)) for node in self.nodes])
        slack = np.ceil(self.allocatable * [keep_free * (each in _WITH_SLACK) for each in self.resources])
        self.free: Ints = np.maximum(self.allocatable - self.used - slack.astype(np.int64), 0)
        self._kinds: dict[Hashable, int] = {}
        self._allowed: list[Flags] = []
        self._rows: list[tuple[int, ...]] = []
        """For each shape, its kind and then its amounts."""
        self._shapes: dict[tuple[int, ...], int] = {}

    def of(self, room: Room) -> list[int]:
        return [min(room[resource], _LARGEST) for resource in self.resources]

    def needed_by(self, pod: Pod) -> list[int]:
        """What the pod takes of a node, at least."""
        devices = self._device_fit(pod)
        if devices and not devices.countable:
            served = Room({name: n for name, n in pod.room.amounts.items() if class_for(name, self._snapshot)})
            return self.of(footprint([pod]) - served)
        return self.of(needed_by([pod], self._snapshot) if devices else footprint([pod]))

    def freed_by(self, pod: Pod) -> list[int]:
        """What its node gets back when the pod leaves, which may be more devices than it had to have."""
        if not (self._devices and pod.may_get_devices):
            return self.of(footprint([pod]))
        node = self.nodes[self.index_of[pod.node]]
        return self.of(Room.of({**footprint([pod]).amounts, **devices_freed_by(pod, node, self._snapshot)}))

    def counts_all_of(self, pod: Pod) -> bool:
        """Whether the columns say all about the pod's requests and devices."""
        devices = self._device_fit(pod)
        return set(room_of(pod, self._snapshot).amounts).issubset(self.resources) and (devices is None or devices.exact)

    def _device_fit(self, pod: Pod) -> DeviceFit | None:
        return self._devices.fit(pod) if self._devices and pod.may_get_devices else None

    def set_aside(self, rooms: Mapping[str, Sequence[Room]]) -> None:
        """On each node, keeps enough free for any one of its `rooms` that fits there now."""
        for name, index in ((name, self.index_of[name]) for name in rooms if name in self.index_of):
            sizes = self._table(rooms[name])
            largest = sizes[(sizes <= self.unrequested[index]).all(axis=1)].max(axis=0, initial=0)
            self.free[index] = np.minimum(self.free[index], self.unrequested[index] - largest)

    def shape_of(self, pod: Pod, unrequested: Room = _NOTHING, only: NodeSelector | None = None) -> int:
        """Pods of one shape have the same size and kind. A kind is a set of nodes that taints and fixed rules allow."""
        size = map(operator.add, self.needed_by(pod), self.of(unrequested)) if unrequested else self.needed_by(pod)
        if (row := (self._kind_of(pod, only), *size)) not in self._shapes:
            self._shapes[row] = len(self._rows)
            self._rows.append(row)
        return self._shapes[row]

    def open_to(self, pod: Pod) -> Flags:
        return self._allowed[self._kind_of(pod)]

    def allowed_for(self, shape: int) -> Flags:
        return self._allowed[self._rows[shape][0]]

    def total(self, shapes: Iterable[int]) -> Ints:
        rows = np.array([self._rows[shape] for shape in shapes], np.int64).reshape(-1, len(self.resources) + 1)
        return np.asarray(rows[:, 1:].sum(axis=0))

    def targets_for(self, shape: int) -> Ints:
        kind, *size = self._rows[shape]
        return np.flatnonzero(self._allowed[kind] & (self.free >= size).all(axis=1))

    def places_for_any_of(self, shapes: Collection[int], but: str) -> int:
        """So many pods of these shapes fit in any order: each takes one place that would do for all of them."""
        size = np.max([self._rows[shape][1:] for shape in shapes], axis=0)
        allowed = np.logical_and.reduce([self._allowed[kind] for kind in {self._rows[shape][0] for shape in shapes}])
        allowed[self.index_of[but]] = False
        return int(how_many(self.free[allowed], size).sum())

    def puzzle(self, shapes: Sequence[int], closed: Collection[str] = (), kept: Ints | int = 0) -> Puzzle:
        """The packing problem for pods of these shapes. `kept` is room that is to stay unrequested."""
        present, items = np.unique(np.array(shapes, np.int64), return_inverse=True)
        rows = np.array([self._rows[shape] for shape in present], np.int64).reshape(-1, len(self.resources) + 1)
        kinds, kind_of = np.unique(rows[:, 0], return_inverse=True)
        is_open = np.ones(len(self.nodes), bool)
        is_open[[self.index_of[name] for name in closed if name in self.index_of]] = False
        allowed = np.array([self._allowed[kind] for kind in kinds], bool).reshape(len(kinds), len(self.nodes)) & is_open
        free = np.clip(self.unrequested - kept, 0, self.free) * allowed.any(axis=0)[:, None]
        return Puzzle(items, rows[:, 1:], kind_of, allowed, free)

    def _table(self, rooms: Sequence[Room]) -> Ints:
        return np.array([self.of(room) for room in rooms], np.int64).reshape(len(rooms), len(self.resources))

    def _kind_of(self, pod: Pod, only: NodeSelector | None = None) -> int:
        rules, tolerations = [rule.nodes for rule in fixed_restrictions(pod, self._snapshot)], pod.spec.tolerations
        rules += [only] if only else []
        devices = self._device_fit(pod)
        possible = devices.possible if devices and not devices.possible.all() else None
        if (key := (tolerations, None if possible is None else possible.tobytes(), *rules)) not in self._kinds:
            self._kinds[key] = len(self._allowed)
            allows = (
                not untolerated(node.taints, tolerations) and all(r.matches(node.name, node.labels) for r in rules)
                for node in self.nodes
            )
            self._allowed.append(
                np.fromiter(allows, bool, len(self.nodes)) & self.takes_pods & (True if possible is None else possible)
            )
        return self._kinds[key]
