"""Whether a pod can be moved at all, in which mode, and whether its replacement would be admitted."""

from collections.abc import Container, Iterator
from datetime import datetime, timedelta

from berth.api import keys
from berth.api.config import PROTECTION_NAMES, MigrationConfig, Protections
from berth.api.core import EndpointSlice, Service
from berth.api.eviction import EvictionPolicy
from berth.api.job import AUTO, EVICT_DIRECTLY, RESERVATION_FIRST, SURGE, PodMigrationJob
from berth.api.meta import Object, Reference, find_condition
from berth.api.move_policy import MovePolicy, strictest_mode
from berth.api.pod import Pod
from berth.api.profiles import BELONGS_TO_NODE, MOVES_ITSELF, RETURNS_TO_NODE
from berth.api.selectors import NodeSelector, Requirement
from berth.api.storage import CSIDriver, CSIStorageCapacity, VolumeAttachment
from berth.api.workloads import Deployment, workload_kind
from berth.fit.checks import unchecked_placement
from berth.fit.devices.claims import sharer_of_a_claim, why_devices_are_unknown
from berth.fit.devices.inventory import SEVERAL_NODES
from berth.fit.devices.usage import doubts_about_devices
from berth.fit.topology import own_node_rules
from berth.fit.volumes import sharing_an_attachment, volume_restrictions
from berth.model.snapshot import Snapshot
from berth.move.verdict.destination import crowds_itself_out
from berth.move.verdict.obstacle import FORBIDDEN, NOT_RELEASED, REFUSED, UNWRITABLE, Obstacle
from berth.move.verdict.request import MoveRequest
from berth.reserve.standin import gets_no_gate
from berth.workloads.deployment import never_overlaps
from berth.workloads.kinds import behavior_of, named_node, unknown_controller
from berth.workloads.overlap import MAY_OBJECT_TO_A_RELEASE, no_surge, rollouts_would_not_wait
from berth.workloads.pods import has_a_ready_sibling, profile_of, rest_of_its_group, workload_of
from berth.workloads.protections import protections
from berth.workloads.replacement import as_recreated, gate_picks_its_node, replacement_of

ASK_AGAIN_AFTER = timedelta(seconds=5)
_OR_RETURN = "or plan for downtime: a drain with --strategy Rolling lets it return there"
_POLICIES: dict[str | None, EvictionPolicy] = {policy.value: policy for policy in EvictionPolicy}
_BY_HAND = "Make sure that its replacement has room, and then evict it yourself."


def mode_for(request: MoveRequest, pod: Pod, snapshot: Snapshot) -> str:
    if request.mode in (AUTO, SURGE) and not pod.node:
        return RESERVATION_FIRST  # A Pending pod has nothing to overlap with.
    if request.mode == AUTO and strictest_mode(snapshot.move_policies_of(pod)) == RESERVATION_FIRST:
        return RESERVATION_FIRST
    if request.mode == AUTO:
        return RESERVATION_FIRST if no_surge(pod, snapshot) or crowds_itself_out(pod, snapshot, request) else SURGE
    return request.mode or RESERVATION_FIRST


def policy_for(request: MoveRequest, pod: Pod, config: MigrationConfig) -> EvictionPolicy:
    # A caller's own eviction was subject to the budget. And only an eviction asks an operator to move its pod.
    if request.origin == keys.FROM_EVICTION or request.job.move.behavior == MOVES_ITSELF:
        return EvictionPolicy.EVICTION
    chosen = (pod.labels.get(keys.EVICT_POLICY), request.job.labels.get(keys.EVICT_POLICY), config.eviction_policy)
    return next(_POLICIES[name] for name in chosen if name in _POLICIES)


def missing_pod(job: PodMigrationJob, snapshot: Snapshot) -> Obstacle:
    """For a job whose `podRef` names no existing pod."""
    key = job.spec.pod_ref.key
    state = "is now another pod, with another UID" if snapshot.pods.get(key) else "does not exist"
    return Obstacle("MissingPod", f"Pod {key} {state}", passes=False)


def refusal_to_move(
    request: MoveRequest, pod: Pod, snapshot: Snapshot, now: datetime, config: Protections
) -> Obstacle | None:
    return next(refusals_to_move(request, pod, snapshot, now, config), None)


def refusals_to_move(
    request: MoveRequest, pod: Pod, snapshot: Snapshot, now: datetime, config: Protections
) -> Iterator[Obstacle]:
    job, mode = request.job, request.job.move.mode or request.mode
    # A request that is not yet a job also gives way to a queued job.
    if rival := None if job.under_way else snapshot.job_moving(pod) if job.uid else snapshot.open_job_for(pod):
        advice = f"Wait for that job, or run `berth abort {rival.name}`."
        yield _refusal(f"Pod {pod.key} is already being moved by job {rival.name}", advice)
    if pod.hold_role:
        advice = "Delete or edit that Reservation instead."
        yield _refusal(f"Pod {pod.key} is the placeholder pod of a Reservation, and is not moved by itself", advice)
        return
    waived = PROTECTION_NAMES if config.evict_annotation and keys.EVICT_ANYWAY in job.annotations else request.waived
    if released := job.move.release_time and pod.release:  # The surge itself has left it without a controller.
        waived = ["barePods", *waived]
    if (pod.node or mode == EVICT_DIRECTLY) and (reasons := protections(pod, snapshot, config, now, waived)):
        yield _refusal(f"Pod {pod.key} is protected: {'; '.join(reasons)}", "")
    if released or request.evicts_unchecked or request.returns:
        return
    if mode == EVICT_DIRECTLY:
        yield from _no_safe_eviction(pod, snapshot)
    else:
        yield from _no_way_to_new_room(request, pod, mode, snapshot)


def _refusal(message: str, advice: str) -> Obstacle:
    return Obstacle(FORBIDDEN, message, passes=False, advice=advice)


def _no_safe_eviction(pod: Pod, snapshot: Snapshot) -> Iterator[Obstacle]:
    """Why a direct eviction, with neither held room nor a gate, is not safe."""
    new, force = as_recreated(pod, snapshot), "--force evicts it all the same"
    unknown = _uncountable(pod, snapshot) or _uncountable(new, snapshot) or _gate_picks_node(pod, snapshot)
    if why := unknown or _for_the_scheduler(new, snapshot):
        why = f"No room can be reserved for pod {pod.key}, and Berth cannot tell that its replacement would fit: {why}"
        yield _refusal(f"{why}. {force}", _BY_HAND)
    if why := tied_to_its_node(pod, snapshot, may_return=False):
        yield _refusal(
            f"Pod {pod.key} can run nowhere but on node {pod.node}: {why}. {force}", how_to_untie(pod, snapshot)
        )
    if never_overlaps(workload := workload_of(pod, snapshot), snapshot):
        why = f"Pod {pod.key} has the strategy Recreate, and no scheduling gate would keep two copies apart"
        yield _refusal(f"{why}. {force}", _to_rolling_update(workload))


def _no_way_to_new_room(request: MoveRequest, pod: Pod, mode: str, snapshot: Snapshot) -> Iterator[Obstacle]:
    why, directly = no_handover(pod, snapshot), "Mode EvictDirectly evicts it all the same"
    if not why and snapshot.preview_of(pod):
        why = no_handover(as_recreated(pod, snapshot), snapshot) or _gate_picks_node(pod, snapshot)
    if why:
        why = f"Reserved room could not reach the replacement of pod {pod.key}: {why}"
        yield _refusal(f"{why}. Mode EvictDirectly evicts it without room", _BY_HAND)
    if why := tied_to_its_node(pod, snapshot, request.may_return, {each.uid for each in request.moves_with}):
        yield _refusal(f"Pod {pod.key} can run nowhere but on node {pod.node}: {why}", how_to_untie(pod, snapshot))
    no_gate = gets_no_gate(pod.namespace, snapshot) if pod.node and snapshot.has(Deployment) else ""
    if no_gate and never_overlaps(workload := workload_of(pod, snapshot), snapshot):
        why = f"Pod {pod.key} has the strategy Recreate, and no scheduling gate could keep two copies apart"
        yield _refusal(f"{why}: {no_gate}. {directly}", _to_rolling_update(workload))
    if no_gate and rest_of_its_group(pod, snapshot):
        why = f"Pod {pod.key} restarts with its group, and no scheduling gate could lead each member to its room"
        yield _refusal(f"{why}: {no_gate}. {directly}", _BY_HAND)
    if mode == SURGE and pod.node and (why := no_surge(pod, snapshot)):
        advice = "Use the mode Auto, which then evicts the pod once room is reserved for its replacement."
        yield _refusal(f"Pod {pod.key} cannot surge: {why}", advice)
    # The taint closes one node only. A surge that loses its devices is undone, and so does no harm.
    shared = pod.node and SEVERAL_NODES in doubts_about_devices(pod, snapshot)
    if shared and SURGE not in (mode, mode_for(request, pod, snapshot)):
        why = f"Pod {pod.key} may get {SEVERAL_NODES}, which a pod on another node could take before its replacement"
        yield _refusal(f"{why}, and it does not surge. {directly}", _BY_HAND)


def how_to_untie(pod: Pod, snapshot: Snapshot) -> str:
    if snapshot.has(Pod) and any(sharing_an_attachment(pod, snapshot)):
        return "Give each pod a volume of its own, or drain the node with Berth, which moves such pods together."
    if any(_names_only_its_node(rule.nodes, pod, snapshot) for rule in volume_restrictions(pod, snapshot)):
        return f"Copy its data to a volume that other nodes can reach, {_OR_RETURN}."
    return f"Remove what ties it to its node, {_OR_RETURN}."


def _to_rolling_update(workload: Reference) -> str:
    change = f"change the strategy of {workload.kind} {workload.name} to RollingUpdate"
    return f"If two copies may run at once, {change}."


def tied_to_its_node(pod: Pod, snapshot: Snapshot, may_return: bool, leaving: Container[str] = ()) -> str:
    """Why the replacement can run only on this node. A zone of one node does not count, as it may get another.

    `leaving` has the UIDs of the pods that move with it.
    """
    node, preview = snapshot.nodes.get(pod.node), snapshot.preview_of(pod)
    replacement = replacement_of(as_recreated(pod, snapshot) if preview or pod.placed_by_kueue else pod)
    if node is None:
        return ""
    if named_node(pod, snapshot) or (preview and preview.replacement.node):
        return "its template sets nodeName"
    sharers = sharing_an_attachment(pod, snapshot) if snapshot.has(Pod) else ()  # The webhook leaves this to the job.
    for other, volume in sharers:
        if other.uid not in leaving:
            return f"pod {other.key} keeps {volume} attached there"
    if why := sharer_of_a_claim(pod, snapshot):
        return why
    if may_return:
        return ""
    if (profile := profile_of(pod, snapshot)).behavior in (BELONGS_TO_NODE, RETURNS_TO_NODE):
        return f"its profile {profile.name} has the behavior {profile.behavior}"
    if any(_names_only_its_node(rule.nodes, pod, snapshot) for rule in volume_restrictions(replacement, snapshot)):
        return "it has a local volume"
    by_its_rules = _names_only_its_node(own_node_rules(replacement), pod, snapshot)
    return "its node selector or affinity names that node" if by_its_rules else ""


def _names_only_its_node(nodes: NodeSelector | None, pod: Pod, snapshot: Snapshot) -> bool:
    def names_it(requirement: Requirement) -> bool:
        hostname = snapshot.domain(pod.node, keys.HOSTNAME) if requirement.key == keys.HOSTNAME else None
        return requirement.operator == "In" and requirement.values == (hostname or pod.node,)

    terms = nodes.node_selector_terms if nodes else ()
    return bool(terms) and all(any(map(names_it, t.match_expressions + t.match_fields)) for t in terms)


def no_handover(pod: Pod, snapshot: Snapshot) -> str:
    """Why reserved room could not reach the pod's replacement; empty if it could."""
    if pod.ignores_reservations:
        return f"it is labelled {keys.RESERVATION_IGNORED}"
    if why := _uncountable(pod, snapshot):
        return why
    if not pod.active:
        return "it has finished or is terminating, so its replacement is not waiting for it"
    if pod.node and pod.controller is None:
        return "it has no controller, so nothing recreates it"
    if pod.controller and not behavior_of(pod.controller).replaces_elsewhere:
        return "its replacement is tied to the same node"
    return ""


def _uncountable(pod: Pod, snapshot: Snapshot) -> str:
    """What the pod's placement depends on that Berth can neither hold nor count; empty if nothing."""
    if snapshot.has(Pod) and (why := why_devices_are_unknown(pod, snapshot)):  # The webhook leaves this to the job.
        return why
    if pod.in_a_scheduling_group:
        return "the scheduler places it with the rest of its PodGroup, and may ignore a nomination"
    return "Kueue chooses its node, by topology" if pod.placed_by_kueue else ""


def _for_the_scheduler(pod: Pod, snapshot: Snapshot) -> str:
    doubts = doubts_about_devices(pod, snapshot)
    return f"only the scheduler can judge {' and '.join(doubts)}" if doubts else ""


def _gate_picks_node(pod: Pod, snapshot: Snapshot) -> str:
    return "whoever removes its other scheduling gate chooses its node" if gate_picks_its_node(pod, snapshot) else ""


def admission_obstacle(pod: Pod, snapshot: Snapshot, now: datetime) -> Obstacle | None:
    preview = snapshot.preview_of(pod)
    if preview is None:
        return _last_refusal(pod, snapshot)
    if not preview.refusal:
        return None
    fate = "cannot be tried out now" if preview.passes else "would be refused"
    message = f"The replacement of pod {pod.key} {fate}: {preview.refusal}"
    return Obstacle(REFUSED, message, preview.passes, due=now + ASK_AGAIN_AFTER)


def _last_refusal(pod: Pod, snapshot: Snapshot) -> Obstacle | None:
    """Without a dry run, the controller's ReplicaFailure condition shows a refusal. `quota` deals with quotas."""
    controller = snapshot.controller_of(pod)
    failure = find_condition(controller.status.conditions if controller else (), "ReplicaFailure")
    if (failure.status, failure.reason) != ("True", "FailedCreate") or "exceeded quota" in failure.message:
        return None
    message = f"The replacement of pod {pod.key} would be refused, as its controller's other new pods are"
    return Obstacle(REFUSED, f"{message}: {failure.message}".removesuffix(": "), passes=False)


def write_obstacle(pod: Pod, snapshot: Snapshot, now: datetime, *, second_copy: bool) -> Obstacle | None:
    preview = snapshot.preview_of(pod)
    if preview is None or not preview.unwritable:
        return None
    message = f"Pod {pod.key} stays, since Berth may not annotate it or its replacement: {preview.unwritable}"
    return Obstacle(NOT_RELEASED if second_copy else UNWRITABLE, message, due=now + ASK_AGAIN_AFTER)


def unchecked(pod: Pod, snapshot: Snapshot, *, second_copy: bool) -> list[str]:
    preview = snapshot.preview_of(pod)
    needed: list[type[Object]] = [*(MAY_OBJECT_TO_A_RELEASE if second_copy else (Service,)), MovePolicy]
    needed += [EndpointSlice] if snapshot.known_under(Service, "no selector", pod.namespace) else []
    needed += [VolumeAttachment] if pod.volume_claims else []
    needed += [CSIDriver, CSIStorageCapacity] if any(volume.ephemeral for volume in pod.spec.volumes) else []
    notes = [*(preview.unchecked if preview else ())]
    if preview is None and (owner := unknown_controller(pod, snapshot)):
        notes.append(f"whether its {owner.kind} replaces it, and with what")
    notes += _of_its_owner(pod, snapshot, second_copy=second_copy)
    notes += unchecked_placement(as_recreated(pod, snapshot), snapshot)
    if not (preview and preview.replacement.other_gates) and pod.labels.get(keys.KUEUE_MANAGED) == "true":
        notes.append(f"whether Kueue has the quota to admit {'a second copy' if second_copy else 'its replacement'}")
    notes += [] if pod.ready else ["whether its replacement gets Ready, since it is not Ready itself"]
    unread = ", ".join(kind.__name__ for kind in needed if not snapshot.has(kind))
    return notes + ([f"the kinds {unread}, which could not be read"] if unread else [])


def _of_its_owner(pod: Pod, snapshot: Snapshot, *, second_copy: bool) -> Iterator[str]:
    workload, profile = workload_of(pod, snapshot), profile_of(pod, snapshot)
    if profile.owner and not workload_kind(workload) and not snapshot.workload(pod.namespace, workload):
        yield f"what {workload.kind} {workload.name} says of its pods, since it could not be read"
    if profile.may_not_replace:
        yield f"whether its {workload.kind or 'owner'} wants a replacement"
    if second_copy and not has_a_ready_sibling(pod, snapshot) and rollouts_would_not_wait(pod, workload, snapshot):
        yield "whether its replacement can be Ready beside it; if not, there is downtime"
