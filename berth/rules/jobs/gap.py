"""For how long a moved pod's workload, or a Service that selected the pod, has been without a Ready pod."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from berth.api.job import PodMigrationJob
from berth.api.meta import find_condition, object_key
from berth.api.network import Service
from berth.api.pod import Pod
from berth.rules.jobs.report import Report
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.controllers import pods_in
from berth.rules.workloads.services import ready_pods_of, services_of

SERVICE_DOWN = "ServiceDown"

_PROMPT = timedelta(seconds=2)


def observe_gap(report: Report, snapshot: Snapshot) -> None:
    """Call it before the eviction is noted."""
    move, old = report.status.move, snapshot.pod_of(report.job)
    gone = old is None or old.terminating
    if not (move.intent_time and (gone or (old and old.released))) or move.unready:
        return
    since = serving_since(report.job, snapshot, report.now)
    if since is None and move.down_since is None:
        report.remember(down_since=(move.attempt_time if gone and not move.evict_time else None) or report.now)
    elif since and move.down_since:
        down = max((since - move.down_since).total_seconds(), 0)
        report.remember(down_since=None, seconds_down=round(move.seconds_down + down, 1))


def note_services(report: Report, pod: Pod, snapshot: Snapshot) -> None:
    """The pod's labels are gone with it."""
    if pod.ready:
        report.remember(services=tuple(service.name for service in services_of(pod, snapshot)))


def empty_service(job: PodMigrationJob, snapshot: Snapshot) -> Service | None:
    """One that had the pod, and has no Ready pod now."""
    return next((each for each in _services(job, snapshot) if not any(ready_pods_of(each, snapshot))), None)


def serving_since(job: PodMigrationJob, snapshot: Snapshot, now: datetime) -> datetime | None:
    """Since when the workload and each of the pod's Services have had a Ready pod."""
    own = [pod for pod in (*pods_in(job.move.workload, snapshot), snapshot.pod_of(job)) if pod and pod.ready]
    if not own or empty_service(job, snapshot):
        return None
    since = _first_ready(own, now)
    if down_since := job.move.down_since:
        moments = (_first_ready(ready_pods_of(service, snapshot), now) for service in _services(job, snapshot))
        since = max([since, *moments])
        # All were Ready before the gap, so a change of labels has ended it, as in a failover. That leaves no time.
        return now if job.move.services and since <= down_since else since
    return since


def _services(job: PodMigrationJob, snapshot: Snapshot) -> list[Service]:
    keys = (object_key(job.move.pod.namespace, name) for name in job.move.services if snapshot.has(Service))
    return [service for key in keys if (service := snapshot[Service].get(key))]


def _first_ready(pods: Iterable[Pod], now: datetime) -> datetime:
    """A kubelet's time has whole seconds and its own clock, so it counts only for what Berth comes to see late."""
    first = min(find_condition(pod.status.dated_conditions(), "Ready").last_transition_time or now for pod in pods)
    return first if first < now - _PROMPT else now
