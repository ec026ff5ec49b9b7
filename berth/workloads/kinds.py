"""Whether a pod's controller will make another in its place, by one table of controllers."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from berth.api import keys
from berth.api.meta import Metadata, Reference, find_condition, object_key
from berth.api.pod import Pod
from berth.api.podspec import ClaimSource, PodSpec, Volume
from berth.api.workloads import (
    DaemonSet,
    Deployment,
    FailureRule,
    Job,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    Workload,
)
from berth.model.snapshot import Snapshot, workload_kind
from berth.workloads.pods import available_from, pods_in

_SIGNALLED = {137, 143}  # The exit codes after SIGKILL and SIGTERM.
_FATAL = ("FailJob", "FailIndex")

_NO_SURGE = (0, "0", "0%")


class NoSuccessor(NamedTuple):
    """Why no successor would come."""

    why: str
    passes: bool = False
    until: datetime | None = None


class Removal(NamedTuple):
    now: datetime
    evicts: bool = True
    """By the eviction API, which alone marks the pod as disrupted."""


def lack_of_successor(pod: Pod, snapshot: Snapshot, removal: Removal) -> NoSuccessor | None:
    """A controller that Berth does not know is taken to replace its pods, unless they are made to run once."""
    if pod.node and (owner := unknown_controller(pod)) and _runs_once(pod):
        once = f"it is made to run once (restartPolicy {pod.spec.restart_policy})"
        return NoSuccessor(f"{once}, and Berth cannot tell whether {owner.kind} {owner.name} would try again")
    controller = snapshot.workload(pod.namespace, pod.controller) if pod.controller and pod.node else None
    if controller is None:
        return None
    if why := makes_no_more_pods(controller):
        return NoSuccessor(why)
    rule = _RULES.get(type(controller))
    return rule(pod, controller, snapshot, removal) if rule else None


def restarts_work(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether it is running to completion, so that its replacement would have to begin again."""
    of_a_job = pod.controller is not None and workload_kind(pod.controller) is Job
    return pod.active and bool(pod.node) and (of_a_job or _runs_once(pod))


def _runs_once(pod: Pod) -> bool:
    return pod.spec.restart_policy in ("Never", "OnFailure")


def unknown_controller(pod: Pod) -> Reference | None:
    owner = pod.controller
    return owner if owner and not workload_kind(owner) and owner.kind not in ("DaemonSet", "Node") else None


def makes_no_more_pods(controller: Workload) -> str:
    """Why not; empty if it does."""
    name, status = f"{type(controller).__name__} {controller.name}", controller.status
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
    """Its Job, with the retry spent that the move may cost."""
    job = snapshot.workload(pod.namespace, pod.controller) if pod.controller and pod.active else None
    return [replace(job, status=replace(job.status, failed=job.status.failed + 1))] if isinstance(job, Job) else []


def _in_a_stateful_set(pod: Pod, controller: Workload, snapshot: Snapshot, removal: Removal) -> NoSuccessor | None:
    spec, suffix = controller.spec, pod.name.rpartition("-")[2]
    if not suffix.isdecimal() or spec.replicas is None:
        return None
    if int(suffix) not in range(spec.ordinals.start, spec.ordinals.start + spec.replicas):
        return NoSuccessor(f"StatefulSet {controller.name} is being scaled down past it")
    for ordinal in range(spec.ordinals.start, int(suffix)) if spec.pod_management_policy != "Parallel" else ():
        name = f"{controller.name}-{ordinal}"
        since = available_from(peer, snapshot) if (peer := snapshot.pods.get(object_key(pod.namespace, name))) else None
        if since is None or removal.now < since:
            why = f"StatefulSet {controller.name} makes its pods in order, and {name} is not available"
            return NoSuccessor(why, passes=True, until=since)
    return None


def _in_a_job(pod: Pod, job: Workload, snapshot: Snapshot, removal: Removal) -> NoSuccessor | None:
    spec = job.spec
    action = next((rule.action for rule in spec.pod_failure_policy.rules if _may_apply(rule, removal)), "Count")
    if action == "Ignore":
        return None
    if action in _FATAL:
        return NoSuccessor(f"the podFailurePolicy of Job {job.name} may answer its end with {action}")
    earlier = pod.annotations.get(keys.INDEX_FAILURES, "0")
    if (
        spec.backoff_limit_per_index is not None
        and earlier.isdecimal()
        and int(earlier) >= spec.backoff_limit_per_index
    ):
        return NoSuccessor(f"its index in Job {job.name} has no retry left (backoffLimitPerIndex)")
    # Pods that are stopping may be in the count already, or not yet.
    stopping = sum(other.terminating and other.uid != pod.uid for other in snapshot.children(job.uid))
    if spec.backoff_limit is not None and job.status.failed + stopping >= spec.backoff_limit:
        why = f"Job {job.name} has no retry left (backoffLimit {spec.backoff_limit}), and would fail"
        return NoSuccessor(why, passes=job.status.failed < spec.backoff_limit)
    return None


def _may_apply(rule: FailureRule, removal: Removal) -> bool:
    """A pod's exit code cannot be known beforehand, so only a rule that would be fatal is reckoned with."""
    if codes := rule.on_exit_codes:
        listed = set(codes.values)
        return rule.action in _FATAL and bool(_SIGNALLED & listed if codes.operator == "In" else _SIGNALLED - listed)
    return removal.evicts and any((c.type, c.status) == ("DisruptionTarget", "True") for c in rule.on_pod_conditions)


_RULES: dict[type[Workload], Callable[[Pod, Workload, Snapshot, Removal], NoSuccessor | None]] = {
    StatefulSet: _in_a_stateful_set,
    Job: _in_a_job,
}


class Rollout(NamedTuple):
    workload: Reference
    pod: Pod
    """One of those that it would replace."""
    surges: bool
    """Whether a new pod starts before an old one has gone."""
    paused_at: PodSpec | None = None
    """The template of a paused Deployment, which no pod may have yet."""


class Missing(NamedTuple):
    workload: Reference
    model: Pod
    number: int


def rollouts(snapshot: Snapshot) -> Iterator[Rollout]:
    for workload in _all(snapshot, Deployment, StatefulSet):
        reference, strategy = _reference(workload), workload.spec.strategy
        pods = [pod for pod in pods_in(reference, snapshot) if pod.active and pod.node]
        surges = strategy.type != "Recreate" and strategy.rolling_update.max_surge not in _NO_SURGE
        if pods and isinstance(workload, Deployment):
            waiting = workload.spec.template.spec if workload.spec.paused else None
            yield Rollout(reference, max(pods, key=_newest), surges, waiting)
        elif pods:  # It begins with the highest ordinal.
            yield Rollout(reference, max(pods, key=lambda pod: (len(pod.name), pod.name)), False)
    for replica_set in _all(snapshot, ReplicaSet):
        # Other kinds, such as Argo's Rollout, use ReplicaSets as a Deployment does.
        if (owner := replica_set.controller) and snapshot.workload(replica_set.namespace, owner) is None:
            pods = [pod for pod in snapshot.children(replica_set.uid) if pod.active and pod.node]
            above = Reference("", owner.kind, replica_set.namespace, owner.name, replica_set.uid)
            yield from [Rollout(above, max(pods, key=_newest), True)] if pods else ()


def surging_daemons(snapshot: Snapshot) -> Iterator[Pod]:
    """The pods of the DaemonSets that start a new pod on a node before they stop the old one."""
    for daemons in _all(snapshot, DaemonSet):
        if daemons.spec.update_strategy.rolling_update.max_surge not in (None, *_NO_SURGE):
            yield from (pod for pod in snapshot.children(daemons.uid) if pod.active and pod.node)


def missing_replicas(snapshot: Snapshot) -> Iterator[Missing]:
    """As when a quota refuses them, or a StatefulSet waits for an earlier pod."""
    for workload in _all(snapshot, ReplicaSet, StatefulSet, ReplicationController):
        pods = [pod for pod in snapshot.children(workload.uid) if pod.active]
        if (count := (workload.spec.replicas or 0) - len(pods)) > 0:
            model = max(pods, key=_newest) if pods else from_its_template(workload)
            if isinstance(workload, StatefulSet):  # Each of its pods has claims of its own.
                model = replace(model, spec=replace(model.spec, volumes=()))
            yield Missing(_reference(workload), model, count)


def without_pods(snapshot: Snapshot) -> Iterator[tuple[Reference, Pod]]:
    """The workloads that are scaled to 0 or suspended, each with the first pod that it would make."""
    for workload in _all(snapshot, Deployment, StatefulSet, ReplicationController, ReplicaSet, Job):
        history = isinstance(workload, ReplicaSet) and workload.controller
        if (workload.spec.replicas == 0 or workload.spec.suspend) and not history:
            pod, first = from_its_template(workload), f"{workload.name}-{workload.spec.ordinals.start}"
            names = (claim.metadata.name for claim in workload.spec.volume_claim_templates)
            own = (Volume(name, persistent_volume_claim=ClaimSource(f"{name}-{first}")) for name in names)
            yield _reference(workload), replace(pod, spec=replace(pod.spec, volumes=(*pod.spec.volumes, *own)))


def _all(snapshot: Snapshot, *kinds: type[Workload]) -> Iterator[Workload]:
    for kind in (kind for kind in kinds if snapshot.has(kind)):
        yield from sorted((each for each in snapshot[kind] if not each.terminating), key=lambda each: each.key)


def _reference(workload: Workload) -> Reference:
    return Reference("", type(workload).__name__, workload.namespace, workload.name, workload.uid)


def from_its_template(workload: Workload) -> Pod:
    template = workload.spec.template
    return Pod(Metadata(namespace=workload.namespace, labels=template.metadata.labels), template.spec)


def _newest(pod: Pod) -> tuple[object, ...]:
    return pod.created, pod.name


def pods_awaiting_their_turn(snapshot: Snapshot) -> Iterator[Pod]:
    """One for each StatefulSet or Job that lacks a pod, and each `Recreate` Deployment whose old pods are stopping."""
    for each in snapshot[StatefulSet]:
        if not each.terminating and len(snapshot.children(each.uid)) < (each.spec.replicas or 0):
            yield from_its_template(each)
    yield from (from_its_template(job) for job in snapshot[Job] if _is_backing_off(job, snapshot))
    for deployment in snapshot[Deployment]:
        if deployment.spec.strategy.type == "Recreate" and deployment.spec.replicas and not deployment.terminating:
            pods = [pod for pod in pods_in(Reference(uid=deployment.uid), snapshot) if not pod.finished]
            yield from pods[:1] if all(pod.terminating for pod in pods) else ()


def _is_backing_off(job: Job, snapshot: Snapshot) -> bool:
    spec, status = job.spec, job.status
    # Each of a Job's conditions says that it is suspended, or has ended or is about to.
    if not status.failed or job.terminating or spec.suspend or any(c.status == "True" for c in status.conditions):
        return False
    left = (
        spec.parallelism * (not status.succeeded) if spec.completions is None else spec.completions - status.succeeded
    )
    return sum(pod.active for pod in snapshot.children(job.uid)) < min(spec.parallelism, left)
