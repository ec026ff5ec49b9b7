"""What cannot change once an object exists. The CRDs repeat the rules that they can express."""

from collections.abc import Iterable
from typing import Any

from berth.api.meta import Json
from berth.api.schemas.fields import nested_value

_FIXED_IN_RESERVATION = ("template", "owners", "allocateOnce", "allocatePolicy", "preAllocation", "preAllocationPolicy")
_FIXED_IN_JOB = ("podRef", "mode", "reservationOptions.template", "reservationOptions.preemptionOptions")


def check_reservation_edit(old: Json, new: Json) -> list[str]:
    return _changed(old, new, _FIXED_IN_RESERVATION, "Reservation")


def check_drain_edit(old: Json, new: Json) -> list[str]:
    return _changed(old, new, ("nodeSelector", "nodeNames", "strategy", "podSelector"), "NodeDrain")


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
