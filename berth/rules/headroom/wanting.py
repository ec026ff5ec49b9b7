"""How many places a Headroom wants now, and of what shape."""

from datetime import datetime, timedelta
from typing import NamedTuple

from berth.api.headroom import MOST_SPARES, Headroom, HeadroomSpec, TemplatePreview
from berth.api.pod import Pod
from berth.api.quantity import parse_amounts
from berth.api.times import format_second, parse_duration
from berth.api.workloads import Workload
from berth.rules.placement.fit import footprint
from berth.rules.snapshot import Snapshot, workload_kind

# No watch shows a change in admission.
_ASK_AGAIN_AFTER = timedelta(minutes=5)
_AFTER_A_REFUSAL = timedelta(seconds=30)


class Wish(NamedTuple):
    spares: int
    reason: str = ""
    """Of the condition, if something keeps the count at nought."""
    why: str = ""
    """Why it is no higher."""
    due: datetime | None = None


def workload_for(headroom: Headroom, snapshot: Snapshot) -> Workload | None:
    kind = workload_kind(headroom.workload)
    found = snapshot[kind].get(headroom.workload.key) if kind and snapshot.has(kind) else None
    return found if found and not found.terminating else None


def template_preview_of(headroom: Headroom, snapshot: Snapshot) -> TemplatePreview | None:
    """None once the workload's spec has changed."""
    template, workload = snapshot[TemplatePreview].get(headroom.key), workload_for(headroom, snapshot)
    same = template and workload and (template.uid, template.workload_uid) == (headroom.uid, workload.uid)
    return template if template and workload and same and template.generation >= workload.metadata.generation else None


def needs_a_template_preview(headroom: Headroom, snapshot: Snapshot, now: datetime) -> bool:
    return (template := template_preview_of(headroom, snapshot)) is None or now >= _stale_at(template)


def _stale_at(template: TemplatePreview) -> datetime:
    return template.created + (_AFTER_A_REFUSAL if template.refusal else _ASK_AGAIN_AFTER)


def wish_of(spec: HeadroomSpec, replicas: int, template: TemplatePreview, now: datetime) -> Wish:
    if Pod(template.needs.metadata).ignores_reservations:
        return Wish(0, "ReservationsIgnored", "Its pods ignore Reservations, so none of them could take a place")
    wish = _count(spec, replicas, Pod(spec=template.needs.spec))._replace(due=_stale_at(template))
    if spec.window is None:
        return wish
    start, end = spec.window.next_span(now)
    if now < (early := start - parse_duration(spec.lead_time)):
        return Wish(0, "OutsideWindow", f"No room is kept until {format_second(early)}", early)
    return wish._replace(due=min(end, _stale_at(template)))


def _count(spec: HeadroomSpec, replicas: int, pod: Pod) -> Wish:
    size, limits = footprint([pod]), parse_amounts(spec.limits)
    caps = [
        (limit // size[name], f"limits.{name} allows {'no more' if limit >= size[name] else 'less'}")
        for name, limit in limits.items()
        if size[name]
    ]
    if spec.replicas is not None or spec.percentage is not None:
        caps.insert(0, (max(spec.replicas or 0, -(-(spec.percentage or 0) * replicas // 100)), ""))
    elif not caps:
        return Wish(0, "NothingLimited", "Its pods request nothing that spec.limits names, so that gives no number")
    count, why = min([*caps, (MOST_SPARES, f"no Headroom keeps more than {MOST_SPARES}")], key=lambda cap: cap[0])
    return Wish(count, why=why) if count or not why else Wish(0, "LimitTooLow", f"One pod needs {pod.room}, and {why}")
