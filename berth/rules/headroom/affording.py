"""Places count against their namespace's quotas, since whoever may edit the workload decides their size and number."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from berth.api.core import ResourceQuota
from berth.api.headroom import Headroom, Shape
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.rules import wakeups
from berth.rules.headroom.places import Places
from berth.rules.snapshot import Snapshot
from berth.rules.wakeups import Wait
from berth.rules.workloads.quotas import QuotaUse, quotas_in


class Affordable(NamedTuple):
    places: Places
    """Those that it may keep."""
    new: int
    """How many more it may make."""
    refusal: str
    """Why that is fewer than it wants."""


def affordable(headroom: Headroom, places: Places, wanted: int, shape: Shape, snapshot: Snapshot) -> Affordable:
    """Held places come first. Outdated ones go as current ones are held, so those that still seek do not crowd them."""
    by_pods = QuotaUse.by_pods_in(headroom.namespace, snapshot)
    if not by_pods.used:
        return Affordable(places, wanted - len(places.current), "")
    neighbours = (each for each in snapshot.headrooms() if each.namespace == headroom.namespace and each != headroom)
    given = (*places.in_use, *(place for each in neighbours for place in snapshot.places_of(each.key)))
    others = [place for place in given if place.live and not any(pod.node for pod in snapshot.claimants(place.uid))]
    # To have all the pods that a quota allows is no reason to give up the room into which one of them could move.
    use = by_pods.sizes_only().holding(place.template_pod for place in others if place.node)
    held, use = _within(use, [place for place in places.current if place.node])
    outdated, _ = _within(use, places.outdated)
    use = by_pods.holding(place.template_pod for place in (*others, *held))
    seeking, use = _within(use, [place for place in places.current if not place.node])
    new, lacking, pod = 0, wanted - len(held) - len(seeking), Pod(spec=shape.needs.spec)
    while new < lacking and not use.refusal(pod):
        new, use = new + 1, use.holding([pod])
    kept = places._replace(current=[*held, *seeking], outdated=outdated)
    return Affordable(kept, new, use.refusal(pod) if new < lacking else "")


def _within(use: QuotaUse, places: Sequence[Reservation]) -> tuple[list[Reservation], QuotaUse]:
    kept = []
    for place in places:
        if not use.refusal(place.template_pod):
            kept.append(place)
            use = use.holding([place.template_pod])
    return kept, use


def quota_waits(namespace: str, snapshot: Snapshot) -> Iterator[Wait]:
    yield wakeups.on(ResourceQuota, concerns=lambda quota: quota.namespace == namespace)
    if quotas_in(namespace, snapshot):
        yield wakeups.on_placement(namespace, lambda _: True)
        yield wakeups.on(Reservation, concerns=lambda place: place.headroom.startswith(f"{namespace}/"))
