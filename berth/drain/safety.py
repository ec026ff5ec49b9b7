"""Whether a drained node is safe to power off, and the node conditions that say so."""

from collections.abc import Callable
from datetime import datetime, timedelta

from berth.api import keys
from berth.api.config import Protections
from berth.api.core import Node, Service
from berth.api.drain import DRAIN_IN_PROGRESS, DRAINED, Departure, NodeDrain
from berth.api.job import EVICT_DIRECTLY, PENDING, SUCCEEDED, PodMigrationJob
from berth.api.meta import Condition, find_condition, oldest_first
from berth.api.pod import Pod
from berth.api.storage import PersistentVolumeClaim, VolumeAttachment
from berth.api.times import format_time, whole_second
from berth.drain.nodes import has_rebooted, node_of
from berth.model import wakeups
from berth.model.plan import Plan, SetConditions, annotate, independently, with_condition
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait
from berth.move.steps.replacing import SERVICE_DOWN, empty_service, serving_since
from berth.move.verdict.limits import workload_waits
from berth.plan.drain_pods import DrainOptions, Treatment, items_on
from berth.reserve.offers import succeeds
from berth.workloads.kinds import behavior_of, makes_no_more_pods
from berth.workloads.pods import available_from, endpoint_waits, is_available, pods_in, workload_of

PODS_REMAIN = "PodsRemain"

# How long to wait for a replacement from a controller that Berth does not know, as nothing shows that none will come.
_FOR_AN_UNKNOWN_CONTROLLER = timedelta(seconds=30)

_SIGNATURE = f"{NodeDrain.__name__} "  # Starts Berth's messages: other tools may write the same condition types.


def pod_left_on(node: str, drain: NodeDrain, snapshot: Snapshot, *, selected: bool) -> str:
    """The key of a pod that would be lost with the node, among those `selected` by the drain or among all."""
    options = DrainOptions((node,), ignore_daemonsets=True, pod_selector=drain.spec.pod_selector if selected else None)

    def find() -> str:
        items = items_on(node, snapshot, options, Protections())
        left = (item.pod for item in items if item.treatment is not Treatment.IGNORE)
        return next((pod.key for pod in left if not pod.finished), "")

    return snapshot.memo_on(node).once(("left", options.pod_selector), find)


def why_unsafe_again(node: Node, drain: NodeDrain, snapshot: Snapshot) -> tuple[str, str] | None:
    """The reason and the message, if a drained node is no longer safe to power off."""
    if pod := pod_left_on(node.name, drain, snapshot, selected=False):
        return PODS_REMAIN, f"Pod {pod} is on node {node.name}"
    volumes = unused_attachments(node, snapshot)
    return ("VolumesRemain", f"The volume {volumes[0]} is attached to node {node.name}") if volumes else None


def safety_waits(node: str) -> list[Wait]:
    return [wakeups.on_room(node), wakeups.on(VolumeAttachment, concerns=lambda each: each.spec.node_name == node)]


def unused_attachments(node: Node, snapshot: Snapshot) -> list[str]:
    """The volumes that are attached to the node, and that none of its pods uses."""
    claims = [claim for pod in snapshot.pods_on(node.name) for claim in pod.volume_claims]
    in_use = {claim.spec.volume_name for claim in filter(None, map(snapshot[PersistentVolumeClaim].get, claims))}
    attachments = snapshot.known_under(VolumeAttachment, "node", node.name)
    names = {each.spec.source.persistent_volume_name or each.name for each in attachments} - in_use
    # `status.volumesAttached` does not use PersistentVolume names, so it counts only if no pod there has a PVC.
    return sorted(names or ([] if claims else [volume.name for volume in node.status.volumes_attached]))


def left_its_replacement(job: PodMigrationJob) -> bool:
    """Whether the job has ended with its pod gone, and without having seen the replacement available."""
    followed = job.status.phase == SUCCEEDED and job.move.mode != EVICT_DIRECTLY
    replaced = behavior_of(job.move.controller).replaces_elsewhere and not job.move.unready
    return bool(job.status.completion_time and job.move.evict_time and replaced and not followed)


def await_replacement(job: PodMigrationJob, snapshot: Snapshot, now: datetime) -> tuple[bool, Plan]:
    """For a job that `left_its_replacement`: whether to wait for it, and a plan that records when the gap ended."""
    move = job.move
    departure = Departure(move.pod.key, move.workload, move.evict_time or now)
    waits, plan = _await(departure, lambda pod: succeeds(pod, job.purpose, snapshot), snapshot, now)
    if job.status.reason == SERVICE_DOWN:
        plan += Plan(waits=[*endpoint_waits(move.pod.namespace), wakeups.on(Service)])
    if move.down_since and keys.SERVED_AGAIN_AT not in job.annotations and (since := serving_since(job, snapshot, now)):
        plan += Plan(independently(annotate(job, {keys.SERVED_AGAIN_AT: format_time(since)})))
    return waits, plan


def service_still_down(job: PodMigrationJob, snapshot: Snapshot) -> Service | None:
    """The Service that an ended job left without a Ready pod, as long as the workload itself has one."""
    failed = job.status.reason == SERVICE_DOWN and any(pod.ready for pod in pods_in(job.move.workload, snapshot))
    return empty_service(job, snapshot) if failed else None


def departure_of(pod: Pod, snapshot: Snapshot) -> Departure | None:
    """For a pod that was Ready, is terminating, and will be replaced on another node."""
    served = find_condition(pod.status.conditions, "Ready").status == "True"
    missed = pod.terminating and served and behavior_of(pod.controller).replaces_elsewhere
    return Departure(pod.key, workload_of(pod, snapshot), pod.deleted_at) if missed else None


def departure_in(job: PodMigrationJob) -> Departure | None:
    """For a job whose pod somebody else removed before the job could move it."""
    move = job.move
    missed = job.status.reason == "MissingPod" and behavior_of(move.controller).replaces_elsewhere and not move.unready
    return Departure(move.pod.key, move.workload, move.start_time) if missed and move.start_time else None


def await_successor(departure: Departure, snapshot: Snapshot, now: datetime) -> tuple[bool, Plan]:
    return _await(departure, lambda pod: pod.created >= whole_second(departure.since), snapshot, now)


def _await(departure: Departure, is_new: Callable[[Pod], bool], snapshot: Snapshot, now: datetime) -> tuple[bool, Plan]:
    owner = departure.workload
    plan = Plan(waits=workload_waits(owner, snapshot))
    workload = snapshot.workload(owner.namespace, owner)
    if snapshot.has_kind_of(owner) and (workload is None or makes_no_more_pods(workload)):
        return False, plan
    pods = pods_in(owner, snapshot)
    wanted = workload.spec.replicas if workload else None
    if wanted is not None and sum(is_available(pod, snapshot, now) for pod in pods) >= wanted:
        return False, plan
    new = [pod for pod in pods if not pod.terminating and pod.status.phase != "Failed" and is_new(pod)]
    if not new and workload is None:
        due = departure.since + _FOR_AN_UNKNOWN_CONTROLLER
        return now < due, plan + Plan(due=due if now < due else None)
    moments = [moment for pod in pods if (moment := available_from(pod, snapshot)) and moment > now]
    replaced = new and all(pod.finished or is_available(pod, snapshot, now) for pod in new)
    return not replaced, plan + Plan(due=min(moments, default=None))


def berths_conditions(node: Node) -> list[Condition]:
    ours = (each for each in node.status.conditions if each.type in (DRAIN_IN_PROGRESS, DRAINED))
    return [each for each in ours if each.message.startswith(_SIGNATURE)]


def plan_node_conditions(name: str, snapshot: Snapshot, now: datetime) -> Plan:
    node = snapshot.nodes.get(name)
    if node is None:
        return Plan()
    covering = [drain for drain in snapshot.drains_cordoning(name) if _covers(drain, node, snapshot)]
    if not covering:
        removed = [condition.type for condition in berths_conditions(node)]
        waits = [wakeups.on_node_state(name)] if snapshot.drains_cordoning(name) else []
        return Plan([SetConditions(node, (), removed)] if removed else [], waits)
    drain = max(
        covering, key=lambda each: (each.works_on(name), each.states[name].phase != PENDING, oldest_first(each))
    )
    reason, busy = _state(drain, node, snapshot)
    message = f"{_SIGNATURE}{drain.name}" + (f": {drain.spec.reason}" if drain.spec.reason else "")
    conditions = with_condition(node.status.conditions, DRAIN_IN_PROGRESS, busy, reason, message, now)
    conditions = with_condition(conditions, DRAINED, reason == "DrainCompleted", reason, message, now)
    changed = [condition for condition in conditions if condition not in node.status.conditions]
    return Plan([SetConditions(node, changed)] if changed else [], [wakeups.on_node_state(name), *safety_waits(name)])


def _covers(drain: NodeDrain, node: Node, snapshot: Snapshot) -> bool:
    chosen = node_of(drain, node.name, snapshot) is not None and not drain.terminating
    return chosen and node.spec.unschedulable and not has_rebooted(drain, drain.states[node.name], node)


def _state(drain: NodeDrain, node: Node, snapshot: Snapshot) -> tuple[str, bool]:
    """The conditions' reason, and whether the drain is in progress."""
    state = drain.states[node.name]
    if state.phase == DRAINED:
        return (why_unsafe_again(node, drain, snapshot) or ("DrainCompleted",))[0], False
    if state.working or (state.phase == PENDING and not drain.ended):
        return state.phase, True
    return "DrainStopped", False
