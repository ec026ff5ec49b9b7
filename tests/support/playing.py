"""A cluster on a stage in which everything goes well, one event at a time. It places pods by CPU and labels."""

from itertools import count

from berth.api import keys
from berth.api.meta import to_json
from berth.api.selectors import NodeSelector
from berth.api.workloads import ReplicaSet, StatefulSet
from berth.fit.topology import own_node_rules

_NO_ROOM = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no cpu"}


def next_event(stage, is_broken=lambda _: False):
    """Plays one step of a workload's controller, a kubelet or the scheduler; or else lets a second pass."""
    for controller in (*stage.snapshot[ReplicaSet], *stage.snapshot[StatefulSet]):
        if manifest := _missing_pod(stage, controller):
            return stage.add(manifest, uid=f"{manifest['metadata']['name']}-new-{_latest(stage)}")
    for pod in stage.snapshot.pods:
        if pod.terminating:
            return stage.remove(pod)
        if pod.released and pod.controller:
            return stage.orphan(pod)
        if pod.node and pod.active and not (pod.ready or pod.hold_role or is_broken(pod)):
            return stage.make_ready(pod)
        if not pod.node and not pod.gated:
            if node := _node_for(stage, pod):
                return stage.bind(pod, node)
            if not pod.unschedulable_message:
                return stage.patch(pod, status={"conditions": [_NO_ROOM]})
    return stage.advance(1)


def _missing_pod(stage, controller):
    pods, stateful = stage.snapshot.children(controller.uid), isinstance(controller, StatefulSet)
    if sum(stateful or not (pod.terminating or pod.released) for pod in pods) >= controller.spec.replicas:
        return None
    body = stage.store.bodies[type(controller), controller.key]
    template = body["spec"]["template"]
    owner = to_json(controller.reference) | {"apiVersion": "apps/v1", "kind": body["kind"], "controller": True}
    names = (f"{controller.name}-{n}" for n in count()) if stateful else [f"{controller.name}-v{_latest(stage)}"]
    metadata = {
        "name": next(name for name in names if name not in {pod.name for pod in pods}),
        "labels": template["metadata"]["labels"] | body["spec"]["selector"]["matchLabels"],
        "ownerReferences": [owner | {"namespace": ""}],
    }
    return {"kind": "Pod", "metadata": metadata, "spec": template["spec"] | {"schedulingGates": [{"name": keys.GATE}]}}


def _latest(stage):
    return max(int(each["metadata"]["resourceVersion"]) for each in stage.manifests())


def _node_for(stage, pod):
    rules, preferred = own_node_rules(pod), pod.spec.affinity.node_affinity.preferred

    def rank(node):
        is_preferred = any(NodeSelector((each.preference,)).matches(node.name, node.labels) for each in preferred)
        return node.name != pod.status.nominated_node_name, not is_preferred, node.name

    for node in sorted(stage.snapshot.nodes, key=rank):
        nominees = (each for each in stage.snapshot.nominees(node.name) if each.spec.priority >= pod.spec.priority)
        used = sum(
            each.room["cpu"]
            for each in {p.uid: p for p in (pod, *nominees, *stage.snapshot.pods_on(node.name))}.values()
        )
        allowed = not node.spec.unschedulable and (rules is None or rules.matches(node.name, node.labels))
        if allowed and used <= 1000 * int(node.status.allocatable["cpu"]):
            return node.name
    return ""
