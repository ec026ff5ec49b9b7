"""A cluster on a stage in which everything goes well, one event at a time. It places pods by CPU and node affinity."""

from berth.api import keys
from berth.api.meta import to_json
from berth.api.workloads import ReplicaSet, StatefulSet

_NO_ROOM = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no cpu"}


def next_event(stage):
    """Plays one step of a workload's controller, a kubelet or the scheduler; or else lets a second pass."""
    for controller in (*stage.snapshot[ReplicaSet], *stage.snapshot[StatefulSet]):
        if manifest := _missing_pod(stage, controller):
            return stage.add(manifest, uid=f"{manifest['metadata']['name']}-new")
    for pod in stage.snapshot.pods:
        if pod.terminating:
            return stage.remove(pod)
        if pod.released and pod.controller:
            return stage.orphan(pod)
        if pod.node and not pod.ready and not pod.hold_role:
            return stage.make_ready(pod)
        if not pod.node and not pod.gated:
            if node := _node_for(stage, pod):
                return stage.bind(pod, node)
            if not pod.unschedulable_message:
                return stage.patch(pod, status={"conditions": [_NO_ROOM]})
    return stage.advance(1)


def _missing_pod(stage, controller):
    body = next(each for each in stage.manifests() if each["metadata"]["uid"] == controller.uid)
    pods, stateful = stage.snapshot.children(controller.uid), isinstance(controller, StatefulSet)
    if sum(stateful or not (pod.terminating or pod.released) for pod in pods) >= controller.spec.replicas:
        return None
    template = body["spec"]["template"]
    owner = to_json(controller.reference) | {"apiVersion": "apps/v1", "kind": body["kind"], "controller": True}
    latest = max(int(each["metadata"]["resourceVersion"]) for each in stage.manifests())
    metadata = {
        "name": f"{controller.name}-{0 if stateful else f'v{latest}'}",
        "labels": template["metadata"]["labels"] | body["spec"]["selector"]["matchLabels"],
        "ownerReferences": [owner | {"namespace": ""}],
    }
    return {"kind": "Pod", "metadata": metadata, "spec": template["spec"] | {"schedulingGates": [{"name": keys.GATE}]}}


def _node_for(stage, pod):
    required, nominated = pod.spec.affinity.node_affinity.required, pod.status.nominated_node_name
    for node in sorted(stage.snapshot.nodes, key=lambda node: (node.name != nominated, node.name)):
        used = sum(each.room["cpu"] for each in (pod, *stage.snapshot.pods_on(node.name)))
        allowed = not node.spec.unschedulable and (required is None or required.matches(node.name, node.labels))
        if allowed and used <= 1000 * int(node.status.allocatable["cpu"]):
            return node.name
    return ""
