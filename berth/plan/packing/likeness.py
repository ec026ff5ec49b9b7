"""Which pods are interchangeable, so that a planner need judge and measure only one of them."""

from collections.abc import Hashable

from msgspec.structs import replace

from berth.api import keys
from berth.api.core import EndpointSlice
from berth.api.pod import Pod
from berth.fit.volumes import inline_disks
from berth.model.snapshot import Snapshot
from berth.reserve.standin import gets_no_gate
from berth.workloads.kinds import behavior_of
from berth.workloads.pods import services_of


class Likeness:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._by_uid: dict[str, str] = {}
        self._by_traits: dict[Hashable, Pod] = {}

    def first_like(self, pod: Pod) -> str:
        """The UID of the first pod seen that differs from it in nothing that matters."""
        if (uid := self._by_uid.get(pod.uid)) is None:
            first = pod if self._is_unique(pod) else self._by_traits.setdefault(_traits(pod), pod)
            # Admission may have treated the pods of one template differently.
            same = first is pod or replace(first.spec, node_name=pod.node) == pod.spec
            uid = self._by_uid[pod.uid] = (first if same else pod).uid
        return uid

    def _is_unique(self, pod: Pod) -> bool:
        world = self._snapshot
        if not behavior_of(pod.controller).replaces_at_once or pod.volume_claims or inline_disks(pod):
            return True
        # A Service without a selector lists its pods by name.
        if world.known_under(EndpointSlice, "pod", pod.key) and any(
            not s.spec.selector for s in services_of(pod, world)
        ):
            return True
        if gets_no_gate(pod.namespace, world):  # Whether its replacement would return depends on its node.
            return True
        return bool(world.preview_of(pod) or world.open_job_for(pod) or world.move_policies_of(pod))


def _traits(pod: Pod) -> Hashable:
    owner, status, metadata = pod.controller, pod.status, pod.metadata
    started = keys.DO_NOT_DISRUPT in metadata.annotations and status.start_time  # That may last for a time.
    state = (
        pod.ready,
        pod.terminating,
        status.phase,
        started,
        pod.room.key,
        status.extended_resource_claim_status is None,
    )
    return owner and owner.uid, state, *metadata.labels.items(), None, *metadata.annotations.items()
