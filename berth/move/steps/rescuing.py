"""Moving a replacement on from a node that has died under it."""

from berth.api import keys
from berth.api.job import PodMigrationJob
from berth.api.meta import Json
from berth.api.pod import Pod
from berth.model.plan import Create, Plan
from berth.model.snapshot import Snapshot
from berth.move.steps.report import Ending, Report, aborted, failure
from berth.move.verdict.destination import Search, why_node_is_dead
from berth.move.verdict.obstacle import DESTINATION_LOST
from berth.move.verdict.request import MoveRequest
from berth.workloads.deployment import never_overlaps
from berth.workloads.kinds import behavior_of

_RESCUE = "Rescue"


def rescue(report: Report, replacement: Pod, dead: str, stop: Ending | None, snapshot: Snapshot) -> Plan:
    """Starts a job to move the replacement off a dead node, where Kubernetes would leave it for minutes."""
    job, message = report.job, f"The replacement {replacement.key} has lost its node: {dead}"
    if stop:
        return report.finish(stop.adding(f". {message}"))
    if why := _no_rescue(job, replacement, snapshot):
        return report.finish(failure(DESTINATION_LOST, f"{message}. It stays there, as {why}"))
    name = f"rescue-{job.uid}"
    manifest = _rescue_job(job, replacement, name)
    creation = [] if snapshot.jobs.get(name) else [Create(PodMigrationJob, manifest, lambda _: ())]
    return Plan(creation) + report.finish(failure(DESTINATION_LOST, f"{message}. Job {name} moves it to another node"))


def needless_rescue(job: PodMigrationJob, pod: Pod, snapshot: Snapshot) -> Ending | None:
    """Nobody has asked for a rescue, so it must not evict a pod whose node has come back."""
    back = job.annotations.get(keys.EVICT_TRIGGER) == _RESCUE and not why_node_is_dead(pod.node, snapshot)
    return aborted(f"Node {pod.node} is back, so pod {pod.key} stays") if back else None


def _no_rescue(job: PodMigrationJob, pod: Pod, snapshot: Snapshot) -> str:
    at_once = behavior_of(job.move.controller).replaces_at_once
    if not at_once or never_overlaps(job.move.workload, snapshot):
        return "a second copy must not start until that node has confirmed its end, or has been removed"
    search = Search(pod, snapshot, MoveRequest.of(job))
    return "" if search.allows_any(snapshot.nodes) else "the job allows no other node"


def _rescue_job(job: PodMigrationJob, pod: Pod, name: str) -> Json:
    """A job for the replacement, with this job's eviction policy, waivers and choice of nodes."""
    manifest = MoveRequest("rescue", job.spec.mode).manifest(pod, name)
    waivers = (keys.WAIVE, keys.EVICT_ANYWAY)  # The second counts even with an empty value.
    manifest["metadata"]["annotations"] |= {key: job.annotations[key] for key in waivers if key in job.annotations}
    if (template := job.spec.reservation_options.template) and "template" in template.spec:
        manifest["spec"]["reservationOptions"] = {"template": {"spec": template.spec}}
    if job.spec.delete_options is not None:
        manifest["spec"]["deleteOptions"] = job.spec.delete_options
    manifest["metadata"]["labels"] |= {k: job.labels[k] for k in (keys.ORIGIN, keys.EVICT_POLICY) if k in job.labels}
    return manifest
