"""Whether a namespace's quotas admit a pod's replacement.

A dry run cannot answer that alone: it counts the old pod, and knows nothing of the moves that come first.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from berth.api import keys
from berth.api.core import ResourceQuota
from berth.api.job import SURGE, PodMigrationJob
from berth.api.pod import Pod
from berth.model import wakeups
from berth.model.lookups import Preview
from berth.model.snapshot import Snapshot
from berth.move.verdict.callers import DESCHEDULING, UNCORDONED
from berth.move.verdict.flights import MoveInFlight
from berth.move.verdict.obstacle import QUOTA, Obstacle, most_lasting
from berth.reserve.offers import has_left, newcomers
from berth.workloads.quotas import (
    QuotaUse,
    amounts_in,
    charge,
    exceeded,
    quantity_of,
    quota_refusal,
    quotas_in,
    starved_by,
)
from berth.workloads.replacement import as_recreated


def quota_obstacle(pod: Pod, snapshot: Snapshot, *, second_copy: bool) -> Obstacle | None:
    quotas, preview = quotas_in(pod.namespace, snapshot), snapshot.preview_of(pod)
    quotas += [preview.other_quota] if preview and preview.other_quota else []
    return most_lasting(*(_obstacle(quota, pod, snapshot, second_copy=second_copy) for quota in quotas))


def _obstacle(quota: ResourceQuota, pod: Pod, snapshot: Snapshot, *, second_copy: bool) -> Obstacle | None:
    hard, needed = amounts_in(quota.status.hard), charge(quota, [as_recreated(pod, snapshot)], snapshot)
    freed, ahead = charge(quota, [] if second_copy else [pod], snapshot), _moves_ahead(pod, snapshot)
    # `status.used` includes terminating and released pods, and lags both ways. `settled` counts the pods that stay.
    counted = amounts_in(quota.status.used)
    settled = _settled(quota, snapshot) if quota.uid else counted
    for job in ahead:
        new, old = _share_of(job, quota, snapshot)
        counted, settled = counted + (new if job.move.mode == SURGE else new - old), settled + (new - old)
    used, settled = (counted | settled) - freed, settled - freed
    waits = [wakeups.on(ResourceQuota, quota.key), *(wakeups.on_job(job.uid) for job in ahead)]
    if exceeded(needed, used, hard):
        lasts = bool(exceeded(needed, settled, hard))
        what = "a second copy" if second_copy else "the replacement"
        why = quota_refusal(quota, needed, settled if lasts else used, hard)
        message = f"ResourceQuota {quota.name} would refuse {what} of pod {pod.key}: {why}"
        return Obstacle(QUOTA, message, not lasts, waits)
    if exceeded(needed, used + freed, hard) and (rival := starved_by(quota, pod, snapshot)):
        why = f"{type(rival).__name__} {rival.name} waits for ResourceQuota {quota.name} too, and could take the share"
        return Obstacle(QUOTA, f"{why} that pod {pod.key} frees", waits=[*waits, wakeups.on(type(rival), rival.key)])
    return None


def hold_over_quota(
    job: PodMigrationJob, pod: Pod, beside: Sequence[MoveInFlight], snapshot: Snapshot
) -> Obstacle | None:
    """Anybody who may evict a namespace's pods can start moves, so the room for those counts against its quotas."""
    if job.under_way or not _anybody_may_start(job):
        return None
    spares = (spare.template_pod for spare in snapshot.spares_in(pod.namespace))
    use, new = QuotaUse.by_pods_in(pod.namespace, snapshot).sizes_only().holding(spares), as_recreated(pod, snapshot)
    if why := use.refusal(new):
        message = f"Room for pod {pod.key} would exceed its ResourceQuota, and its node is not being drained: {why}"
        return Obstacle(QUOTA, message, passes=False)
    others = [each for each in beside if each.pod.namespace == pod.namespace and _anybody_may_start(each.job)]
    moving = (as_recreated(old, snapshot) for each in others if (old := snapshot.pod(each.pod)))
    if why := use.holding(moving).refusal(new):
        waits = [wakeups.on_job(each.job.uid) for each in others]
        return Obstacle(QUOTA, f"Waiting for other moves, whose room counts against the quota: {why}", waits=waits)
    return None


def _anybody_may_start(job: PodMigrationJob) -> bool:
    return job.annotations.get(keys.OCCASION) in (UNCORDONED, DESCHEDULING)


def quota_locks(pod: Pod, snapshot: Snapshot, *, second_copy: bool) -> list[str]:
    """The UIDs of the quotas whose usage the move changes."""
    quotas = quotas_in(pod.namespace, snapshot) if second_copy else quotas_after_replacing(pod, snapshot)
    return [quota.uid for quota in quotas]


def quotas_after_replacing(pod: Pod, snapshot: Snapshot) -> Iterator[ResourceQuota]:
    """The quotas whose usage changes, as they will be. A replacement uses quota even if it stays Pending."""
    for quota in quotas_in(pod.namespace, snapshot):
        new = [as_recreated(pod, snapshot)] if pod.controller and not pod.finished else []
        if (taken := charge(quota, new, snapshot)) != (freed := charge(quota, [pod], snapshot)):
            used = amounts_in(quota.status.used) + taken - freed
            yield replace(quota, status=replace(quota.status, used={key: quantity_of(key, used) for key in used}))


def _settled(quota: ResourceQuota, snapshot: Snapshot) -> Counter[str]:
    def among(entry: str) -> Counter[str]:
        pods = (pod for pod in snapshot.pods.under(entry, quota.namespace) if not pod.terminating and not pod.released)
        question = quota.spec, sorted(quota.status.hard)
        return snapshot.pods.memo(entry, quota.namespace).once(question, lambda: charge(quota, pods, snapshot))

    return among("namespace") + among("unplaced in")


def _moves_ahead(pod: Pod, snapshot: Snapshot) -> list[PodMigrationJob]:
    """The namespace's other moves that have begun to release or evict their pod, and have no replacement yet."""
    begun = (job for job in snapshot.jobs_under_way() if job.move.intent_time and job.move.reservation)
    nearby = (job for job in begun if job.move.pod.namespace == pod.namespace and job.move.pod.uid != pod.uid)
    return [job for job in nearby if not job.status.pod_ref and not newcomers(job.purpose, snapshot)]


def _share_of(job: PodMigrationJob, quota: ResourceQuota, snapshot: Snapshot) -> tuple[Counter[str], Counter[str]]:
    """The quota that the job's replacement will use, and the quota that its pod uses until it leaves its controller."""
    old, preview = snapshot.pod_of(job), snapshot[Preview].get(job.move.pod.key)
    new = [preview.replacement] if preview else [old] if old else []
    return charge(quota, new, snapshot), charge(
        quota, [old] if old and not has_left(job.purpose, snapshot) else [], snapshot
    )
