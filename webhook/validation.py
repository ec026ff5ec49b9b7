"""Refusing objects of Berth's kinds that could never work, while their author is still there to hear why."""

from collections.abc import Callable

from berth.api.meta import Json, Struct
from berth.api.schemas.drain import check_drain
from berth.api.schemas.edits import check_drain_edit, check_job_edit, check_reservation_edit
from berth.api.schemas.headroom import check_headroom
from berth.api.schemas.kinds import check_job, check_reservation, without_nulls

_CHECKS: dict[str, tuple[Callable[[Json], list[str]], Callable[[Json, Json], list[str]]]] = {
    "Reservation": (check_reservation, check_reservation_edit),
    "PodMigrationJob": (check_job, check_job_edit),
    "NodeDrain": (check_drain, check_drain_edit),
    "Headroom": (check_headroom, lambda *_: []),
}
_PRIORITY_LABEL = "koordinator.sh/priority"


class _LooseMetadata(Struct, frozen=True):
    uid: str | None = None
    labels: dict[str, str | None] | None = None
    annotations: dict[str, str | None] | None = None


class Identity(Struct, frozen=True):
    """What the checks take for granted, since the API server sees to it."""

    metadata: _LooseMetadata = _LooseMetadata()
    kind: str = ""


def objections(new: Json, old: Json | None) -> list[str]:
    if new.get("kind") not in _CHECKS:
        return []
    check, check_edit = _CHECKS[new["kind"]]
    new, old = without_nulls(new), without_nulls(old)
    if old is None:
        return check(new)
    # What was wrong before must not stand in the way of aborting or deleting the object.
    known = check(old)
    return check_edit(old, new) + [problem for problem in check(new) if problem not in known]


def remarks(new: Json) -> list[str]:
    if _PRIORITY_LABEL in (new.get("metadata", {}).get("labels") or {}):
        return [f"label {_PRIORITY_LABEL} has no effect: room is always held above every ordinary priority"]
    return []
