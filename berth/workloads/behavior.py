"""The interface for everything that depends on the kind of a pod's controller."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from berth.api.meta import Json, Metadata, Reference, to_json
from berth.api.pod import Pod
from berth.api.podspec import PodSpec
from berth.api.workloads import Workload, workload_kind
from berth.model.snapshot import Snapshot
from berth.workloads.pods import pods_in


class NoSuccessor(NamedTuple):
    """Why a pod would not be replaced."""

    why: str
    passes: bool = False
    until: datetime | None = None


class Removal(NamedTuple):
    now: datetime
    evicts: bool = True
    """Whether the eviction API is used, which alone sets the pod's DisruptionTarget condition."""


class Rollout(NamedTuple):
    workload: Reference
    pod: Pod
    """One of the pods that the rollout would replace."""
    surges: bool
    """Whether a new pod starts before an old one has gone."""
    paused_at: PodSpec | None = None
    """The template of a paused Deployment, which no pod may have yet."""


class Behavior:
    """The defaults are for a kind that Berth does not know, such as an operator's."""

    belongs_to_node = False
    replaces_elsewhere = True
    """Whether a pod that is removed gets a replacement that may run on another node."""
    replaces_at_once = False
    """Whether the replacement is created while the pod is still stopping, from a template that all pods share."""
    reuses_names = False
    runs_to_completion = False
    has_scale = True
    release_label = ""
    """The label without which a pod's controller lets it go, and replaces it while it goes on serving."""

    def replicas(self, workload: Reference, snapshot: Snapshot) -> int:
        """If the kind has no `replicas` or is not watched, those of its ReplicaSets, or else the number of its pods."""
        found = snapshot.workload(workload.namespace, workload)
        if found and found.spec.replicas is not None:
            return found.spec.replicas
        if declared := sum(each.spec.replicas or 0 for each in snapshot.replica_sets_of(workload.uid)):
            return declared
        pods = pods_in(workload, snapshot)
        # A pod that is stopping counts until it has a successor, which its controller may make only once it has gone.
        made = sorted(pod.created for pod in pods if pod.active)
        count, stopping = len(made), (pod for pod in pods if pod.terminating and not pod.finished)
        for pod in sorted(stopping, key=lambda pod: pod.deleted_at, reverse=True):
            if made and made[-1] >= pod.deleted_at and made[-1] > pod.created:
                made.pop()
            else:
                count += 1
        return count

    def lack_of_successor(
        self, pod: Pod, controller: Workload, snapshot: Snapshot, removal: Removal
    ) -> NoSuccessor | None:
        return None

    def after_losing(self, controller: Workload) -> list[Workload]:
        """The controller as it will be after losing a pod; empty if that does not change it."""
        return []

    def earlier_revision(self, pod: Pod, controller: Json) -> str:
        """The ControllerRevision from which the pod would be made again, if that is not the template."""
        return ""

    def with_identity(self, pod: Pod, controller: Json, spec: Json) -> tuple[dict[str, str], Json]:
        """The labels that the controller adds to its template for this pod, and the pod's spec."""
        if workload_kind(pod.controller or Reference()):
            return {}, spec
        named = {volume["name"] for volume in spec.get("volumes", ())}  # An operator may add each pod's own claims.
        own = [to_json(each) for each in pod.spec.volumes if each.persistent_volume_claim and each.name not in named]
        return {}, spec | {"volumes": [*spec.get("volumes", ()), *own]}

    def rollout(self, workload: Workload, snapshot: Snapshot) -> Rollout | None:
        return None

    def pod_to_come(self, workload: Workload, snapshot: Snapshot) -> Pod | None:
        """A pod that the controller has yet to create: in its turn, or after a backoff."""
        return None

    def no_surge(self, workload: Reference) -> str:
        """Why a pod must not have a second copy, if no label releases it."""
        return f"it belongs to {workload.kind or 'nothing'} {workload.name}".strip() + ", and not to a Deployment"


def from_its_template(workload: Workload) -> Pod:
    template = workload.spec.template
    return Pod(Metadata(namespace=workload.namespace, labels=template.metadata.labels), template.spec)


def newest_last(pod: Pod) -> tuple[object, ...]:
    return pod.created, pod.name


def placed(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.active and pod.node]
