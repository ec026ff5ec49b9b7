"""Comparing a write with its reply, to notice what a mutating admission webhook has undone."""

from collections.abc import Iterator

import msgspec

from berth.api.job import PodMigrationJob
from berth.api.meta import Json, Object, to_json
from berth.api.pod import Pod
from berth.api.reservation import Reservation

_OURS = "berth.dev/"


def lost_from_patch(changes: Json, reply: Object) -> str:
    """The first field of a merge patch that the reply does not show, as Berth reads it; empty if there is none."""
    stored = to_json(reply)
    touched = {part: stored.get(part, {}) for part in changes}
    actual, wanted = (msgspec.convert(each, type(reply)) for each in (touched, _merged(touched, changes)))
    return "" if actual == wanted else _first_difference(to_json(actual), to_json(wanted))


def lost_from_creation(manifest: Json, reply: Object) -> str:
    return next(_losses(msgspec.convert(manifest, type(reply)), reply), "")


def _merged(old: object, changes: object) -> object:
    if not isinstance(changes, dict):
        return changes
    before = old if isinstance(old, dict) else {}
    after = before | {key: _merged(before.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in after.items() if value is not None}


def _first_difference(actual: object, wanted: object) -> str:
    if not (isinstance(actual or {}, dict) and isinstance(wanted or {}, dict)):
        return ""
    have, want = (each if isinstance(each, dict) else {} for each in (actual, wanted))
    key = min((key for key in have | want if have.get(key) != want.get(key)), default="")
    return f"{key}.{_first_difference(have.get(key), want.get(key))}".rstrip(".") if key else ""


def _losses(asked: Object, made: Object) -> Iterator[str]:
    for field in ("labels", "annotations"):
        have, want = getattr(made, field), getattr(asked, field)
        yield from (f"metadata.{field}.{key}" for key in want if _OURS in key and have.get(key) != want[key])
    if asked.controller and asked.controller != made.controller:
        yield "metadata.ownerReferences"
    kept: dict[str, bool] = {}
    if isinstance(asked, Pod) and isinstance(made, Pod):
        kept = {
            "containers, to ask for less": asked.room <= made.room,
            "resourceClaims": asked.spec.resource_claims == made.spec.resource_claims,
            "schedulingGates": asked.gated == made.gated,
            "priorityClassName": asked.spec.priority_class_name in ("", made.spec.priority_class_name),
            "nodeName": not made.node,
        }
    elif isinstance(asked, Reservation) and isinstance(made, Reservation):
        kept = {
            "template, to ask for less": asked.room <= made.room,
            "owners": asked.spec.owners == made.spec.owners,
            "allocateOnce": asked.spec.allocate_once == made.spec.allocate_once,
        }
    elif isinstance(asked, PodMigrationJob) and isinstance(made, PodMigrationJob):
        kept = {"podRef": asked.spec.pod_ref == made.spec.pod_ref, "mode": asked.spec.mode == made.spec.mode}
    yield from (f"spec.{field}" for field, intact in kept.items() if not intact)
