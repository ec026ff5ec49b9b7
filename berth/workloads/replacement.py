"""The pod that will replace a moved pod."""

from typing import Any

from msgspec.structs import replace

from berth.api import keys
from berth.api.meta import Memo, Metadata, by_identity
from berth.api.pod import Pod
from berth.api.podspec import (
    RESTART_ALL,
    Affinity,
    Container,
    ContainerPort,
    PodSpec,
    PodTemplate,
    Resources,
    effective_limits,
    effective_room,
)
from berth.api.resources import ANY_ADDRESS, Quantity, Room, format_amounts
from berth.api.selectors import NodeSelector, NodeTerm, Requirement, intersect
from berth.api.workloads import Workload
from berth.fit.volumes import needs_a_driver
from berth.model.snapshot import Snapshot, of_a_pod

_OVERCOMMITTABLE = ("cpu", "memory", "ephemeral-storage")
_CONTAINERS = Memo(most=1024)


@by_identity
def replacement_of(pod: Pod) -> Pod:
    """What the pod's successor needs of a node. No command, env or secret: a Reservation is cluster-scoped."""
    spec = pod.spec
    allowed = PodSpec(
        containers=(_in_place_of(spec, Pod(spec=spec).room),),
        host_network=spec.host_network and spec.host_users is False,
        host_users=False if spec.host_network and spec.host_users is False else None,
        node_selector=spec.node_selector,
        affinity=replace(spec.affinity, node_affinity=replace(spec.affinity.node_affinity, required=_unpinned(pod))),
        topology_spread_constraints=spec.topology_spread_constraints,
        tolerations=tuple([each for each in spec.tolerations if each.key != keys.HANDOVER_TAINT]),
        volumes=tuple(filter(needs_a_driver, spec.volumes)),
        resource_claims=spec.resource_claims,
        scheduler_name=spec.scheduler_name,
        priority=spec.priority,
        priority_class_name=spec.priority_class_name,
    )
    return Pod(Metadata(namespace=pod.namespace, labels=pod.labels), allowed)


def to_reserve_for(pod: Pod, *, admitted: bool = False) -> PodTemplate:
    """A Reservation's template for the pod. Unless `admitted`, the pod's RuntimeClass has yet to be applied."""
    needs, runtime = replacement_of(pod), "" if admitted else pod.spec.runtime_class_name
    return PodTemplate(needs.metadata, replace(needs.spec, runtime_class_name=runtime, node_name=pod.spec.node_name))


@of_a_pod
def as_recreated(pod: Pod, snapshot: Snapshot) -> Pod:
    """The pod's replacement, but with the pod's name and node.

    Without a preview, this is the pod itself, with the template's scheduling rules and at least its requests.
    """
    if preview := snapshot.preview_of(pod):
        new = preview.replacement
        metadata = replace(pod.metadata, labels=new.labels, annotations=new.annotations)
        spec = replace(_with_late_rules(new, pod), node_name=pod.node)
    else:
        controller = snapshot.controller_of(pod) if pod.node else None
        metadata, spec = pod.metadata, _remade(pod, controller) if controller else pod.spec
    if keys.HOSTNAME in spec.node_selector and gate_picks_its_node(pod, snapshot):
        spec = replace(spec, node_selector={k: v for k, v in spec.node_selector.items() if k != keys.HOSTNAME})
    return pod if spec is pod.spec else Pod(metadata, spec, pod.status.as_of_a_new_pod())


def gate_picks_its_node(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether the owner of another scheduling gate will tell the replacement where to run."""
    new = preview.replacement if (preview := snapshot.preview_of(pod)) else pod
    pinned_later = keys.HOSTNAME in pod.spec.node_selector and keys.HOSTNAME not in new.spec.node_selector
    return pod.placed_by_kueue or new.placed_by_kueue or (pinned_later and bool(new.other_gates))


def _with_late_rules(new: Pod, pod: Pod) -> PodSpec:
    """Adds the old pod's rules that a dry run misses: those set as a gate is lifted, or by webhooks that skip it."""
    spec, old = new.spec, pod.spec
    alike = (spec.node_selector, spec.affinity, spec.tolerations) == (old.node_selector, old.affinity, old.tolerations)
    if (alike and spec.hard_spreads == old.hard_spreads) or not (new.other_gates or is_up_to_date(pod, new)):
        return spec
    required = spec.affinity.node_affinity.required
    node_affinity = replace(spec.affinity.node_affinity, required=intersect((required, _beyond(required, pod))))
    affinity = Affinity(
        node_affinity,
        (spec if spec.required_affinity else old).affinity.pod_affinity,
        (spec if spec.required_anti_affinity else old).affinity.pod_anti_affinity,
    )
    selector = old.node_selector | spec.node_selector
    # A toleration allows more nodes, so it is relied on only beside a restriction that it may have come with.
    confined = selector != spec.node_selector or node_affinity.required != required
    tolerations = tuple(dict.fromkeys((*spec.tolerations, *(old.tolerations if confined else ()))))
    spreads = spec.topology_spread_constraints + (() if spec.hard_spreads else old.hard_spreads)
    return replace(
        spec, node_selector=selector, affinity=affinity, tolerations=tolerations, topology_spread_constraints=spreads
    )


def _beyond(given: NodeSelector | None, pod: Pod) -> NodeSelector | None:
    """What the pod's node affinity requires of the labels that `given` does not mention."""
    own, known = _unpinned(pod), given.node_selector_terms if given else ()
    said = {each.key for term in known for each in (*term.match_expressions, *term.match_fields)}
    terms = [
        NodeTerm(*(tuple(r for r in part if r.key not in said) for part in (term.match_expressions, term.match_fields)))
        for term in (own.node_selector_terms if own else ())
    ]
    return NodeSelector(tuple(dict.fromkeys(terms))) if terms and all(terms) else None


def _remade(pod: Pod, controller: Workload) -> PodSpec:
    template, revision = controller.spec.template.spec, controller.status.update_revision
    spec, rules = at_least(pod.spec, template), {"node_selector": pod.spec.node_selector | template.node_selector}
    if controller.may_outdate_its_pods and not (revision and revision == pod.labels.get(keys.REVISION_HASH)):
        rules = placement_rules(template, pod)
    return spec if all(getattr(spec, field) == rule for field, rule in rules.items()) else replace(spec, **rules)


def placement_rules(template: PodSpec, pod: Pod) -> dict[str, Any]:
    """The template's scheduling fields, plus what admission may have added to the pod.

    Only the tolerations from Kubernetes' own admission are kept: the template may have dropped the others.
    """
    old = pod.spec
    added = (t for t in old.tolerations if t.toleration_seconds is not None or pod.room[t.key])
    return {
        "node_selector": old.node_selector | template.node_selector,
        "affinity": old.affinity if template.affinity == Affinity() else template.affinity,
        "tolerations": tuple(dict.fromkeys((*template.tolerations, *added))),
        "topology_spread_constraints": template.topology_spread_constraints,
        "resource_claims": template.resource_claims or old.resource_claims,
    }


def at_least(spec: PodSpec, other: PodSpec) -> PodSpec:
    """The spec, grown to the other's requests and limits where those are higher."""
    if _given_size(other) == _given_size(spec):  # A fast path for nearly every pod.
        return spec
    room, asked = effective_room(spec, {}), effective_room(other, {})
    limits, allowed = effective_limits(spec), effective_limits(other)
    if asked <= room and allowed <= limits:
        return spec
    grown, highest = _in_place_of(spec, room | asked), format_amounts((limits | allowed).amounts)
    resources = Resources(dict[str, Quantity].fromkeys(highest, "0") | grown.resources.requests, highest)
    containers = (replace(grown, resources=resources),)
    return replace(spec, containers=containers, init_containers=(), overhead={}, resources=Resources())


def _given_size(spec: PodSpec) -> object:
    containers = (
        [(c.resources, c.ports, c.restart_policy) for c in each] for each in (spec.containers, spec.init_containers)
    )
    return spec.resources, spec.overhead, spec.host_network, *containers


def resized(spec: PodSpec, room: Room) -> PodSpec:
    """For a spec that has one container."""
    return replace(spec, containers=(_in_place_of(spec, room),))


def _in_place_of(spec: PodSpec, room: Room) -> Container:
    """One container for all of the spec's, which needs the same features of a node."""
    container, own = container_for(room, "room"), (*spec.containers, *spec.init_containers)
    rules = (RESTART_ALL,) if any(RESTART_ALL in each.restart_policy_rules for each in own) else ()
    mounts = tuple([mount for each in own for mount in each.volume_mounts if mount.bind_mount_options])
    return replace(container, restart_policy_rules=rules, volume_mounts=mounts) if rules or mounts else container


def container_for(room: Room, name: str) -> Container:
    return _CONTAINERS.once((name, room), lambda: _container_for(room, name))


def _container_for(room: Room, name: str) -> Container:
    requests = format_amounts(room.amounts)
    limits = {resource: quantity for resource, quantity in requests.items() if resource not in _OVERCOMMITTABLE}
    if any(resource.startswith("hugepages-") for resource in requests):
        requests.setdefault("cpu", "0")  # Huge pages are refused unless CPU or memory is named too.
    ports = tuple(
        ContainerPort(port.port, port.port, port.protocol, "" if port.address == ANY_ADDRESS else port.address)
        for port in sorted(room.ports)
    )
    return Container(name, resources=Resources(requests, limits), ports=ports)


def _unpinned(pod: Pod) -> NodeSelector | None:
    """The pod's required node affinity, without the pin that Berth may have added."""
    required, node = pod.spec.affinity.node_affinity.required, pod.annotations.get(keys.PINNED_TO)
    if required is None or node is None:
        return required
    pin = Requirement("metadata.name", "In", (node,))
    terms = [
        replace(t, match_fields=tuple(r for r in t.match_fields if r != pin)) for t in required.node_selector_terms
    ]
    return NodeSelector(tuple(terms)) if any(terms) else None


def is_up_to_date(pod: Pod, asked: Pod) -> bool:
    """Whether the pod was made from the same template as `asked`. A bare ReplicaSet's pods do not show that."""
    if keys.REVISION_HASH in asked.labels:
        return asked.labels[keys.REVISION_HASH] == pod.labels.get(keys.REVISION_HASH)
    return keys.TEMPLATE_HASH in asked.labels or (pod.controller is not None and pod.controller.kind == "Job")
