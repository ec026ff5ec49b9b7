"""A StatefulSet makes a pod again under the same name, with the same claims, and perhaps only in its turn."""

from berth.api import keys
from berth.api.meta import Json, Reference, object_key
from berth.api.pod import Pod
from berth.api.workloads import Workload
from berth.model.snapshot import Snapshot
from berth.workloads.behavior import Behavior, NoSuccessor, Removal, Rollout, from_its_template, placed
from berth.workloads.pods import available_from


class StatefulSetBehavior(Behavior):
    reuses_names = True

    def lack_of_successor(
        self, pod: Pod, controller: Workload, snapshot: Snapshot, removal: Removal
    ) -> NoSuccessor | None:
        spec, suffix = controller.spec, pod.name.rpartition("-")[2]
        if not suffix.isdecimal() or spec.replicas is None:
            return None
        if int(suffix) not in range(spec.ordinals.start, spec.ordinals.start + spec.replicas):
            return NoSuccessor(f"StatefulSet {controller.name} is being scaled down past it")
        for ordinal in range(spec.ordinals.start, int(suffix)) if spec.pod_management_policy != "Parallel" else ():
            name = f"{controller.name}-{ordinal}"
            peer = snapshot.pods.get(object_key(pod.namespace, name))
            since = available_from(peer, snapshot) if peer else None
            if since is None or removal.now < since:
                why = f"StatefulSet {controller.name} creates its pods in order, and {name} is not available"
                return NoSuccessor(why, passes=True, until=since)
        return None

    def earlier_revision(self, pod: Pod, controller: Json) -> str:
        spec, status = controller["spec"], controller.get("status", {})
        strategy, ordinal = spec.get("updateStrategy", {}), pod.name.rpartition("-")[2]
        if strategy.get("type") != "RollingUpdate" or status.get("currentRevision") == status.get("updateRevision"):
            return ""
        rolling = strategy.get("rollingUpdate")
        held_back = status.get("currentReplicas", 0) if rolling is None else rolling.get("partition", 0)
        below = ordinal.isdecimal() and int(ordinal) < spec.get("ordinals", {}).get("start", 0) + held_back
        return str(status.get("currentRevision", "")) if below else ""

    def with_identity(self, pod: Pod, controller: Json, spec: Json) -> tuple[dict[str, str], Json]:
        revision = self.earlier_revision(pod, controller) or controller.get("status", {}).get("updateRevision", "")
        claims = [claim["metadata"]["name"] for claim in controller["spec"].get("volumeClaimTemplates", ())]
        volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": f"{claim}-{pod.name}"}} for claim in claims]
        volumes += [volume for volume in spec.get("volumes", ()) if volume["name"] not in claims]
        own = {"volumes": volumes, "hostname": pod.name, "subdomain": controller["spec"].get("serviceName", "")}
        return {keys.REVISION_HASH: revision}, spec | own

    def rollout(self, workload: Workload, snapshot: Snapshot) -> Rollout | None:
        highest = max(placed(snapshot.children(workload.uid)), key=lambda pod: (len(pod.name), pod.name), default=None)
        return Rollout(workload.typed_reference, highest, surges=False) if highest else None

    def pod_to_come(self, workload: Workload, snapshot: Snapshot) -> Pod | None:
        lacks_one = len(snapshot.children(workload.uid)) < (workload.spec.replicas or 0)
        return from_its_template(workload) if lacks_one else None

    def no_surge(self, workload: Reference) -> str:
        return "a StatefulSet never runs two pods of one name"
