"""Whether a pod descends from a workload, perhaps through a ReplicaSet or a Job that the snapshot lacks."""

import re
from enum import IntEnum

from berth.api import keys
from berth.api.meta import Reference
from berth.api.pod import Pod
from berth.model.snapshot import Snapshot

_MADE_THROUGH = {"Deployment": "ReplicaSet", "CronJob": "Job"}
_MINUTES = re.compile(r"[0-9]{8}")  # Since 1970.
_LONGEST_NAME = 253  # Beyond it, the maker's name is cut.


class Match(IntEnum):
    NO = 0
    MAYBE = 1
    """It depends on a ReplicaSet or a Job that the snapshot does not show."""
    YES = 2


def descends(wanted: Reference, parent: Reference, pod: Pod, snapshot: Snapshot) -> Match:
    if _MADE_THROUGH.get(wanted.kind) != parent.kind:
        return Match.YES if _is(wanted, parent) else Match.NO
    if not snapshot.has_kind_of(parent):
        return _by_name(wanted, parent, pod)
    if between := snapshot.workload(pod.namespace, parent):
        return Match.YES if any(_is(wanted, owner) for owner in between.metadata.owner_references) else Match.NO
    return min(_by_name(wanted, parent, pod), Match.MAYBE)  # It is about to be seen.


def _by_name(wanted: Reference, parent: Reference, pod: Pod) -> Match:
    """A Deployment names a ReplicaSet after itself and the template's hash; a CronJob, a Job after itself and a time.

    But a ReplicaSet that was adopted, or a Job that was started by hand, can have any name.
    """
    maker, _, suffix = parent.name.rpartition("-")
    is_job = parent.kind == "Job"
    if not (_MINUTES.fullmatch(suffix) if is_job else suffix == pod.labels.get(keys.TEMPLATE_HASH)):
        return Match.MAYBE
    if wanted.name in ("", maker):
        return Match.MAYBE if wanted.uid and not wanted.name else Match.YES
    return Match.MAYBE if is_job or len(parent.name) >= _LONGEST_NAME else Match.NO


def _is(wanted: Reference, actual: Reference) -> bool:
    flag_agrees = wanted.controller is None or wanted.controller == bool(actual.controller)
    return flag_agrees and agrees(wanted, actual, ("uid", "name", "kind", "api_version"))


def agrees(wanted: Reference, actual: Reference, fields: tuple[str, ...]) -> bool:
    return all(getattr(wanted, field) in ("", getattr(actual, field)) for field in fields)
