"""Measuring a move's gap: the time for which the pod's workload, or one of its Services, has no Ready pod."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from berth.api.core import Service
from berth.api.job import PodMigrationJob
from berth.api.meta import find_condition, object_key
from berth.api.pod import Pod
from berth.api.profiles import BELONGS_TO_NODE
from berth.model.snapshot import Snapshot
from berth.move.steps.report import Report
from berth.workloads.overlap import standbys_of
from berth.workloads.pods import pods_in, ready_pods_of, services_of

_SEEN_LATE_AFTER = timedelta(seconds=2)


def observe_gap(report: Report, snapshot: Snapshot) -> None:
    """Tracks the time without a Ready pod. Must run before `note_eviction`, as it dates a new gap from the attempt."""
    move, old = report.status.move, snapshot.pod_of(report.job)
    gone = old is None or old.terminating
    if not (move.intent_time and (gone or (old and old.released))) or move.unready or move.behavior == BELONGS_TO_NODE:
        return
    since = serving_since(report.job, snapshot, report.now)
    if since is None and move.down_since is None:
        report.remember(down_since=(move.attempt_time if gone and not move.evict_time else None) or report.now)
    elif since and move.down_since:
        down = max((since - move.down_since).total_seconds(), 0)
        report.remember(down_since=None, seconds_down=round(move.seconds_down + down, 1))


def note_services(report: Report, pod: Pod, snapshot: Snapshot) -> None:
    """Stores the pod's Services and standbys, since they cannot be found once it is gone."""
    if pod.ready:
        report.remember(services=tuple(service.name for service in services_of(pod.with_withheld_labels(), snapshot)))
        report.remember(standbys=tuple(sorted(standbys_of(pod, report.job.move.workload, snapshot))))


def empty_service(job: PodMigrationJob, snapshot: Snapshot) -> Service | None:
    """A Service that selected the pod, and has no Ready pod now."""
    return next((each for each in _services(job, snapshot) if not any(ready_pods_of(each, snapshot))), None)


def serving_since(job: PodMigrationJob, snapshot: Snapshot, now: datetime) -> datetime | None:
    """Since when the workload and each of the pod's Services have had a Ready pod."""
    known = (snapshot.pod(reference) for reference in (job.move.pod, job.status.pod_ref) if reference)
    own = [pod for pod in (*pods_in(job.move.workload, snapshot), *known) if pod and pod.ready]
    if not own or empty_service(job, snapshot):
        return None
    since = _first_ready(own, now)
    if down_since := job.move.down_since:
        moments = (_first_ready(ready_pods_of(service, snapshot), now) for service in _services(job, snapshot))
        since = max([since, *moments])
        # If the pods were Ready before the gap, a change of labels ended it, as in a failover. That has no timestamp.
        return now if job.move.services and since <= down_since else since
    return since


def _services(job: PodMigrationJob, snapshot: Snapshot) -> list[Service]:
    keys = (object_key(job.move.pod.namespace, name) for name in job.move.services if snapshot.has(Service))
    return [service for key in keys if (service := snapshot[Service].get(key))]


def _first_ready(pods: Iterable[Pod], now: datetime) -> datetime:
    """The kubelet's timestamp has whole seconds and another clock, so it is used only if Berth sees the change late."""
    first = min(find_condition(pod.status.dated_conditions(), "Ready").last_transition_time or now for pod in pods)
    return first if first < now - _SEEN_LATE_AFTER else now
