"""Moving an evicted pod's replacement on from a node that has died, where Kubernetes would leave it for minutes."""

from berth.api import keys
from berth.api.job import PodMigrationJob
from berth.api.meta import Json
from berth.api.pod import Pod
from berth.rules.jobs.endings import Ending, aborted, failure
from berth.rules.jobs.report import Report
from berth.rules.moves.asking import job_for
from berth.rules.moves.destination import death_of
from berth.rules.moves.search import Search
from berth.rules.plan import Create, Plan
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.overlap import never_overlaps

DESTINATION_LOST = "DestinationLost"

_TRIGGER = "Rescue"


def move_on(report: Report, replacement: Pod, dead: str, stop: Ending | None, snapshot: Snapshot) -> Plan:
    job, message = report.job, f"The replacement {replacement.key} has lost its node: {dead}"
    if stop:
        return report.finish(stop._replace(message=f"{stop.message}. {message}"))
    if why := _no_rescue(job, replacement, snapshot):
        return report.finish(failure(DESTINATION_LOST, f"{message}. It stays there, as {why}"))
    name = f"rescue-{job.uid}"
    creation = [] if snapshot.jobs.get(name) else [Create(PodMigrationJob, _job(job, replacement, name), lambda _: ())]
    return Plan(creation) + report.finish(failure(DESTINATION_LOST, f"{message}. Job {name} moves it on"))


def needless(job: PodMigrationJob, pod: Pod, snapshot: Snapshot) -> Ending | None:
    """Nobody has asked for a rescue, so it must not evict a pod whose node has come back."""
    back = job.annotations.get(keys.EVICT_TRIGGER) == _TRIGGER and not death_of(pod.node, snapshot)
    return aborted(f"Node {pod.node} is back, so pod {pod.key} stays") if back else None


def _no_rescue(job: PodMigrationJob, pod: Pod, snapshot: Snapshot) -> str:
    at_once = job.move.controller.kind in ("ReplicaSet", "ReplicationController")
    if not at_once or never_overlaps(job.move.workload, snapshot):
        return "a second copy must not start until that node has confirmed its end, or has been removed"
    return "" if Search(pod, snapshot, job).allows_any(snapshot.nodes) else "the job allows no other node"


def _job(job: PodMigrationJob, pod: Pod, name: str) -> Json:
    """With the same policy, waivers and choice of nodes."""
    template = job.spec.reservation_options.template
    options = {"template": {"spec": template.spec}} if template and "template" in template.spec else None
    spec = {"mode": job.spec.mode or None, "deleteOptions": job.spec.delete_options, "reservationOptions": options}
    waivers = {key: job.annotations[key] for key in (keys.WAIVE, keys.EVICT_ANYWAY) if key in job.annotations}
    manifest = job_for(pod, "rescue", spec, waivers | {keys.EVICT_TRIGGER: _TRIGGER}, name=name)
    manifest["metadata"]["labels"] |= {
        key: job.labels[key] for key in (keys.ORIGIN, keys.EVICT_POLICY) if key in job.labels
    }
    return manifest
