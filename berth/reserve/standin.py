"""The stand-in: a pod that does not exist yet, made from a template to ask where the real one could run."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import takewhile

from msgspec.structs import replace

from berth.api import keys
from berth.api.core import PriorityClass, RuntimeClass
from berth.api.meta import oldest_first
from berth.api.pod import Pod
from berth.api.podspec import PodSpec
from berth.api.profiles import GROUP
from berth.api.reservation import AVAILABLE, Purpose, Reservation
from berth.api.selectors import NodeSelector, intersect
from berth.fit.assumptions import Assuming
from berth.fit.checks import fit_waits
from berth.fit.topology import namespaces_of
from berth.model import wakeups
from berth.model.lookups import StaleLease
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait
from berth.reserve.ledger import Ledger
from berth.workloads.kinds import reuses_names
from berth.workloads.overlap import as_released
from berth.workloads.replacement import as_recreated

_FOR_DRIVERS = timedelta(minutes=5)


@dataclass(frozen=True)
class StandIn:
    pod: Pod
    assuming: Assuming

    def waits(self, snapshot: Snapshot) -> Iterator[Wait]:
        """The changes that can alter where the pod may run, apart from changes to a single node."""
        yield wakeups.on(StaleLease)
        yield from fit_waits(self.pod, snapshot)
        if self.pod.spec.runtime_class_name:
            yield wakeups.on(RuntimeClass, self.pod.spec.runtime_class_name)

    def affinity_locks(self, snapshot: Snapshot) -> list[str]:
        """Stand-ins that count for each other's affinity or spread must be placed in turn, even on different nodes."""
        seen = _looks_into(self.pod, snapshot)
        return [f"stand-ins/{namespace}" for namespace in (*seen, self.pod.namespace)] if seen else []


def stand_in_for(ledger: Ledger, snapshot: Snapshot) -> StandIn:
    reservation = ledger.reservation
    spec = admitted(reservation.template_pod.spec, snapshot)
    # Admission gave these pods the tolerations that it will give an owner, such as those for extended resources.
    given = (t for pod in (*ledger.holds, *ledger.owners) for t in pod.spec.tolerations if t.key != keys.HANDOVER_TAINT)
    tolerations = tuple(dict.fromkeys((*spec.tolerations, *given)))
    pod = Pod(reservation.template_pod.metadata, replace(spec, tolerations=tolerations))

    gone = {hold.uid for hold in ledger.holds}
    purpose = snapshot.purpose_of(reservation)
    evicts_first = purpose is not None and not purpose.surges
    if purpose and evicts_first:
        gone |= {purpose.pod.uid, *(each.uid for each in purpose.companions if purpose.behavior != GROUP)}
    gone |= {victim.uid for victim in snapshot.victims_for(reservation)}
    moved = snapshot.pod(purpose.pod) if purpose else snapshot.victim_awaiting(reservation)
    if moved and not purpose:
        gone.add(moved.uid)
    stopping = still_stopping(moved, snapshot) if evicts_first and moved else []
    assuming = Assuming(
        gone=gone,
        future_pods=_future_owners(pod, reservation, snapshot) + stopping,
        min_nominee_priority=keys.SYSTEM_CRITICAL_PRIORITY,
        # A job narrows its template's node affinity, but the replacement's spread will count every node.
        spread_like=as_recreated(moved, snapshot) if moved else None,
        overlapping=as_released(moved, snapshot) if moved and purpose and purpose.surges else None,
        maybe_gone=_making_way(purpose, snapshot) if purpose and pod.spec.hard_spreads else frozenset(),
    )
    return StandIn(pod, assuming)


def allowing_for_new_nodes(
    stand_in: StandIn, reservation: Reservation, snapshot: Snapshot, now: datetime
) -> tuple[StandIn, datetime | None]:
    """Gives new nodes time to start their CSI drivers, and returns when the first such allowance ends.

    Refusing the node that an autoscaler has added for the Reservation would make it add another.
    """
    if not stand_in.pod.spec.volumes:
        return stand_in, None
    nodes, since = snapshot.nodes, max(reservation.created, now - _FOR_DRIVERS)
    by_age = nodes.memo_of_gists().once("newest first", lambda: sorted(map(oldest_first, nodes), reverse=True))
    if not (new := list(takewhile(lambda each: since < each[0], by_age))):
        return stand_in, None
    assuming = replace(stand_in.assuming, starting={name for _, name in new})
    return StandIn(stand_in.pod, assuming), new[-1][0] + _FOR_DRIVERS


def _making_way(purpose: Purpose, snapshot: Snapshot) -> set[str]:
    """The pods of other moves whose replacements count already, as pods or as stand-ins."""
    others = (other for other in snapshot.purposes_in(purpose.pod.namespace) if other.uid != purpose.uid)
    return {
        o.pod.uid for o in others if o.has_successor or (snapshot.reservations.get(o.reservation) or Reservation()).node
    }


def admitted(spec: PodSpec, snapshot: Snapshot) -> PodSpec:
    """A template's spec as admission would complete it, with `nodeName` turned into a rule."""
    if spec.node_name:
        spec = confined(replace(spec, node_name=""), NodeSelector.named("In", spec.node_name))
    named = spec.runtime_class_name
    if named and snapshot.has(RuntimeClass) and (runtime := snapshot[RuntimeClass].get(named)):
        spec = replace(
            spec,
            overhead=runtime.overhead.pod_fixed or spec.overhead,
            node_selector=spec.node_selector | runtime.scheduling.node_selector,
            tolerations=spec.tolerations + runtime.scheduling.tolerations,
        )
    return spec


def confined(spec: PodSpec, nodes: NodeSelector | None) -> PodSpec:
    node_affinity = spec.affinity.node_affinity
    node_affinity = replace(node_affinity, required=intersect((node_affinity.required, nodes)))
    return replace(spec, affinity=replace(spec.affinity, node_affinity=node_affinity))


def future_owner(reservation: Reservation) -> Pod | None:
    """A placed Reservation's template as a pod on its node, until a real owner has arrived."""
    if not reservation.node or reservation.status.current_owners:
        return None
    return replace(reservation.template_pod, spec=replace(reservation.template_pod.spec, node_name=reservation.node))


def _future_owners(pod: Pod, reservation: Reservation, snapshot: Snapshot) -> list[Pod]:
    others = (r for namespace in _looks_into(pod, snapshot) for r in snapshot.reservations_placed_for(namespace))
    return [owner for other in others if other.uid != reservation.uid and (owner := future_owner(other))]


def _looks_into(pod: Pod, snapshot: Snapshot) -> list[str]:
    """The namespaces whose pods count for the pod's affinity and spread."""
    terms = pod.spec.required_affinity + pod.spec.required_anti_affinity
    namespaces = {namespace for term in terms for namespace in namespaces_of(term, pod, snapshot)}
    return sorted(namespaces | ({pod.namespace} if pod.spec.hard_spreads else set()))


def gets_no_gate(namespace: str, snapshot: Snapshot) -> str:
    """Why the webhook is not called for the namespace's pods; empty if it is."""
    if namespace in keys.UNGATED_NAMESPACES:
        return f"the webhook never sees pods in {namespace}"
    ignored = snapshot.namespace_labels(namespace).get(keys.IGNORE) == "true"
    return f"namespace {namespace} is labelled {keys.IGNORE}" if ignored else ""


def would_preempt(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether the pod would preempt if it found no room. The scheduler picks the lowest victims, never keepers."""
    lower = (other for other in snapshot.pods if other.spec.priority < pod.spec.priority and not other.hold_role)
    return pod.spec.preemption_policy != "Never" and any(other.node and other.active for other in lower)


def still_stopping(pod: Pod, snapshot: Snapshot) -> list[Pod]:
    """The evicted pod, if its anti-affinity still counts: an ungated replacement would preempt rather than wait."""
    at_once = pod.controller is not None and not reuses_names(pod, snapshot)
    may_clash = pod.spec.required_anti_affinity and at_once and gets_no_gate(pod.namespace, snapshot)
    if not (may_clash and would_preempt(pod, snapshot)):
        return []
    return [replace(pod, metadata=replace(pod.metadata, uid=f"stopping {pod.uid}", deletion_timestamp=pod.created))]


def aside_for(reservation: Reservation, snapshot: Snapshot) -> int | None:
    """The priority of the ungated owner that must be able to take the keeper's room, if there is one."""
    purpose = snapshot.purpose_of(reservation)
    if purpose is None or purpose.fulfilled:
        return None
    return purpose.aside_for if reservation.status.phase == AVAILABLE or purpose.in_place else None


def class_below(priority: int, snapshot: Snapshot) -> str:
    """The highest PriorityClass below `priority`. A nominated pod keeps out all pods up to its own priority."""
    usable = [each for each in snapshot[PriorityClass] if each.value < keys.SYSTEM_CRITICAL_PRIORITY]
    unnamed = [] if any(each.global_default for each in usable) else [(0, "")]
    classes = (*((each.value, each.name) for each in usable), *unnamed)
    return max((each for each in classes if each[0] < priority), default=(0, keys.SEEK_CLASS))[1]
