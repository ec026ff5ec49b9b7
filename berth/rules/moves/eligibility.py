"""Whether a job can be carried out at all."""

from berth.api import keys
from berth.api.config import Protections
from berth.api.job import AUTO, EVICT_DIRECTLY, RESERVATION_FIRST, SURGE, PodMigrationJob
from berth.api.pod import Pod
from berth.api.selectors import NodeSelector, Requirement
from berth.rules.jobs.endings import Ending, failure, forbidden
from berth.rules.placement.topology import own_node_rules
from berth.rules.placement.volumes import volume_restrictions
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.overlap import crowds_itself_out, no_surge
from berth.rules.workloads.protections import protections, waived_by
from berth.rules.workloads.replacement import replacement_of

_HOSTNAME = "kubernetes.io/hostname"


def target(job: PodMigrationJob, snapshot: Snapshot) -> Pod | None:
    """The pod that a job which has not started is about."""
    pod = snapshot.pods.get(job.spec.pod_ref.key)
    return pod if pod and job.pod_uid in ("", pod.uid) else None


def mode_for(job: PodMigrationJob, pod: Pod, snapshot: Snapshot) -> str:
    if job.spec.mode in (AUTO, SURGE) and not pod.node:
        return RESERVATION_FIRST  # A Pending pod has nothing to overlap with.
    if job.spec.mode == AUTO:
        return RESERVATION_FIRST if no_surge(pod, snapshot) or crowds_itself_out(pod, snapshot) else SURGE
    return job.spec.mode or RESERVATION_FIRST


def refusal(job: PodMigrationJob, snapshot: Snapshot, config: Protections) -> Ending | None:
    pod, key = target(job, snapshot), job.spec.pod_ref.key
    if pod is None:
        state = "is now another pod, with another UID" if snapshot.pods.get(key) else "does not exist"
        return failure("MissingPod", f"Pod {key} {state}")
    if other := snapshot.job_moving(pod):
        return forbidden(f"Pod {key} is already being moved by job {other.name}")
    why = objection(job, pod, job.spec.mode, snapshot, config)
    return forbidden(why) if why else None


def objection(job: PodMigrationJob, pod: Pod, mode: str, snapshot: Snapshot, config: Protections) -> str:
    """Why the pod must not be moved in this mode; empty if it may."""
    if pod.hold_role:
        return f"Pod {pod.key} is a hold; delete or edit its Reservation instead"
    evicts = pod.node or mode == EVICT_DIRECTLY
    if evicts and (reasons := protections(pod, snapshot, config, waived_by(job, config))):
        return f"Pod {pod.key} is protected: {'; '.join(reasons)}"
    if mode == EVICT_DIRECTLY:
        return ""
    if why := no_handover(pod, snapshot):
        return f"Room cannot be handed over for pod {pod.key}: {why}. Mode EvictDirectly evicts it without room"
    if why := tied_to_its_node(pod, snapshot, job.may_return):
        return f"Pod {pod.key} can run nowhere but on node {pod.node}: {why}"
    if mode == SURGE and pod.node and (why := no_surge(pod, snapshot)):
        return f"Pod {pod.key} cannot surge: {why}"
    return ""


def tied_to_its_node(pod: Pod, snapshot: Snapshot, may_return: bool) -> str:
    """Only rules that name the node count. A zone with one node in it may get another."""
    node, replacement = snapshot.nodes.get(pod.node), replacement_of(pod)
    controller = snapshot.workload(pod.namespace, pod.controller) if pod.controller else None
    if node is None:
        return ""
    if controller and controller.spec.template.spec.node_name:
        return "its template sets nodeName"
    if may_return:
        return ""

    def names_it(requirement: Requirement) -> bool:
        own = node.labels.get(requirement.key, node.name) if requirement.key == _HOSTNAME else node.name
        return requirement.operator == "In" and requirement.values == (own,)

    def only_here(nodes: NodeSelector | None) -> bool:
        terms = nodes.node_selector_terms if nodes else ()
        return bool(terms) and all(any(map(names_it, t.match_expressions + t.match_fields)) for t in terms)

    if any(only_here(rule.nodes) for rule in volume_restrictions(replacement, snapshot)):
        return "it has a local volume"
    return "its node selector or affinity names that node" if only_here(own_node_rules(replacement)) else ""


def no_handover(pod: Pod, snapshot: Snapshot) -> str:
    """Why reserved room could not reach the pod's replacement; empty if it could."""
    if pod.namespace in keys.UNGATED_NAMESPACES:
        return f"the webhook never sees pods in {pod.namespace}"
    if snapshot.namespace_labels(pod.namespace).get(keys.IGNORE) == "true":
        return f"namespace {pod.namespace} is labelled {keys.IGNORE}"
    if pod.ignores_reservations:
        return f"it is labelled {keys.RESERVATION_IGNORED}"
    if pod.spec.resource_claims:
        return "its dynamic resource (DRA) claims cannot be held"
    if not pod.active:
        return "it has finished or is terminating, so its replacement is not waiting for it"
    if pod.node and pod.controller is None:
        return "it has no controller, so nothing recreates it"
    if pod.controller and pod.controller.kind in ("DaemonSet", "Node"):
        return "its replacement is tied to the same node"
    return ""
