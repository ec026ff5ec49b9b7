"""Building holds, and deleting useless ones. Only an allow-list of a template's fields reaches a hold."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from berth.api import annotations, keys
from berth.api.config import HoldConfig
from berth.api.devices import DeviceClaim, ResourceClaimTemplate
from berth.api.meta import Json, to_json
from berth.api.pod import KEEPER, SEEKER, Pod
from berth.api.podspec import Affinity, NodeAffinity, PodAffinity, PodResourceClaim, PodTerm, WeightedPodTerm
from berth.api.reservation import Reservation
from berth.api.resources import Room, slots
from berth.api.selectors import LabelSelector, NodeSelector, Requirement
from berth.fit.devices.claims import claims_of, class_for, has_devices, resource_claims_not_ready, room_of
from berth.fit.topology import can_carry, namespaces_of, selected_by, selector_of
from berth.model import wakeups
from berth.model.plan import Action, Create, Delete, Plan, RecordEvent, annotate
from berth.model.snapshot import Snapshot
from berth.reserve.held_devices import split_devices
from berth.reserve.ledger import Ledger
from berth.reserve.standin import StandIn, aside_for, class_below
from berth.reserve.status import report_refusal
from berth.reserve.taint import ANY_HANDOVER, keys_to_spell_out, without_a_way_in
from berth.workloads.protections import cluster_autoscaler_removes
from berth.workloads.replacement import container_for

_NOBODY = 65534
_SOFT_SPREAD_WEIGHT = 100
_TOKEN_SIZE = {"cpu": "1m", "memory": "16Mi"}  # Many policies refuse a container that asks for nothing.
_UNDISTURBED = {keys.SAFE_TO_EVICT: "false", keys.DO_NOT_DISRUPT: "true"}
# cluster-autoscaler counts room twice while it is handed over, so a seeker may seem to need a node for a moment.
_SCALE_UP_DELAY = "30s"


class Hold(NamedTuple):
    manifest: Json
    templates: Sequence[Json]
    """The ResourceClaimTemplates that it names, and that do not exist yet."""

    def creation(self, ledger: Ledger, now: datetime) -> list[Action]:
        report = partial(report_refusal, ledger, now)
        return [
            *(Create(ResourceClaimTemplate, each, report) for each in self.templates),
            Create(Pod, self.manifest, report),
        ]


def seeker(ledger: Ledger, stand_in: StandIn, nodes: NodeAffinity, snapshot: Snapshot, config: HoldConfig) -> Hold:
    """The hold that looks for a node, at a priority that outranks nobody."""
    pod, reservation = stand_in.pod, ledger.reservation
    carried = [term for term in pod.spec.required_anti_affinity if can_carry(term, pod, snapshot, stand_in.assuming)]
    affinity = Affinity(
        nodes,
        PodAffinity(preferred=_preferences(pod.spec.affinity.pod_affinity.preferred, pod)),
        PodAffinity(
            _anti_affinity(carried, pod.spec.required_anti_affinity, pod, snapshot),
            _preferences((*pod.spec.affinity.pod_anti_affinity.preferred, *_soft_spread(pod)), pod),
        ),
    )
    preempts = reservation.annotations.get(keys.PREEMPT) == "true"
    priority_class = pod.spec.priority_class_name if preempts else config.seek_class
    manifest, templates = _hold(SEEKER, ledger, pod, whole_room(pod, snapshot), affinity, config)
    manifest["spec"]["priorityClassName"] = priority_class
    taints = keys_to_spell_out(pod.spec.tolerations, snapshot.nodes) if spells_out_taints(pod, snapshot) else []
    variable = msgspec.json.encode((affinity, priority_class, manifest["metadata"]["labels"], *taints), order="sorted")
    manifest["metadata"]["annotations"][keys.HOLD_DIGEST] = digest(variable)
    purpose = snapshot.purpose_of(reservation)
    if purpose and cluster_autoscaler_removes(snapshot.nodes.get(purpose.source_node)):
        manifest["metadata"]["annotations"][keys.SCALE_UP_DELAY] = _SCALE_UP_DELAY
    return Hold(manifest, templates)


def spells_out_taints(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether the tolerations of the pod's holds depend on the nodes' taints."""
    return has_devices(snapshot) and pod.may_get_devices and any(not each.key for each in pod.spec.tolerations)


def whole_room(pod: Pod, snapshot: Snapshot) -> Room:
    """The room of a Reservation's first hold."""
    return room_of(pod, snapshot) - slots(pod.room["pods"])


def keeper(
    ledger: Ledger, stand_in: StandIn, room: Room, snapshot: Snapshot, config: HoldConfig, planned: str = ""
) -> Hold:
    """The hold that only system-critical pods can preempt. It takes over held room, or free room on `planned`."""
    pod, node = stand_in.pod, planned or ledger.reservation.node
    # An owner brings its own anti-affinity, and a keeper's would repel the owner.
    terms = () if ledger.staying else pod.spec.required_anti_affinity
    gone = {other.uid for other in (*ledger.holds, *ledger.allocated_pods)}
    present = replace(stand_in.assuming, gone=gone, overlapping=None)

    def satisfied(term: PodTerm) -> bool:
        here = snapshot.domain(node, term.topology_key)
        others = selected_by(term, pod, snapshot, present)
        return here is None or all(snapshot.domain(other.node, term.topology_key) != here for other in others)

    carried = [term for term in terms if satisfied(term)]
    affinity = Affinity(
        NodeAffinity(NodeSelector.named("In", node)),
        pod_anti_affinity=PodAffinity(_anti_affinity(carried, carried, pod, snapshot)),
    )
    manifest, templates = _hold(KEEPER, ledger, pod, room, affinity, config)
    manifest["spec"] |= {
        "priorityClassName": keys.KEEP_CLASS,
        "schedulingGates": [] if planned else [{"name": keys.GATE}],
    }
    manifest["metadata"]["annotations"] |= {keys.PLANNED_NODE if planned else keys.HOLD_NODE: node}
    if (priority := aside_for(ledger.reservation, snapshot)) is not None:
        manifest["spec"]["priorityClassName"] = class_below(priority, snapshot)
        manifest["metadata"]["annotations"][keys.HOLD_ASIDE] = "true"
    manifest["metadata"]["annotations"] |= marks_for_autoscalers(ledger.reservation, snapshot, config)
    return Hold(manifest, templates)


def marks_for_autoscalers(reservation: Reservation, snapshot: Snapshot, config: HoldConfig) -> dict[str, str]:
    """A keeper's annotations. Karpenter does not see that a keeper is pinned to its node, and would evict it."""
    if reservation.maker_uid or snapshot.purpose_of(reservation):
        return _UNDISTURBED
    wanted = reservation.annotations.get(keys.DO_NOT_DISRUPT, "true" if config.do_not_disrupt else "false")
    return {} if wanted == "false" else {keys.DO_NOT_DISRUPT: "true"}


def why_not_running(hold: Pod) -> str:
    image = ", ".join(container.image for container in hold.spec.containers)
    return f"placeholder pod {hold.key}, of image {image}, is not running on node {hold.node}: {hold.not_running}"


def probe(reservation_uid: str, config: HoldConfig) -> Json:
    """A pod to create as a dry run. The webhook's answer on it proves that the webhook is being called."""
    metadata = {"generateName": "probe-", "namespace": keys.HOLDS_NAMESPACE}
    spec = _pause(Room(), config)
    spec["containers"][0]["resources"] = {"requests": _TOKEN_SIZE, "limits": _TOKEN_SIZE}
    return {"metadata": metadata | {"labels": config.labels | {keys.PROBE: reservation_uid}}, "spec": spec}


def _hold(role: str, ledger: Ledger, pod: Pod, room: Room, affinity: Affinity, config: HoldConfig) -> Hold:
    reservation, snapshot = ledger.reservation, ledger.snapshot
    index = 1 + max((int(n) for hold in ledger.holds if (n := hold.name.rpartition("-")[2]).isdecimal()), default=-1)
    labels = {_mirrored(key): value for key, value in pod.labels.items()}
    labels |= {keys.HOLD_ROLE: role, keys.HOLD_RESERVATION: reservation.uid, keys.HOLD_OWNER_NAMESPACE: pod.namespace}
    claims, requests = split_devices(room, pod, snapshot, whole=reservation.room <= room)
    tolerations = pod.spec.tolerations
    if claims or any(class_for(resource, snapshot) for resource in requests.amounts):
        tolerations = without_a_way_in(tolerations, snapshot.nodes)
    elif has_devices(snapshot):
        tolerations += (ANY_HANDOVER,)
    spec = _pause(requests, config) | {"affinity": to_json(affinity), "tolerations": to_json(tolerations)}
    templates = [_claim_template(claim, reservation) for claim in claims]
    # The container names none of them, so it is given no device.
    for number, template in enumerate(templates):
        source = PodResourceClaim(f"devices-{number}", resource_claim_template_name=template["metadata"]["name"])
        spec.setdefault("resourceClaims", []).append(to_json(source))
    # Koordinator's examples name its scheduler in every template. A job's template names the one that is needed.
    if pod.spec.scheduler_name and (pod.spec.scheduler_name != "koord-scheduler" or reservation.maker_uid):
        spec["schedulerName"] = pod.spec.scheduler_name
    claimed = {keys.HOLD_CLAIMS: _digest_of_claims(pod, snapshot)} if pod.spec.resource_claims else {}
    metadata = {
        "name": f"hold-{reservation.uid}-{index}",
        "namespace": keys.HOLDS_NAMESPACE,
        "labels": config.labels | labels,
        "annotations": {keys.HOLD_ROOM: annotations.write(room.amounts), keys.HOLD_IMAGE: config.image} | claimed,
        "ownerReferences": [controller_reference("Reservation", reservation.name, reservation.uid)],
    }
    existing = {each.name for each in claim_templates_of(reservation, snapshot)}
    missing = {name: each for each in templates if (name := each["metadata"]["name"]) not in existing}
    return Hold({"metadata": metadata, "spec": spec}, list(missing.values()))


def holds_of_other_claims(ledger: Ledger, pod: Pod) -> list[Pod]:
    """A ResourceClaimTemplate is edited by creating it again, and its pods may then need other devices."""
    if not pod.spec.resource_claims or ledger.allocated_pods or resource_claims_not_ready(pod, ledger.snapshot):
        return []
    current = _digest_of_claims(pod, ledger.snapshot)
    return [hold for hold in ledger.holds if hold.active and hold.annotations.get(keys.HOLD_CLAIMS, current) != current]


def _digest_of_claims(pod: Pod, snapshot: Snapshot) -> str:
    return digest(msgspec.json.encode([claim.devices for claim in claims_of(pod, snapshot)], order="sorted"))


def _claim_template(claim: DeviceClaim, reservation: Reservation) -> Json:
    metadata = {
        "name": f"hold-{reservation.uid}-{digest(msgspec.json.encode(claim, order='sorted'))}",
        "namespace": keys.HOLDS_NAMESPACE,
        "ownerReferences": [controller_reference("Reservation", reservation.name, reservation.uid)],
    }
    return {"metadata": metadata, "spec": {"spec": {"devices": to_json(claim)}}}


def claim_templates_of(reservation: Reservation, snapshot: Snapshot) -> list[ResourceClaimTemplate]:
    owned = snapshot.known_under(ResourceClaimTemplate, "controller", reservation.uid)
    return [template for template in owned if template.namespace == keys.HOLDS_NAMESPACE]


def controller_reference(kind: str, name: str, uid: str) -> Json:
    return {"apiVersion": keys.GROUP_VERSION, "kind": kind, "name": name, "uid": uid, "controller": True}


def _pause(room: Room, config: HoldConfig) -> Json:
    locked_down = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
    return {
        "containers": [to_json(container_for(room, "hold")) | {"image": config.image, "securityContext": locked_down}],
        "imagePullSecrets": [{"name": name} for name in config.image_pull_secrets],
        "securityContext": {"runAsNonRoot": True, **_user(config), "seccompProfile": {"type": "RuntimeDefault"}},
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # Zero would make every deletion a forced one, and the kubelet might not have freed ports and devices yet.
        "terminationGracePeriodSeconds": 1,
    }


def _user(config: HoldConfig) -> Json:
    """OpenShift refuses a UID that it has not given out. But an image other than the stock one may run as root."""
    stock = config.image.partition("@")[0].rpartition("/")[2] == HoldConfig().image.rpartition("/")[2]
    if config.run_as_user == "image" or (config.run_as_user == "auto" and stock):
        return {}
    return {"runAsUser": _NOBODY if config.run_as_user == "auto" else config.run_as_user}


def _anti_affinity(
    against_pods: Sequence[PodTerm], against_holds: Sequence[PodTerm], pod: Pod, snapshot: Snapshot
) -> tuple[PodTerm, ...]:
    terms = [_explicit(term, pod) for term in against_pods]
    for term in against_holds:
        selector, namespaces = selector_of(term, pod), tuple(namespaces_of(term, pod, snapshot))
        if selector is not None and namespaces:
            mirrored = [replace(r, key=_mirrored(r.key)) for r in selector.requirements]
            # The stand-in has its Reservation's UID, and a Reservation's holds never repel one another.
            mirrored.append(Requirement(keys.HOLD_RESERVATION, "NotIn", (pod.uid,)))
            if term.namespace_selector != LabelSelector():
                mirrored.append(Requirement(keys.HOLD_OWNER_NAMESPACE, "In", namespaces))
            terms.append(PodTerm(term.topology_key, LabelSelector({}, tuple(mirrored)), (keys.HOLDS_NAMESPACE,)))
    return tuple(terms)


def _explicit(term: PodTerm, pod: Pod) -> PodTerm:
    """The term, rewritten to select the same pods from a hold, which has another namespace and other labels."""
    namespaces = term.namespaces or (() if term.namespace_selector else (pod.namespace,))
    return PodTerm(term.topology_key, selector_of(term, pod), namespaces, term.namespace_selector)


def _preferences(terms: Sequence[WeightedPodTerm], pod: Pod) -> tuple[WeightedPodTerm, ...]:
    return tuple(WeightedPodTerm(term.weight, _explicit(term.pod_affinity_term, pod)) for term in terms)


def _soft_spread(pod: Pod) -> list[WeightedPodTerm]:
    """Topology spread cannot count pods in another namespace; preferred anti-affinity to them comes nearest."""
    soft = (spread for spread in pod.spec.topology_spread_constraints if spread not in pod.spec.hard_spreads)
    return [WeightedPodTerm(_SOFT_SPREAD_WEIGHT, PodTerm(s.topology_key, selector_of(s, pod))) for s in soft]


def _mirrored(label_key: str) -> str:
    """Holds have their owner's labels under other keys, which only other holds' terms select."""
    return keys.HOLD_OWNER_LABEL_PREFIX + digest(label_key.encode())


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def is_orphan(hold: Pod, snapshot: Snapshot) -> bool:
    return snapshot.reservation_by_uid(hold.holds_for) is None


def plan_hold(key: str, snapshot: Snapshot, config: HoldConfig) -> Plan:
    """Kubernetes' garbage collector would delete orphans too, but only once it has discovered the CRD."""
    hold = snapshot.pods.get(key)
    if hold is None or hold.terminating:
        return Plan()
    name = hold.controller.name if hold.controller else wakeups.ANY  # `--cascade=orphan` removes the reference.
    actions: list[Action] = [Delete(hold)] if is_orphan(hold, snapshot) else []
    if not actions and (why := _defect(hold, config)):
        actions = [Delete(hold), RecordEvent(hold, "HoldReplaced", f"Deleted, to be made again: {why}", warning=True)]
    return Plan(actions or _mark(hold, snapshot, config), [wakeups.on(Reservation, name)])


def _mark(hold: Pod, snapshot: Snapshot, config: HoldConfig) -> list[Action]:
    reservation = snapshot.reservation_by_uid(hold.holds_for)
    if reservation is None or hold.hold_role != KEEPER or not hold.node:
        return []
    wanted = marks_for_autoscalers(reservation, snapshot, config).get(keys.DO_NOT_DISRUPT)
    present = hold.annotations.get(keys.DO_NOT_DISRUPT)
    return [] if present == wanted else [annotate(hold, {keys.DO_NOT_DISRUPT: wanted})]


def _defect(hold: Pod, config: HoldConfig) -> str:
    if hold.hold_role == KEEPER and hold.unscheduled and not (hold.destination or hold.heading_for):
        return f"its annotation {keys.HOLD_NODE} was removed, so Berth would never remove its scheduling gate"
    # Compares the annotation, since admission may have rewritten the image to use a mirror.
    outdated = hold.annotations.get(keys.HOLD_IMAGE, config.image) != config.image
    return "it is not running, and holds.image has changed" if outdated and hold.node and hold.not_running else ""
