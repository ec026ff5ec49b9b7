"""A request to move a pod, the job that stores it, and the Reservation that the job makes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import msgspec
from msgspec.structs import replace

from berth.api import annotations, keys
from berth.api.job import A_RESTART, AUTO, EVICT_DIRECTLY, ITS_PARENT, SURGE, PodMigrationJob, ReservationTemplate
from berth.api.meta import Json, Reference, to_json
from berth.api.pod import Pod
from berth.api.podspec import Affinity, NodeAffinity, PodTemplate, WeightedNodeTerm
from berth.api.profiles import MAY_RECREATE_THE_CONTROLLER
from berth.api.reservation import Owner, Reservation
from berth.api.resources import Room
from berth.api.selectors import NodeSelector, intersect
from berth.fit.topology import own_node_rules
from berth.model.snapshot import Snapshot
from berth.reserve.holds import digest
from berth.reserve.standin import confined
from berth.workloads.kinds import reuses_names
from berth.workloads.pods import left_without_a_pod, profile_of, rest_of_its_group
from berth.workloads.replacement import container_for, replacement_of, resized

_LONGEST_NAME = 200
_NO_JOB = PodMigrationJob()


@dataclass(frozen=True)
class MoveRequest:
    """What is asked of a pod's move. A job is a request that has been stored."""

    origin: str = ""
    mode: str = AUTO
    to: NodeSelector | None = None
    preferred_node: str = ""
    """A node to prefer."""
    for_auto: bool = False
    """Whether Berth itself has named the mode, where Auto was asked for."""
    waived: Sequence[str] = ()
    may_return: bool = False
    no_gap: bool = False
    checks_replacement: bool = False
    returns: bool = False
    """Whether the replacement is to wait for the pod's own node, which a rolling drain will hand back."""
    moves_with: tuple[Reference, ...] = ()
    """The other pods that keep together with it, and get their room on the same node."""
    awaits: str = ""
    room: Room | None = None
    """Room to ask for, if more than the replacement needs."""
    ttl: str = ""
    grace_seconds: int | None = None
    annotations: Mapping[str, str] = field(default_factory=dict)
    """Further annotations for the job. Empty values are dropped."""
    job: PodMigrationJob = _NO_JOB

    @classmethod
    def of(cls, job: PodMigrationJob) -> Self:
        return cls(
            job.labels.get(keys.ORIGIN, ""),
            job.spec.mode,
            waived=job.annotations.get(keys.WAIVE, "").replace(",", " ").split(),
            for_auto=keys.FOR_AUTO in job.annotations,
            may_return=job.may_return,
            no_gap=keys.NO_GAP in job.annotations,
            checks_replacement=job.checks_replacement,
            returns=job.returns,
            moves_with=annotations.read(job.annotations.get(keys.MOVES_WITH), tuple[Reference, ...]) or (),
            awaits=job.awaits,
            job=job,
        )

    @property
    def evicts_unchecked(self) -> bool:
        return self.mode == EVICT_DIRECTLY and not self.checks_replacement

    @property
    def leaves_the_mode_open(self) -> bool:
        """Whether a MovePolicy's mode counts. One that a person has named wins over it."""
        return self.mode == AUTO or self.for_auto or self.origin == keys.FROM_REBALANCE

    @property
    def minds_its_group(self) -> bool:
        """Whether the rest of the pod's group is to have room before the pod goes."""
        return self.mode != EVICT_DIRECTLY or (self.returns and self.checks_replacement)

    @property
    def is_a_companion(self) -> bool:
        return self.awaits in (ITS_PARENT, A_RESTART)

    def companions_of(self, pod: Pod, snapshot: Snapshot) -> list[Pod]:
        """The members of its group that need room held. Those that return to the node with it need none."""
        members = rest_of_its_group(pod, snapshot) if self.minds_its_group else []
        return [member for member in members if not (self.returns and member.node == pod.node)]

    def left_without_a_pod(self, pod: Pod, mode: str, snapshot: Snapshot) -> Reference | None:
        """The workload or Service that has a gap, with the pods that keep together all going at once."""
        gone = () if mode == SURGE else {each.uid for each in self.moves_with}
        return left_without_a_pod(pod, snapshot, gone, surge=mode == SURGE)

    @cached_property
    def template(self) -> ReservationTemplate | None:
        if self.to is None and not self.preferred_node and self.room is None:
            return self.job.spec.reservation_options.template
        terms = NodeSelector.named("In", self.preferred_node).node_selector_terms if self.preferred_node else ()
        affinity = Affinity(NodeAffinity(self.to, tuple(WeightedNodeTerm(100, term) for term in terms)))
        sized = {"containers": [to_json(container_for(self.room, "room"))]} if self.room else {}
        return ReservationTemplate(spec={"template": {"spec": {"affinity": to_json(affinity), **sized}}})

    def manifest(self, pod: Pod, name: str = "") -> Json:
        """The job that stores this request. Without a name, the API server generates one."""
        flags = {keys.MAY_RETURN: self.may_return, keys.NO_GAP: self.no_gap, keys.FOR_AUTO: self.for_auto}
        flags |= {keys.CHECK_REPLACEMENT: self.checks_replacement, keys.RETURNS: self.returns}
        notes = {keys.EVICT_TRIGGER: self.origin.capitalize(), keys.WAIVE: ",".join(self.waived)}
        notes |= {
            keys.MOVES_WITH: annotations.write(self.moves_with) if self.moves_with else "",
            keys.AWAITS: self.awaits,
        }
        notes |= {key: "true" for key, on in flags.items() if on} | dict(self.annotations)
        metadata = {
            **({"name": name} if name else {"generateName": _prefix(self.origin, pod)}),
            "labels": {keys.CREATED_BY: keys.CREATOR, keys.ORIGIN: self.origin},
            "annotations": {key: text for key, text in notes.items() if text},
        }
        grace = None if self.grace_seconds is None else {"gracePeriodSeconds": self.grace_seconds}
        spec: Json = {"podRef": pod.reference, "mode": self.mode, "ttl": self.ttl, "deleteOptions": grace}
        spec["reservationOptions"] = self.template and {"template": {"spec": self.template.spec}}
        return {"metadata": metadata, "spec": to_json({key: value for key, value in spec.items() if value})}


def job_name(origin: str, pod: Pod, seed: str) -> str:
    """The same for the same seed, so that a write whose reply was lost makes no second job."""
    return _prefix(origin, pod) + digest(seed.encode())[:8]


def _prefix(origin: str, pod: Pod) -> str:
    return f"{origin}-{pod.name[:_LONGEST_NAME].rstrip('.-')}-"


def reservation_for(
    job: PodMigrationJob, pod: Pod, name: str, given: ReservationTemplate | None, snapshot: Snapshot
) -> Json:
    template = template_for(pod, given, job.may_return)
    given = given or ReservationTemplate()
    spec = {
        "owners": [to_json(_owner(snapshot.pod(pod.reference) or pod, snapshot))],
        "ttl": "0s",
    } | given.spec  # The job's TTL applies instead.
    labels = {keys.ORDER: str(int(job.created.timestamp() * 1000))} | given.metadata.labels
    metadata: Json = {
        "name": name,
        "labels": labels | {keys.CREATED_BY: keys.CREATOR, keys.JOB_UID: job.uid},
        "annotations": given.metadata.annotations | {keys.HOLD_DIGEST: _digest(template)},
    }
    if (planned := job.annotations.get(keys.PLANNED_NODE)) and not job.move.yields:
        metadata["annotations"][keys.PLANNED_NODE] = planned
    return {"metadata": metadata, "spec": spec | {"template": to_json(template), "allocateOnce": True}}


def digest_for(job: PodMigrationJob, pod: Pod) -> str:
    """The digest of the Reservation that the job would make now."""
    return _digest(template_for(pod, job.spec.reservation_options.template, job.may_return))


def _digest(template: PodTemplate) -> str:
    return digest(msgspec.json.encode(template.spec, order="sorted"))


def template_for(pod: Pod, options: ReservationTemplate | None, may_return: bool) -> PodTemplate:
    """A given template can ask for more room or fewer nodes, but never for less than the replacement needs."""
    given = msgspec.convert(options.spec.get("template", {}) if options else {}, PodTemplate)
    asked, needed = Pod(spec=given.spec), replacement_of(pod)
    ours, theirs = needed.spec.affinity, given.spec.affinity

    def both(part: str) -> object:
        a, b = getattr(ours, part), getattr(theirs, part)
        required = a.required if part == "node_affinity" else a.required + b.required
        return replace(a, required=required, preferred=a.preferred + b.preferred)

    spec = replace(
        resized(needed.spec, needed.room | asked.room),
        affinity=replace(ours, **{part: both(part) for part in ours.__struct_fields__}),
        topology_spread_constraints=needed.spec.topology_spread_constraints + given.spec.topology_spread_constraints,
        priority_class_name=given.spec.priority_class_name or needed.spec.priority_class_name,
    )
    named = NodeSelector.named("In", given.spec.node_name) if given.spec.node_name else None
    elsewhere = NodeSelector.named("NotIn", pod.node) if pod.node and not may_return else None
    metadata = replace(needed.metadata, labels=given.metadata.labels | needed.labels)
    return PodTemplate(metadata, confined(spec, intersect((own_node_rules(asked), named, elsewhere))))


def _owner(pod: Pod, snapshot: Snapshot) -> Owner:
    if not pod.node or pod.controller is None:
        return Owner(object=pod.reference)
    same_name = Reference(namespace=pod.namespace, name=pod.name) if reuses_names(pod, snapshot) else None
    uid = "" if profile_of(pod, snapshot).behavior in MAY_RECREATE_THE_CONTROLLER else pod.controller.uid
    return Owner(object=same_name, controller=replace(pod.controller, namespace=pod.namespace, uid=uid))


def reservation_of(job: PodMigrationJob, snapshot: Snapshot) -> Reservation | None:
    reservation, given = snapshot.reservations.get(job.reservation_name), job.spec.reservation_options.reservation_ref
    replaced = reservation and given and given.uid not in ("", reservation.uid) and not makes_its_own_reservation(job)
    return None if replaced or (reservation and reservation.terminating) else reservation


def makes_its_own_reservation(job: PodMigrationJob) -> bool:
    """Whether the job makes its Reservation. Berth also sets `reservationRef`, but only to the generated name."""
    options = job.spec.reservation_options
    generated = (options.template.metadata.name if options.template else "") or job.uid
    return job.reservation_name == generated
