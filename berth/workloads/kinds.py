"""Which behaviour each kind of controller has, and the questions that the rest of Berth asks of it."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from berth.api import keys
from berth.api.meta import Reference, find_condition
from berth.api.pod import Pod
from berth.api.podspec import ClaimSource, Volume
from berth.api.profiles import BELONGS_TO_NODE, GROUP, REPLACED, RUNS_TO_COMPLETION
from berth.api.times import EPOCH
from berth.api.workloads import (
    DaemonSet,
    Deployment,
    Job,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    Workload,
    workload_kind,
)
from berth.model.snapshot import Snapshot, of_a_pod
from berth.workloads.behavior import Behavior, NoSuccessor, Removal, Rollout, from_its_template, newest_last, placed
from berth.workloads.deployment import DeploymentBehavior, ReplicaSetBehavior
from berth.workloads.job import JobBehavior
from berth.workloads.pods import live_migrates, profile_of
from berth.workloads.statefulset import StatefulSetBehavior


class _Bare(Behavior):
    replaces_elsewhere = False


class _OwnedByNode(_Bare):
    has_scale = False


class _Daemon(_OwnedByNode):
    belongs_to_node = True


_UNKNOWN = Behavior()
_BEHAVIORS: dict[str, Behavior] = {
    "Deployment": DeploymentBehavior(),
    "ReplicaSet": ReplicaSetBehavior(),
    "ReplicationController": ReplicaSetBehavior(),
    "StatefulSet": StatefulSetBehavior(),
    "Job": JobBehavior(),
    "DaemonSet": _Daemon(),
    "Node": _OwnedByNode(),
    "": _Bare(),
}


def behavior_of(controller: Reference | None) -> Behavior:
    """Another API group's StatefulSet or DaemonSet is taken to act like Kubernetes' own, but not its Job."""
    behavior = _BEHAVIORS.get(controller.kind if controller else "", _UNKNOWN)
    return _UNKNOWN if behavior.runs_to_completion and controller and not workload_kind(controller) else behavior


def is_daemon_or_mirror(pod: Pod) -> bool:
    """The pods that `kubectl drain` never evicts."""
    return keys.MIRROR in pod.annotations or behavior_of(pod.controller).belongs_to_node


@of_a_pod
def belongs_to_its_node(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether the pod is needed only while its node is, and so needs no room on another."""
    return is_daemon_or_mirror(pod) or profile_of(pod, snapshot).behavior == BELONGS_TO_NODE


def reuses_names(pod: Pod, snapshot: Snapshot) -> bool:
    return behavior_of(pod.controller).reuses_names or profile_of(pod, snapshot).reuses_names


def runs_to_completion(pod: Pod, snapshot: Snapshot) -> bool:
    return behavior_of(pod.controller).runs_to_completion or profile_of(pod, snapshot).behavior == RUNS_TO_COMPLETION


def must_finish(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether its profile says that it runs to completion. If it may be retried, a Job with a retry left will do so."""
    profile = profile_of(pod, snapshot)
    if profile.behavior != RUNS_TO_COMPLETION:
        return False
    behavior, job = behavior_of(pod.controller), snapshot.controller_of(pod)
    asks_its_job = profile.may_retry and behavior.runs_to_completion
    return not (asks_its_job and job and not behavior.lack_of_successor(pod, job, snapshot, Removal(EPOCH)))


def why_it_pins_its_node(pod: Pod, snapshot: Snapshot) -> str:
    """Why Berth never chooses to move the pod, though a drain or a user may ask for that; empty if it may choose it."""
    profile = profile_of(pod, snapshot)
    pins = profile.behavior not in ("", REPLACED, GROUP)
    return f"its profile {profile.name} has the behavior {profile.behavior}" if pins else ""


@of_a_pod
def named_node(pod: Pod, snapshot: Snapshot) -> str:
    """The `nodeName` in the controller's template, with which a replacement bypasses the scheduler and any cordon."""
    known = pod.controller and snapshot.has_kind_of(pod.controller)
    return controller.spec.template.spec.node_name if known and (controller := snapshot.controller_of(pod)) else ""


def lack_of_successor(pod: Pod, snapshot: Snapshot, removal: Removal) -> NoSuccessor | None:
    """A controller that Berth does not know is taken to replace its pods, unless they are made to run once."""
    if pod.node and must_finish(pod, snapshot):
        once = f"it runs to completion, by its profile {profile_of(pod, snapshot).name}"
        return NoSuccessor(f"{once}. In a drain, --wait-for-jobs lets it finish, and --force evicts it")
    if pod.node and (owner := unknown_controller(pod, snapshot)) and _runs_once(pod):
        once = f"it is made to run once (restartPolicy {pod.spec.restart_policy})"
        unknown = f"Berth cannot tell whether {owner.kind} {owner.name} would try again"
        return NoSuccessor(f"{once}, and {unknown}. {_profile_for(owner)}")
    controller = snapshot.controller_of(pod) if pod.node else None
    if controller is None:
        return None
    if why := makes_no_more_pods(controller):
        return NoSuccessor(why)
    if profile_of(pod, snapshot).live_migrates and not (live_migrates(pod, snapshot) or controller.controller):
        which = f"{controller.typed_reference.kind} {controller.name}"
        return NoSuccessor(f"an eviction would stop it and not migrate it, and nothing would start {which} again")
    return behavior_of(pod.controller).lack_of_successor(pod, controller, snapshot, removal)


def _profile_for(owner: Reference) -> str:
    group = owner.api_version.rpartition("/")[0]
    match = f"ownerGroup: {group}, " * bool(group) + f"ownerKind: {owner.kind}"
    profile = f"workloads: [{{name: {owner.kind.lower()}, match: {{{match}}}, behavior: {REPLACED}}}]"
    return f"If it would, say so in the configuration: {profile}. For a helper of the node, use {BELONGS_TO_NODE}"


def restarts_work(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether the pod runs to completion, so that its replacement would have to begin again."""
    by_its_policy = _runs_once(pod) and not profile_of(pod, snapshot)
    return pod.active and bool(pod.node) and (by_its_policy or runs_to_completion(pod, snapshot))


def _runs_once(pod: Pod) -> bool:
    return pod.spec.restart_policy in ("Never", "OnFailure")


def unknown_controller(pod: Pod, snapshot: Snapshot) -> Reference | None:
    """The pod's controller, if it is no kind of Kubernetes' own and no profile says what it does."""
    owner = pod.controller
    custom = owner and not workload_kind(owner) and behavior_of(owner).replaces_elsewhere
    return owner if custom and not profile_of(pod, snapshot) else None


def makes_no_more_pods(controller: Workload) -> str:
    """Why the controller creates no more pods; empty if it does."""
    name, status = f"{controller.typed_reference.kind} {controller.name}", controller.status
    ends = ("Complete", "SuccessCriteriaMet", "Failed", "FailureTarget") if isinstance(controller, Job) else ()
    if controller.terminating:
        return f"{name} is being deleted"
    if any(find_condition(status.conditions, end).status == "True" for end in ends):
        return f"{name} has ended"
    if controller.spec.suspend:
        return f"{name} is suspended"
    if status.succeeded and controller.spec.completions is None:
        return f"{name} starts no more pods, now that one has succeeded"
    return ""


def after_losing(pod: Pod, snapshot: Snapshot) -> list[Workload]:
    controller = snapshot.controller_of(pod) if pod.active else None
    return behavior_of(pod.controller).after_losing(controller) if controller else []


class MissingReplicas(NamedTuple):
    workload: Reference
    model: Pod
    number: int


def rollouts(snapshot: Snapshot) -> Iterator[Rollout]:
    workloads = _all(snapshot, Deployment, StatefulSet, ReplicaSet)
    return filter(None, (behavior_of(each.typed_reference).rollout(each, snapshot) for each in workloads))


def surging_daemons(snapshot: Snapshot) -> Iterator[Pod]:
    """The pods of the DaemonSets that start a new pod on a node before they stop the old one."""
    for daemons in _all(snapshot, DaemonSet):
        if (strategy := daemons.spec.update_strategy).rolling_update.max_surge and strategy.surges:
            yield from placed(snapshot.children(daemons.uid))


def missing_replicas(snapshot: Snapshot) -> Iterator[MissingReplicas]:
    """The replicas that have no pod, as when a quota refuses them or a StatefulSet waits for an earlier pod."""
    for workload in _all(snapshot, ReplicaSet, StatefulSet, ReplicationController):
        pods = [pod for pod in snapshot.children(workload.uid) if pod.active]
        if (count := (workload.spec.replicas or 0) - len(pods)) > 0:
            model = max(pods, key=newest_last) if pods else from_its_template(workload)
            if isinstance(workload, StatefulSet):  # Each pod has its own PersistentVolumeClaims.
                model = replace(model, spec=replace(model.spec, volumes=()))
            yield MissingReplicas(workload.typed_reference, model, count)


def without_pods(snapshot: Snapshot) -> Iterator[tuple[Reference, Pod]]:
    """The workloads that are scaled to 0 or suspended, each with the first pod that it would make."""
    for workload in _all(snapshot, Deployment, StatefulSet, ReplicationController, ReplicaSet, Job):
        if (workload.spec.replicas == 0 or workload.spec.suspend) and not workload.is_history:
            pod, first = from_its_template(workload), f"{workload.name}-{workload.spec.ordinals.start}"
            names = (claim.metadata.name for claim in workload.spec.volume_claim_templates)
            own = (Volume(name, persistent_volume_claim=ClaimSource(f"{name}-{first}")) for name in names)
            yield workload.typed_reference, replace(pod, spec=replace(pod.spec, volumes=(*pod.spec.volumes, *own)))


def _all(snapshot: Snapshot, *kinds: type[Workload]) -> Iterator[Workload]:
    for kind in (kind for kind in kinds if snapshot.has(kind)):
        yield from sorted((each for each in snapshot[kind] if not each.terminating), key=lambda each: each.key)


def pods_awaiting_their_turn(snapshot: Snapshot) -> Iterator[Pod]:
    workloads = _all(snapshot, StatefulSet, Job, Deployment)
    return filter(None, (behavior_of(each.typed_reference).pod_to_come(each, snapshot) for each in workloads))
