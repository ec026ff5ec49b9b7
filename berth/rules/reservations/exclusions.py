"""Keeping a seeker off single nodes, in words that autoscalers understand.

Karpenter adds no node for a pod whose node affinity has a node's name or its hostname label. It accepts a label of
Berth's own. But cluster-autoscaler pictures a new node as a copy of an old one, labels and all, so it needs the names.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from berth.api import keys
from berth.api.autoscalers import AutoscalerStatus
from berth.api.core import Node
from berth.api.meta import find_condition
from berth.api.pod import Pod
from berth.api.podspec import NodeAffinity
from berth.api.reservation import Reservation
from berth.api.selectors import NodeSelector, NodeTerm, Requirement, untolerated
from berth.rules import wakeups
from berth.rules.plan import Patch, Plan, independently
from berth.rules.reservations.holds import digest
from berth.rules.reservations.reservation_status import SCHEDULED, UNSCHEDULABLE
from berth.rules.snapshot import Snapshot


@dataclass(frozen=True)
class Wording:
    affinity: NodeAffinity
    plan: Plan
    """The labels that a better wording needs, and the changes that would alter this one."""


def worded(nodes: NodeSelector | None, pod: Pod, reservation: Reservation, snapshot: Snapshot) -> Wording:
    """The seeker's node affinity. Should it land on a node that was left unsaid, it is turned down as any misfit is."""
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
    said = [
        _reworded(term, some, by_label=by_label) if term else None for term, some in zip(terms, needed, strict=True)
    ]
    # A term of which nothing is left allows every node.
    required = None if nodes is None or NodeTerm() in said else NodeSelector(tuple(filter(None, said)) or terms)
    return Wording(NodeAffinity(required, preferred), Plan(independently(*labels), waits))


def plan_node_ids(snapshot: Snapshot) -> Plan:
    """Removes the labels once no Reservation lacks room."""
    labelled = snapshot.nodes_with_an_id()
    if not labelled or any(_lacks_room(each, snapshot) for each in snapshot.reservations):
        return Plan()
    return Plan(independently(*(Patch(node, {"metadata": {"labels": {keys.NODE_ID: None}}}) for node in labelled)))


def _lacks_room(reservation: Reservation, snapshot: Snapshot) -> bool:
    """It still does while the scheduler has yet to speak on the seeker with the new wording."""
    if reservation.ended or reservation.node:
        return False
    selectors = (
        hold.spec.affinity.node_affinity.required for hold in snapshot.holds(reservation.uid) if hold.unscheduled
    )
    terms = (term for selector in selectors if selector for term in selector.node_selector_terms)
    reworded = any(each.key == keys.NODE_ID for term in terms for each in term.match_expressions)
    return reworded or find_condition(reservation.status.conditions, SCHEDULED).reason == UNSCHEDULABLE


def _may_be_karpenters(snapshot: Snapshot) -> bool:
    """It may have no node yet, so the question is whether only the other one has shown itself."""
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


def _reworded(term: NodeTerm, excluded: Sequence[Node], *, by_label: bool) -> NodeTerm:
    fields = tuple(each for each in term.match_fields if not _only_excludes(each))
    labels = tuple(each for each in term.match_expressions if each.key != keys.HOSTNAME or not _only_excludes(each))
    if by_label and excluded:
        labels += (Requirement(keys.NODE_ID, "NotIn", tuple(map(_id_of, excluded))),)
    elif excluded:
        fields += NodeSelector.named("NotIn", *(node.name for node in excluded)).node_selector_terms[0].match_fields
    return replace(term, match_expressions=labels, match_fields=fields)


def _id_of(node: Node) -> str:
    """A name may be too long for a label."""
    return digest(node.name.encode())


def _has_its_id(node: Node) -> bool:
    return node.labels.get(keys.NODE_ID) == _id_of(node)
