"""For how long a moved pod's workload has been without a Ready pod."""

from datetime import datetime, timedelta

from berth.api.job import PodMigrationJob
from berth.api.meta import find_condition
from berth.rules.jobs.report import Report
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.controllers import pods_in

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


def serving_since(job: PodMigrationJob, snapshot: Snapshot, now: datetime) -> datetime | None:
    """A kubelet's time has whole seconds and its own clock, so it counts only for what Berth comes to see late."""
    pods = (*pods_in(job.move.workload, snapshot), snapshot.pod_of(job))
    conditions = (find_condition(pod.status.dated_conditions(), "Ready") for pod in pods if pod and pod.ready)
    first = min((condition.last_transition_time or now for condition in conditions), default=None)
    return first and (first if first < now - _PROMPT else now)
