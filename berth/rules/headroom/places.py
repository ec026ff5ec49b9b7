"""A Headroom's Reservations, by what they are good for."""

from collections.abc import Container, Iterator
from itertools import count
from typing import NamedTuple

import msgspec

from berth.api import keys
from berth.api.headroom import Headroom, Shape
from berth.api.meta import Json, to_json
from berth.api.podspec import PodTemplate
from berth.api.reservation import AVAILABLE, Owner, Reservation
from berth.rules.reservations.holds import digest
from berth.rules.snapshot import Snapshot

_LONGEST_STEM = 200


class Places(NamedTuple):
    """Each list has the most valuable first. None has a place that a pod or a move is taking."""

    current: list[Reservation]
    outdated: list[Reservation]
    """For an earlier template."""
    useless: list[Reservation]
    in_use: list[Reservation]


def sort_places(key: str, headroom: Headroom | None, shape: Shape | None, snapshot: Snapshot) -> Places:
    """Without a shape, all that are not in use are useless."""
    places = Places([], [], [], [])
    for place in sorted(snapshot.places_of(key), key=lambda place: (not is_held(place), not place.node)):
        if snapshot.job_using(place) or (place.live and any(p.unscheduled for p in snapshot.claimants(place.uid))):
            places.in_use.append(place)
        elif place.terminating:
            continue
        elif not (headroom and shape and place.live and _is_for(place, headroom)):
            places.useless.append(place)
        else:
            (places.current if _has_the_shape(place, shape) else places.outdated).append(place)
    return places


def is_held(place: Reservation) -> bool:
    return place.live and place.status.phase == AVAILABLE


def new_places(headroom: Headroom, shape: Shape, taken: Container[str]) -> Iterator[Json]:
    """Their names follow from what exists, so that a write whose reply was lost makes no second place."""
    stem = f"{headroom.namespace}-{headroom.name}"[:_LONGEST_STEM].rstrip(".-")
    marks = {keys.HOLD_DIGEST: _digest(shape.needs), keys.TEMPLATE_DIGEST: _digest(shape.asked)}
    metadata = {
        "labels": {keys.CREATED_BY: keys.CREATOR, keys.HEADROOM_UID: headroom.uid},
        "annotations": marks | {keys.HEADROOM: headroom.key},
    }
    spec = {"template": to_json(shape.needs), "owners": [to_json(_owner(headroom))], "ttl": "0s", "allocateOnce": True}
    names = (f"{stem}-{digest(headroom.uid.encode())[:5]}-{number}" for number in count())
    return ({"metadata": metadata | {"name": name}, "spec": spec} for name in names if name not in taken)


def _owner(headroom: Headroom) -> Owner:
    return Owner(controller=headroom.workload)


def _is_for(place: Reservation, headroom: Headroom) -> bool:
    return place.labels[keys.HEADROOM_UID] == headroom.uid and place.spec.owners == (_owner(headroom),)


def _has_the_shape(place: Reservation, shape: Shape) -> bool:
    """An estimate is no ground to give up what admission once said of the same template."""
    same_template = place.annotations.get(keys.TEMPLATE_DIGEST) == _digest(shape.asked)
    return same_template and (not shape.admitted or place.annotations.get(keys.HOLD_DIGEST) == _digest(shape.needs))


def _digest(template: PodTemplate) -> str:
    """Labels count only where the pod's own rules could look at them, since many are changed by every release."""
    return digest(
        msgspec.json.encode(template if template.spec.depends_on_other_pods else template.spec, order="sorted")
    )
