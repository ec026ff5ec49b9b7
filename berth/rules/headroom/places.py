"""A Headroom's Reservations, by what they are good for."""

from collections.abc import Container, Iterator
from itertools import count
from typing import NamedTuple

import msgspec

from berth.api import keys
from berth.api.headroom import Headroom, TemplatePreview
from berth.api.meta import Json, to_json
from berth.api.podspec import PodTemplate
from berth.api.reservation import AVAILABLE, Owner, Reservation
from berth.rules.reservations.holds import digest
from berth.rules.snapshot import Snapshot

_LONGEST_STEM = 200


class Spares(NamedTuple):
    """Each list has the most valuable first. None has a place that a pod or a move is taking."""

    current: list[Reservation]
    outdated: list[Reservation]
    """For an earlier template."""
    useless: list[Reservation]
    in_use: list[Reservation]


def sort_spares(key: str, headroom: Headroom | None, template: TemplatePreview | None, snapshot: Snapshot) -> Spares:
    """Without a shape, all that are not in use are useless."""
    spares = Spares([], [], [], [])
    for spare in sorted(snapshot.spares_of(key), key=lambda spare: (not is_held(spare), not spare.node)):
        if snapshot.job_using(spare) or (spare.live and any(p.unscheduled for p in snapshot.allocated_pods(spare.uid))):
            spares.in_use.append(spare)
        elif spare.terminating:
            continue
        elif not (headroom and template and spare.live and _is_for(spare, headroom)):
            spares.useless.append(spare)
        else:
            (spares.current if _matches_template(spare, template) else spares.outdated).append(spare)
    return spares


def is_held(spare: Reservation) -> bool:
    return spare.live and spare.status.phase == AVAILABLE


def new_spares(headroom: Headroom, template: TemplatePreview, taken: Container[str]) -> Iterator[Json]:
    """Their names follow from what exists, so that a write whose reply was lost makes no second place."""
    stem = f"{headroom.namespace}-{headroom.name}"[:_LONGEST_STEM].rstrip(".-")
    marks = {keys.HOLD_DIGEST: _digest(template.needs), keys.TEMPLATE_DIGEST: _digest(template.asked)}
    metadata = {
        "labels": {keys.CREATED_BY: keys.CREATOR, keys.HEADROOM_UID: headroom.uid},
        "annotations": marks | {keys.HEADROOM: headroom.key},
    }
    spec = {
        "template": to_json(template.needs),
        "owners": [to_json(_owner(headroom))],
        "ttl": "0s",
        "allocateOnce": True,
    }
    names = (f"{stem}-{digest(headroom.uid.encode())[:5]}-{number}" for number in count())
    return ({"metadata": metadata | {"name": name}, "spec": spec} for name in names if name not in taken)


def _owner(headroom: Headroom) -> Owner:
    return Owner(controller=headroom.workload)


def _is_for(spare: Reservation, headroom: Headroom) -> bool:
    return spare.labels[keys.HEADROOM_UID] == headroom.uid and spare.spec.owners == (_owner(headroom),)


def _matches_template(spare: Reservation, template: TemplatePreview) -> bool:
    """An estimate is no ground to give up what admission once said of the same template."""
    same_template = spare.annotations.get(keys.TEMPLATE_DIGEST) == _digest(template.asked)
    return same_template and (
        not template.admitted or spare.annotations.get(keys.HOLD_DIGEST) == _digest(template.needs)
    )


def _digest(template: PodTemplate) -> str:
    """Labels count only where the pod's own rules could look at them, since many are changed by every release."""
    return digest(
        msgspec.json.encode(template if template.spec.depends_on_other_pods else template.spec, order="sorted")
    )
