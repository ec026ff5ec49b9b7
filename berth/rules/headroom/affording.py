"""Places count against their namespace's quotas, since whoever may edit the workload decides their size and number."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from berth.api.core import ResourceQuota
from berth.api.headroom import Headroom, TemplatePreview
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.rules import wakeups
from berth.rules.headroom.places import Spares
from berth.rules.snapshot import Snapshot
from berth.rules.wakeups import Wait
from berth.rules.workloads.quotas import QuotaUse, quotas_in


class Affordable(NamedTuple):
    spares: Spares
    """Those that it may keep."""
    new: int
    """How many more it may make."""
    refusal: str
    """Why that is fewer than it wants."""


def affordable(
    headroom: Headroom, spares: Spares, wanted: int, template: TemplatePreview, snapshot: Snapshot
) -> Affordable:
    """Held places come first. Outdated ones go as current ones are held, so those that still seek do not crowd them."""
    by_pods = QuotaUse.by_pods_in(headroom.namespace, snapshot)
    if not by_pods.used:
        return Affordable(spares, wanted - len(spares.current), "")
    neighbours = (each for each in snapshot.headrooms() if each.namespace == headroom.namespace and each != headroom)
    given = (*spares.in_use, *(spare for each in neighbours for spare in snapshot.spares_of(each.key)))
    others = [
        spare for spare in given if spare.live and not any(pod.node for pod in snapshot.allocated_pods(spare.uid))
    ]
    # To have all the pods that a quota allows is no reason to give up the room into which one of them could move.
    use = by_pods.sizes_only().holding(spare.template_pod for spare in others if spare.node)
    held, use = _within(use, [spare for spare in spares.current if spare.node])
    outdated, _ = _within(use, spares.outdated)
    use = by_pods.holding(spare.template_pod for spare in (*others, *held))
    seeking, use = _within(use, [spare for spare in spares.current if not spare.node])
    new, lacking, pod = 0, wanted - len(held) - len(seeking), Pod(spec=template.needs.spec)
    while new < lacking and not use.refusal(pod):
        new, use = new + 1, use.holding([pod])
    kept = spares._replace(current=[*held, *seeking], outdated=outdated)
    return Affordable(kept, new, use.refusal(pod) if new < lacking else "")


def _within(use: QuotaUse, spares: Sequence[Reservation]) -> tuple[list[Reservation], QuotaUse]:
    kept = []
    for spare in spares:
        if not use.refusal(spare.template_pod):
            kept.append(spare)
            use = use.holding([spare.template_pod])
    return kept, use


def quota_waits(namespace: str, snapshot: Snapshot) -> Iterator[Wait]:
    yield wakeups.on(ResourceQuota, concerns=lambda quota: quota.namespace == namespace)
    if quotas_in(namespace, snapshot):
        yield wakeups.on_placement(namespace, lambda _: True)
        yield wakeups.on(Reservation, concerns=lambda spare: spare.headroom.startswith(f"{namespace}/"))
