"""The pod that a controller would ask the API server for, as whole JSON: admission may read any field."""

from berth.api import keys
from berth.api.meta import Json, Reference, to_json
from berth.api.pod import Pod
from berth.api.workloads import StatefulSet
from berth.model.snapshot import workload_kind

# What a controller adds to its template for one pod, and will add again for the next.
_IDENTITY = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
)
_NOT_TO_BE_ASKED_FOR = ("nodeName", "ephemeralContainers", "priority", "preemptionPolicy", "overhead")


def earlier_revision(pod: Pod, controller: Json) -> str:
    """The ControllerRevision from which a StatefulSet would remake the pod, if that is not its template."""
    spec, status = controller["spec"], controller.get("status", {})
    strategy, ordinal = spec.get("updateStrategy", {}), pod.name.rpartition("-")[2]
    if strategy.get("type") != "RollingUpdate" or status.get("currentRevision") == status.get("updateRevision"):
        return ""
    rolling = strategy.get("rollingUpdate")
    held_back = status.get("currentReplicas", 0) if rolling is None else rolling.get("partition", 0)
    below = ordinal.isdecimal() and int(ordinal) < spec.get("ordinals", {}).get("start", 0) + held_back
    return str(status.get("currentRevision", "")) if below else ""


def from_template(pod: Pod, controller: Json, revision: Json | None = None) -> Json:
    """`revision` is the data of the `earlier_revision`."""
    template = (revision or controller)["spec"]["template"]
    given, spec = template.get("metadata", {}), template["spec"]
    labels = given.get("labels", {}) | {key: pod.labels[key] for key in _IDENTITY if key in pod.labels}
    marks = given.get("annotations", {}) | {key: pod.annotations[key] for key in _IDENTITY if key in pod.annotations}
    if pod.controller and pod.controller.kind == "StatefulSet":
        labels[keys.REVISION_HASH] = earlier_revision(pod, controller) or controller.get("status", {}).get(
            "updateRevision", ""
        )
        spec = _with_identity(spec, pod.name, controller["spec"])
    return _manifest(pod, labels, marks, spec)


def next_replica(workload_spec: Json, namespace: str) -> Json:
    """The template of one more pod. That gets new claims, just as an ephemeral volume does."""
    template = workload_spec["template"]
    given, spec = template.get("metadata", {}), template["spec"]
    claims = {claim["metadata"]["name"]: claim["spec"] for claim in workload_spec.get("volumeClaimTemplates", ())}
    volumes = [volume for volume in spec.get("volumes", ()) if volume.get("name") not in claims]
    volumes += ({"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": each}}} for name, each in claims.items())
    metadata = {"namespace": namespace, "labels": given.get("labels", {}), "annotations": given.get("annotations", {})}
    return {"metadata": metadata, "spec": spec | {"volumes": volumes}}


def from_itself(pod: Pod, whole: Json) -> Json:
    """For want of a template."""
    spec = {field: value for field, value in whole["spec"].items() if field not in _NOT_TO_BE_ASKED_FOR}
    return _manifest(pod, pod.labels, pod.annotations, spec)


def is_up_to_date(pod: Pod, asked: Pod) -> bool:
    """Whether it was made from the template that gives `asked`. A bare ReplicaSet's pods do not show that."""
    if keys.REVISION_HASH in asked.labels:
        return asked.labels[keys.REVISION_HASH] == pod.labels.get(keys.REVISION_HASH)
    return keys.TEMPLATE_HASH in asked.labels or (pod.controller is not None and pod.controller.kind == "Job")


def _with_identity(spec: Json, name: str, stateful_set: Json) -> Json:
    claims = [claim["metadata"]["name"] for claim in stateful_set.get("volumeClaimTemplates", ())]
    volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": f"{claim}-{name}"}} for claim in claims]
    volumes += [volume for volume in spec.get("volumes", ()) if volume["name"] not in claims]
    return spec | {"volumes": volumes, "hostname": name, "subdomain": stateful_set.get("serviceName", "")}


def _manifest(pod: Pod, labels: dict[str, str], annotations: dict[str, str], spec: Json) -> Json:
    """Its own name is taken. Webhooks read a set and an ordinal from names, and read the same from `db-01`."""
    stem, _, ordinal = pod.name.rpartition("-")
    maker = pod.controller or Reference()
    numbered = ordinal.isdecimal() and workload_kind(maker) in (StatefulSet, None)
    metadata = {
        **({"name": f"{stem}-0{ordinal}"} if stem and numbered else {}),
        "generateName": f"{maker.name}-",
        "namespace": pod.namespace,
        "labels": labels,
        "annotations": annotations,
        "ownerReferences": [to_json(maker)],
    }
    return {"metadata": metadata, "spec": spec}
