"""Finding a node for a Reservation that has none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from berth.api import annotations, keys
from berth.api.annotations import AvoidedNodes
from berth.api.config import Config
from berth.api.core import AutoscalerStatus, Node, RuntimeClass
from berth.api.meta import find_condition
from berth.api.pod import SEEKER, Pod
from berth.api.podspec import NodeAffinity
from berth.api.reservation import Reservation
from berth.api.selectors import NodeSelector, NodeTerm, Requirement, intersect, untolerated
from berth.fit.assumptions import Restriction
from berth.fit.checks import restrictions
from berth.fit.devices.claims import resource_claims_not_ready, why_devices_are_unknown
from berth.fit.drivers import driver_error
from berth.fit.volumes import volumes_not_ready
from berth.model import wakeups
from berth.model.plan import Action, Delete, Patch, Plan, annotate, backoff, independently
from berth.model.snapshot import Snapshot
from berth.reserve import holds, status
from berth.reserve.ledger import Ledger
from berth.reserve.offers import fit_error_on, is_being_drained, minds_drains
from berth.reserve.standin import StandIn

_USUAL_SCHEDULING_TIME = timedelta(seconds=5)
_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=0.25), timedelta(seconds=32)
_MOST_AVOIDED = 32


def plan_seeking(ledger: Ledger, stand_in: StandIn, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    """Keeps one seeker Pending. A keeper on a node that no longer fits stays until another node is found."""
    reservation, seekers = ledger.reservation, [h for h in ledger.holds if h.hold_role == SEEKER and h.active]
    avoided = annotations.read(reservation.annotations.get(keys.SHUNNED), AvoidedNodes)
    doubtful = [node for node in (avoided.nodes if avoided else ()) if snapshot.nodes.get(node)]
    rejections = {node: why for node in doubtful if (why := fit_error_on(node, reservation, stand_in, snapshot))}
    rejections |= ledger.rejections
    unfit = list(_unfit_for_volumes(stand_in, snapshot))
    rules = [*restrictions(stand_in.pod, snapshot, stand_in.assuming), *unfit]
    rules += [Restriction(NodeSelector.named("NotIn", node), why) for node, why in sorted(rejections.items())]
    waits = [wait for node in doubtful for wait in (wakeups.on(Node, node), wakeups.on_room(node))]
    waits += [wakeups.on_job(purpose.uid) for node in rejections for purpose in snapshot.purposes_bound_for(node)]
    if minds_drains(reservation, stand_in, snapshot):
        rules += _drained_nodes(snapshot)
    waits += [wakeups.on(Node)] if holds.spells_out_taints(stand_in.pod, snapshot) else []
    if unfit:
        waits.append(wakeups.on_placement(wakeups.ANY, lambda pod: pod.volume_claims or pod.hold_role))

    if blocked := _blocked(stand_in.pod, rules, snapshot):
        return Plan([*status.report_unplaced(ledger, *blocked, now), *map(Delete, seekers)], waits)

    wording = seeker_affinity(
        intersect(rule.nodes for rule in rules if not rule.carried), stand_in.pod, reservation, snapshot
    )
    seeker = holds.seeker(ledger, stand_in, wording.affinity, snapshot, config.holds)
    wanted = seeker.manifest["metadata"]["annotations"][keys.HOLD_DIGEST]
    current = next((hold for hold in seekers if hold.annotations.get(keys.HOLD_DIGEST) == wanted), None)
    plan = Plan([Delete(hold) for hold in seekers if hold is not current], waits) + wording.plan
    remarks = "".join(f" On node {node}, {why}." for node, why in sorted(rejections.items()))
    # A seeker that is bound would have given the Reservation its node, if the owner could run there.
    if current and current.node:
        return plan + Plan([_avoid(current.node, reservation, avoided, now), Delete(current)])
    if current:
        return plan + _report_on(current, ledger, remarks, now)
    pause = backoff(avoided.count if avoided else 1, _FIRST_PAUSE, _LONGEST_PAUSE) - _FIRST_PAUSE
    if avoided and avoided.last <= now < (due := avoided.last + pause):
        message = f"Its pod could not run on the nodes that the scheduler has chosen so far.{remarks}"
        return plan + Plan(status.report_unplaced(ledger, status.UNSCHEDULABLE, message, now), due=due)
    return plan + Plan(seeker.creation(ledger, now))


def _avoid(node: str, reservation: Reservation, before: AvoidedNodes | None, now: datetime) -> Action:
    """Records the node, or the next seeker would be bound there again. It is avoided while the owner does not fit."""
    others = [other for other in (before.nodes if before else ()) if other != node]
    record = AvoidedNodes((*others[1 - _MOST_AVOIDED :], node), min(before.count + 1, 99) if before else 1, now)
    return annotate(reservation, {keys.SHUNNED: annotations.write(record)})


def _report_on(seeker: Pod, ledger: Ledger, remarks: str, now: datetime) -> Plan:
    if seeker.unschedulable_message:
        return Plan(status.report_unplaced(ledger, status.UNSCHEDULABLE, seeker.unschedulable_message + remarks, now))
    overdue = seeker.created + _USUAL_SCHEDULING_TIME
    gates = ", ".join(seeker.other_gates)
    ignored = f"admission has given it the scheduling gate {gates}" if gates else seeker.unheard
    if ignored and now >= overdue:
        message = f"Its placeholder pod {seeker.key} is not being scheduled: {ignored}"
        return Plan(status.report_unplaced(ledger, status.NO_SCHEDULER, message, now))
    due = overdue if ignored else None
    if find_condition(ledger.reservation.status.conditions, status.SCHEDULED).reason == status.UNSCHEDULABLE:
        return Plan(due=due)
    message = f"Waiting for the scheduler to place the placeholder pod {seeker.key}"
    return Plan(status.report_unplaced(ledger, status.SEEKING, message, now), due=due)


def _blocked(pod: Pod, rules: list[Restriction], snapshot: Snapshot) -> tuple[str, str] | None:
    runtime = pod.spec.runtime_class_name
    if runtime and not snapshot[RuntimeClass].get(runtime):
        return "WaitingForRuntimeClass", f"RuntimeClass {runtime} does not exist"
    if why := volumes_not_ready(pod, snapshot):
        return "WaitingForVolume", why
    if why := resource_claims_not_ready(pod, snapshot) or why_devices_are_unknown(pod, snapshot):
        return "WaitingForResourceClaim", why
    for rule in rules:
        if not any(rule.nodes.node_selector_terms):
            return status.UNSCHEDULABLE, f"No node is possible: {rule.reason}"
    return None


def _unfit_for_volumes(stand_in: StandIn, snapshot: Snapshot) -> Iterator[Restriction]:
    """A hold has no volumes, so its node affinity must exclude the nodes that cannot provide them."""
    nodes = snapshot.nodes if stand_in.pod.spec.volumes else ()
    if unfit := sorted(node.name for node in nodes if driver_error(stand_in.pod, node, snapshot, stand_in.assuming)):
        yield Restriction(NodeSelector.named("NotIn", *unfit), "it cannot be given its volumes there")


def _drained_nodes(snapshot: Snapshot) -> Iterator[Restriction]:
    names = {state.name for drain in snapshot.drains() for state in drain.status.nodes if state.cordon}
    if drained := sorted(name for name in names if is_being_drained(name, snapshot)):
        yield Restriction(NodeSelector.named("NotIn", *drained), "the node is being drained")


@dataclass(frozen=True)
class SeekerAffinity:
    affinity: NodeAffinity
    plan: Plan
    """The node labels to add before the affinity can use them, and the changes that would alter it."""


def seeker_affinity(
    nodes: NodeSelector | None, pod: Pod, reservation: Reservation, snapshot: Snapshot
) -> SeekerAffinity:
    """The seeker's node affinity, in a form that suits autoscalers. A bad node that it allows is refused later."""
    terms, preferred = nodes.node_selector_terms if nodes else (), pod.spec.affinity.node_affinity.preferred
    excluded = [_excluded_by(term, snapshot) for term in terms]
    waits = [wakeups.on(Node, name) for name in {node.name for some in excluded for node in some}]
    needed = [[node for node in some if not untolerated(node.taints, pod.spec.tolerations)] for some in excluded]
    pinned = any(map(_picks_nodes, terms))  # No new node would do.
    by_label = _lacks_room(reservation, snapshot) and not pinned and _may_be_karpenters(snapshot)
    unlabelled = {node.name: node for some in needed for node in some if by_label and not _has_its_id(node)}
    labels = [Patch(node, {"metadata": {"labels": {keys.NODE_ID: _id_of(node)}}}) for node in unlabelled.values()]
    by_label = by_label and not unlabelled
    if by_label:
        preferred = tuple(each for each in preferred if not any(_about_single_nodes(each.preference)))
    said = [_reworded(term, some, by_label) if term else None for term, some in zip(terms, needed, strict=True)]
    # A term of which nothing is left allows every node.
    required = None if nodes is None or NodeTerm() in said else NodeSelector(tuple(filter(None, said)) or terms)
    return SeekerAffinity(NodeAffinity(required, preferred), Plan(independently(*labels), waits))


def plan_node_ids(snapshot: Snapshot) -> Plan:
    """Removes the labels once no Reservation lacks room."""
    labelled = snapshot.nodes_with_an_id()
    if not labelled or any(_lacks_room(each, snapshot) for each in snapshot.reservations):
        return Plan()
    return Plan(independently(*(Patch(node, {"metadata": {"labels": {keys.NODE_ID: None}}}) for node in labelled)))


def _lacks_room(reservation: Reservation, snapshot: Snapshot) -> bool:
    """Stays true while the scheduler has yet to try the seeker that excludes nodes by label."""
    if reservation.ended or reservation.node:
        return False
    pending = (hold for hold in snapshot.holds(reservation.uid) if hold.unscheduled)
    selectors = filter(None, (hold.spec.affinity.node_affinity.required for hold in pending))
    terms = (term for selector in selectors for term in selector.node_selector_terms)
    reworded = any(each.key == keys.NODE_ID for term in terms for each in term.match_expressions)
    scheduled = find_condition(reservation.status.conditions, status.SCHEDULED)
    return reworded or scheduled.reason == status.UNSCHEDULABLE


def _may_be_karpenters(snapshot: Snapshot) -> bool:
    """Karpenter may have no node yet, so it is ruled out only if cluster-autoscaler alone has shown itself."""
    other = snapshot.has(AutoscalerStatus) and len(snapshot[AutoscalerStatus])
    return not other or any(keys.NODE_POOL in node.labels for node in snapshot.nodes)


def _about_single_nodes(term: NodeTerm) -> Iterator[Requirement]:
    yield from term.match_fields
    yield from (each for each in term.match_expressions if each.key == keys.HOSTNAME)


def _only_excludes(requirement: Requirement) -> bool:
    return requirement.operator in ("NotIn", "Exists")


def _picks_nodes(term: NodeTerm) -> bool:
    return not all(map(_only_excludes, _about_single_nodes(term)))


def _excluded_by(term: NodeTerm, snapshot: Snapshot) -> list[Node]:
    names = sorted({name for each in term.match_fields if _only_excludes(each) for name in each.values})
    found = {name: node for name in names if (node := snapshot.nodes.get(name))}
    if rules := [each for each in term.match_expressions if each.key == keys.HOSTNAME and _only_excludes(each)]:
        hosts = {host for each in rules for host in each.values or ("",)}  # `Exists` excludes those that have none.
        found |= {node.name: node for node in snapshot.nodes if node.labels.get(keys.HOSTNAME, "") in hosts}
    return [found[name] for name in sorted(found)]


def _reworded(term: NodeTerm, excluded: Sequence[Node], by_label: bool) -> NodeTerm:
    fields = tuple(each for each in term.match_fields if not _only_excludes(each))
    labels = tuple(each for each in term.match_expressions if each.key != keys.HOSTNAME or not _only_excludes(each))
    if by_label and excluded:
        labels += (Requirement(keys.NODE_ID, "NotIn", tuple(map(_id_of, excluded))),)
    elif excluded:
        fields += NodeSelector.named("NotIn", *(node.name for node in excluded)).node_selector_terms[0].match_fields
    return replace(term, match_expressions=labels, match_fields=fields)


def _id_of(node: Node) -> str:
    """A name may be too long for a label."""
    return holds.digest(node.name.encode())


def _has_its_id(node: Node) -> bool:
    return node.labels.get(keys.NODE_ID) == _id_of(node)
