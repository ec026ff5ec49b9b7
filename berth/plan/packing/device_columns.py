"""Whether a count for each DeviceClass says all about where a pod gets its devices."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from berth.api.core import Node
from berth.api.devices import DeviceClaim, DeviceClass, ExactRequest
from berth.api.pod import Pod
from berth.fit.devices.allocator import allocate
from berth.fit.devices.claims import claims_of, class_for
from berth.fit.devices.inventory import matching_on
from berth.fit.devices.usage import devices_of_class, doubts_about_devices
from berth.model.snapshot import Snapshot
from berth.plan.packing.binpacking import Flags


class DeviceFit(NamedTuple):
    possible: Flags
    """The nodes that would satisfy the pod's claims if they were empty."""
    countable: bool
    """Whether the pod takes whole devices of one node, so that a node needs at least that many."""
    exact: bool
    """Whether any free devices of the classes will do, on each possible node."""


class DeviceColumns:
    def __init__(self, nodes: Sequence[Node], snapshot: Snapshot) -> None:
        self._nodes, self._snapshot = nodes, snapshot
        self._known: dict[str, DeviceFit] = {}

    def question(self, pod: Pod) -> str:
        """Equal for pods that ask for the same devices."""
        return repr(([claim.devices for claim in claims_of(pod, self._snapshot)], self._served(pod)))

    def fit(self, pod: Pod) -> DeviceFit:
        if (question := self.question(pod)) not in self._known:
            self._known[question] = self._fit(pod)
        return self._known[question]

    def _served(self, pod: Pod) -> list[ExactRequest]:
        return [ExactRequest(name) for resource in pod.room.amounts if (name := class_for(resource, self._snapshot))]

    def _fit(self, pod: Pod) -> DeviceFit:
        claims, snapshot = claims_of(pod, self._snapshot), self._snapshot
        asked = [claim.devices for claim in claims]
        possible = np.array([not asked or allocate(asked, n, set(), snapshot) is not None for n in self._nodes], bool)
        countable = not doubts_about_devices(pod, snapshot)
        requests = [request.exactly for claim in asked for request in claim.requests if request.exactly]
        nodes = [node for node, allowed in zip(self._nodes, possible, strict=True) if allowed]
        exact = (
            countable
            and not any(source.resource_claim_name for source in pod.spec.resource_claims)
            and all(map(_is_by_number, asked))
            and all(self._takes_any(request, nodes) for request in (*requests, *self._served(pod)))
        )
        return DeviceFit(possible, countable, exact)

    def _takes_any(self, request: ExactRequest, nodes: Sequence[Node]) -> bool:
        name, snapshot = request.device_class_name, self._snapshot
        return name not in self._overlapping and (
            not (request.selectors or request.tolerations)
            or all(
                {each.id for each in matching_on(n, request, snapshot)} == devices_of_class(name, n, snapshot)
                for n in nodes
            )
        )

    @cached_property
    def _overlapping(self) -> set[str]:
        """The classes that have a device in common with another, so that a pod of one uses up both."""
        names, found = [each.name for each in self._snapshot[DeviceClass]], set[str]()
        for node in self._nodes if len(names) > 1 else ():
            devices = {name: devices_of_class(name, node, self._snapshot) for name in names}
            found.update(name for a, b in combinations(names, 2) if devices[a] & devices[b] for name in (a, b))
        return found


def _is_by_number(claim: DeviceClaim) -> bool:
    exact = (request.exactly for request in claim.requests)
    return not claim.constraints and all(each and not (each.wants_all or each.admin_access) for each in exact)
