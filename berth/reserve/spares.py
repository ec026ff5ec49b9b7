"""A Headroom's spare Reservations: which are current, which its quota allows, and which must wait for a restart."""

from collections.abc import Container, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import count
from typing import NamedTuple

import msgspec

from berth.api import keys
from berth.api.core import ResourceQuota
from berth.api.headroom import Headroom
from berth.api.meta import Json, find_condition, to_json
from berth.api.pod import SEEKER, Pod
from berth.api.podspec import PodTemplate
from berth.api.reservation import AVAILABLE, Owner, Reservation
from berth.fit.assumptions import Assuming
from berth.fit.checks import fit_error
from berth.model import wakeups
from berth.model.lookups import TemplatePreview
from berth.model.plan import Delete, Plan
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait
from berth.reserve import status
from berth.reserve.holds import digest
from berth.reserve.ledger import Ledger
from berth.workloads.kinds import pods_awaiting_their_turn
from berth.workloads.quotas import QuotaUse, quotas_in

_LONGEST_STEM = 200
_RESTART = timedelta(seconds=12)  # A Job creates its next pod after ten seconds.
_RESTART_IN_TURN = timedelta(minutes=10)
_LATELY = timedelta(minutes=1)


class Spares(NamedTuple):
    """Each list has the most valuable first. A Reservation that a pod or a move is taking is only in `in_use`."""

    current: list[Reservation]
    outdated: list[Reservation]
    """For an earlier template."""
    useless: list[Reservation]
    in_use: list[Reservation]


def sort_spares(key: str, headroom: Headroom | None, template: TemplatePreview | None, snapshot: Snapshot) -> Spares:
    """Without a template, all that are not in use are useless."""
    spares = Spares([], [], [], [])
    for spare in sorted(snapshot.spares_of(key), key=lambda spare: (not is_held(spare), not spare.node)):
        being_taken = spare.live and any(pod.unscheduled for pod in snapshot.allocated_pods(spare.uid))
        if being_taken or snapshot.purpose_of(spare):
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
    """Names are deterministic, so that repeating a create whose reply was lost makes no second Reservation."""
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
    """If the preview is only an estimate, a spare that was sized by admission for the same template stays."""
    if spare.annotations.get(keys.TEMPLATE_DIGEST) != _digest(template.asked):
        return False
    return not template.admitted or spare.annotations.get(keys.HOLD_DIGEST) == _digest(template.needs)


def _digest(template: PodTemplate) -> str:
    """Labels count only if the pod's affinity or spread could read them, since many change with every release."""
    relevant = template if template.spec.depends_on_other_pods else template.spec
    return digest(msgspec.json.encode(relevant, order="sorted"))


def affordable(
    headroom: Headroom, spares: Spares, wanted: int, template: TemplatePreview, snapshot: Snapshot
) -> tuple[Spares, int, str]:
    """The spares that the quotas allow, how many more they allow, and why that is fewer than wanted.

    Held spares come first. Each outdated one goes as a current one gets room, so the two are not added together.
    """
    by_pods = QuotaUse.by_pods_in(headroom.namespace, snapshot)
    if not by_pods.used:
        return spares, wanted - len(spares.current), ""
    neighbours = (each for each in snapshot.headrooms() if each.namespace == headroom.namespace and each != headroom)
    given = (*spares.in_use, *(spare for each in neighbours for spare in snapshot.spares_of(each.key)))
    others = [each for each in given if each.live and not any(pod.node for pod in snapshot.allocated_pods(each.uid))]
    # A quota that is full by pod count is no reason to give up room into which one of those pods could move.
    use = by_pods.sizes_only().holding(spare.template_pod for spare in others if spare.node)
    held, use = _within(use, [spare for spare in spares.current if spare.node])
    outdated, _ = _within(use, spares.outdated)
    use = by_pods.holding(spare.template_pod for spare in (*others, *held))
    seeking, use = _within(use, [spare for spare in spares.current if not spare.node])
    new, lacking, pod = 0, wanted - len(held) - len(seeking), Pod(spec=template.needs.spec)
    while new < lacking and not use.refusal(pod):
        new, use = new + 1, use.holding([pod])
    kept = spares._replace(current=[*held, *seeking], outdated=outdated)
    return kept, new, use.refusal(pod) if new < lacking else ""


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


def wait_for_restarts(ledger: Ledger, node: str, snapshot: Snapshot, now: datetime) -> Plan | None:
    """Keeps a spare's bound seeker from becoming a keeper while a restarting pod may need to preempt it."""
    spare, host = ledger.reservation, snapshot.nodes.get(node)
    if not spare.headroom or spare.node or snapshot.victims_for(spare) or host is None:
        return None
    seeker = next((h for h in ledger.holds if h.hold_role == SEEKER and h.active and h.node == node), None)
    bound = seeker and find_condition(seeker.status.dated_conditions(), "PodScheduled").last_transition_time
    if seeker is None or host.created > max(seeker.created, (bound or now) - _LATELY):  # No pod has left a new node.
        return None
    had_none = find_condition(spare.status.conditions, status.SCHEDULED).reason == status.UNSCHEDULABLE
    if bound and (due := _left_open_until(bound, seeker, snapshot, now, just_freed=had_none)):
        message = f"Room has come free on node {node}, and is left for now to a pod that may be restarting"
        return Plan(status.report_unplaced(ledger, status.UNSCHEDULABLE, message, now), due=due)
    # For a new pod that cannot preempt. An older pod has had its chance, so something else must be in its way.
    new = (pod for pod in snapshot.unschedulable_pods() if not pod.hold_role and now < pod.created + _LATELY)
    return Plan([Delete(seeker)]) if had_none and any(_needs_the_room(pod, seeker, snapshot) for pod in new) else None


def _left_open_until(
    bound: datetime, seeker: Pod, snapshot: Snapshot, now: datetime, *, just_freed: bool
) -> datetime | None:
    if just_freed and now < bound + _RESTART:
        return bound + _RESTART
    for pod in pods_awaiting_their_turn(snapshot) if now < bound + _RESTART_IN_TURN else ():
        if _needs_the_room(pod, seeker, snapshot) and (
            just_freed or all(fit_error(pod, node.name, snapshot) for node in snapshot.nodes)
        ):
            return now + _RESTART
    return None


def _needs_the_room(pod: Pod, seeker: Pod, snapshot: Snapshot) -> bool:
    if not fit_error(pod, seeker.node, snapshot):
        return False
    return not fit_error(pod, seeker.node, snapshot, Assuming(gone={seeker.uid}))
