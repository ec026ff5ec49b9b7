"""What the validating webhook refuses: objects that could never work, and updates of immutable fields."""

from collections.abc import Callable, Iterable
from typing import Any

from berth.api.meta import Json, Struct, nested_value, without_nulls
from berth.api.schemas.kinds import (
    check_consolidation,
    check_drain,
    check_headroom,
    check_job,
    check_move_policy,
    check_reservation,
)

_FIXED_IN_RESERVATION = ("template", "owners", "allocateOnce", "allocatePolicy", "preAllocation", "preAllocationPolicy")
_FIXED_IN_JOB = ("podRef", "mode", "reservationOptions.template", "reservationOptions.preemptionOptions")
_FIXED_IN_DRAIN = ("nodeSelector", "nodeNames", "strategy", "podSelector", "order", "maintenance.daemonSet")
_PRIORITY_LABEL = "koordinator.sh/priority"


def check_reservation_edit(old: Json, new: Json) -> list[str]:
    return _changed(old, new, _FIXED_IN_RESERVATION, "Reservation")


def check_drain_edit(old: Json, new: Json) -> list[str]:
    return _changed(old, new, _FIXED_IN_DRAIN, "NodeDrain")


def check_consolidation_edit(old: Json, new: Json) -> list[str]:
    was, is_ = ("once" in each.get("spec", {}) for each in (old, new))
    return ["spec.once: cannot be added or removed; create a new Consolidation"] * (was != is_)


def check_job_edit(old: Json, new: Json) -> list[str]:
    # Berth fills in reservationRef, and a manifest that is applied again may take it out. Neither redirects the job.
    ref = "reservationOptions.reservationRef.name"
    generated = _at(old, "reservationOptions.template.metadata.name") or old.get("metadata", {}).get("uid")
    redirected = (_at(old, ref) or generated) != (_at(new, ref) or generated)
    return _changed(old, new, (*_FIXED_IN_JOB, ref) if redirected else _FIXED_IN_JOB, "PodMigrationJob")


def _changed(old: Json, new: Json, paths: Iterable[str], kind: str) -> list[str]:
    return [f"spec.{path}: cannot change; create a new {kind}" for path in paths if _at(old, path) != _at(new, path)]


def _at(body: Json, path: str) -> Any:
    value = nested_value(body, "spec", *path.split("."))
    return None if value is False and path == "preAllocation" else value


_CHECKS: dict[str, tuple[Callable[[Json], list[str]], Callable[[Json, Json], list[str]]]] = {
    "Reservation": (check_reservation, check_reservation_edit),
    "PodMigrationJob": (check_job, check_job_edit),
    "NodeDrain": (check_drain, check_drain_edit),
    "Headroom": (check_headroom, lambda *_: []),
    "Consolidation": (check_consolidation, check_consolidation_edit),
    "MovePolicy": (check_move_policy, lambda *_: []),
}


class _LooseMetadata(Struct, frozen=True):
    uid: str | None = None
    labels: dict[str, str | None] | None = None
    annotations: dict[str, str | None] | None = None


class Identity(Struct, frozen=True):
    """The fields whose types the checks rely on. The API server has validated them before it calls the webhook."""

    metadata: _LooseMetadata = _LooseMetadata()
    kind: str = ""


def objections(new: Json, old: Json | None) -> list[str]:
    if new.get("kind") not in _CHECKS:
        return []
    check, check_edit = _CHECKS[new["kind"]]
    new, old = without_nulls(new), without_nulls(old)
    if old is None:
        return check(new)
    # A problem that the object already had must not block the update that aborts it or removes its finalizer.
    known = check(old)
    return check_edit(old, new) + [problem for problem in check(new) if problem not in known]


def remarks(new: Json) -> list[str]:
    if _PRIORITY_LABEL in (new.get("metadata", {}).get("labels") or {}):
        return [f"label {_PRIORITY_LABEL} has no effect: room is always held above every ordinary priority"]
    return []
