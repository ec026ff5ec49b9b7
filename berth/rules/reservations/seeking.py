"""Finding a node for a Reservation that has none."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

from berth.api import annotations, keys
from berth.api.annotations import AvoidedNodes
from berth.api.config import Config
from berth.api.core import Node, RuntimeClass
from berth.api.meta import find_condition
from berth.api.pod import SEEKER, Pod
from berth.api.reservation import Reservation
from berth.api.selectors import NodeSelector, intersect
from berth.rules import wakeups
from berth.rules.placement.drivers import driver_error
from berth.rules.placement.fit import restrictions
from berth.rules.placement.restriction import Restriction
from berth.rules.placement.volumes import volumes_not_ready
from berth.rules.plan import Action, Create, Delete, Plan, annotate
from berth.rules.reservations import holds
from berth.rules.reservations import reservation_status as status
from berth.rules.reservations.exclusions import worded
from berth.rules.reservations.ledger import Ledger
from berth.rules.reservations.owed import fit_error_on, is_being_drained, minds_drains
from berth.rules.reservations.standin import StandIn
from berth.rules.snapshot import Snapshot

_NO_VOLUMES = "it cannot be given its volumes there"
_USUAL_HEARING = timedelta(seconds=5)
_FIRST_PAUSE = timedelta(seconds=0.25)
_MOST_AVOIDED = 32


def plan_seeking(ledger: Ledger, stand_in: StandIn, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    """Keeps one seeker Pending. A keeper on a node that has become unfit stays until there is a better one."""
    reservation, seekers = ledger.reservation, [h for h in ledger.holds if h.hold_role == SEEKER and h.active]
    avoided = annotations.read(reservation.annotations.get(keys.SHUNNED), AvoidedNodes)
    doubtful = [node for node in (avoided.nodes if avoided else ()) if snapshot.nodes.get(node)]
    rejections = {node: why for node in doubtful if (why := fit_error_on(node, reservation, stand_in, snapshot))}
    rejections |= ledger.rejections
    rules = [*restrictions(stand_in.pod, snapshot, stand_in.assuming), *_unfit_for_volumes(stand_in, snapshot)]
    rules += [Restriction(NodeSelector.named("NotIn", node), why) for node, why in sorted(rejections.items())]
    waits = [wait for node in doubtful for wait in (wakeups.on(Node, node), wakeups.on_room(node))]
    waits += [wakeups.on_job(job.uid) for node in rejections for job in snapshot.jobs_bound_for(node)]
    if minds_drains(reservation, stand_in, snapshot):
        rules += _drained_nodes(snapshot)
    if any(rule.reason == _NO_VOLUMES for rule in rules):
        waits.append(wakeups.on_placement(wakeups.ANY, lambda pod: pod.volume_claims or pod.hold_role))

    if blocked := _blocked(stand_in.pod, rules, snapshot):
        return Plan([*status.report_unplaced(ledger, *blocked, now), *map(Delete, seekers)], waits)

    wording = worded(intersect(rule.nodes for rule in rules if not rule.carried), stand_in.pod, reservation, snapshot)
    affinity = wording.affinity
    manifest = holds.seeker(ledger, stand_in, affinity.required, snapshot, config.holds, affinity.preferred)
    digest = manifest["metadata"]["annotations"][keys.HOLD_DIGEST]
    current = next((hold for hold in seekers if hold.annotations.get(keys.HOLD_DIGEST) == digest), None)
    plan = Plan([Delete(hold) for hold in seekers if hold is not current], waits) + wording.plan
    remarks = "".join(f" On node {node}, {why}." for node, why in sorted(rejections.items()))
    # A seeker that is bound would have given the Reservation its node, if the owner could run there.
    if current and current.node:
        return plan + Plan([_avoid(current.node, reservation, avoided, now), Delete(current)])
    if current:
        return plan + _report_on(current, ledger, remarks, now)
    if avoided and avoided.last <= now < (due := avoided.last + _FIRST_PAUSE * (2 ** min(avoided.count - 1, 7) - 1)):
        message = f"The scheduler's choices have been turned down.{remarks}"
        return plan + Plan(status.report_unplaced(ledger, status.UNSCHEDULABLE, message, now), due=due)
    return plan + Plan([Create(Pod, manifest, partial(status.report_refusal, ledger, now))])


def _avoid(node: str, reservation: Reservation, before: AvoidedNodes | None, now: datetime) -> Action:
    """Otherwise the next seeker would be the same, and land there again. The node is avoided while it stays unfit."""
    others = [other for other in (before.nodes if before else ()) if other != node]
    record = AvoidedNodes((*others[1 - _MOST_AVOIDED :], node), min(before.count + 1, 99) if before else 1, now)
    return annotate(reservation, {keys.SHUNNED: annotations.write(record)})


def _report_on(seeker: Pod, ledger: Ledger, remarks: str, now: datetime) -> Plan:
    if seeker.unschedulable_message:
        return Plan(status.report_unplaced(ledger, status.UNSCHEDULABLE, seeker.unschedulable_message + remarks, now))
    overdue = seeker.created + _USUAL_HEARING
    gates = ", ".join(seeker.other_gates)
    ignored = f"admission has given it the gate {gates}" if gates else seeker.unheard
    if ignored and now >= overdue:
        message = f"Its hold {seeker.key} is not being placed: {ignored}"
        return Plan(status.report_unplaced(ledger, status.NO_SCHEDULER, message, now))
    due = overdue if ignored else None
    if find_condition(ledger.reservation.status.conditions, status.SCHEDULED).reason == status.UNSCHEDULABLE:
        return Plan(due=due)
    message = f"Waiting for the scheduler to place {seeker.key}"
    return Plan(status.report_unplaced(ledger, status.SEEKING, message, now), due=due)


def _blocked(pod: Pod, rules: list[Restriction], snapshot: Snapshot) -> tuple[str, str] | None:
    runtime = pod.spec.runtime_class_name
    if runtime and not snapshot[RuntimeClass].get(runtime):
        return "WaitingForRuntimeClass", f"RuntimeClass {runtime} does not exist"
    if why := volumes_not_ready(pod, snapshot):
        return "WaitingForVolume", why
    for rule in rules:
        if not any(rule.nodes.node_selector_terms):
            return status.UNSCHEDULABLE, f"No node is possible: {rule.reason}"
    return None


def _unfit_for_volumes(stand_in: StandIn, snapshot: Snapshot) -> Iterator[Restriction]:
    """A hold has no volumes, so the scheduler has to be told."""
    nodes = snapshot.nodes if stand_in.pod.spec.volumes else ()
    if unfit := sorted(node.name for node in nodes if driver_error(stand_in.pod, node, snapshot, stand_in.assuming)):
        yield Restriction(NodeSelector.named("NotIn", *unfit), _NO_VOLUMES)


def _drained_nodes(snapshot: Snapshot) -> Iterator[Restriction]:
    names = {state.name for drain in snapshot.drains() for state in drain.status.nodes if state.cordon}
    if drained := sorted(name for name in names if is_being_drained(name, snapshot)):
        yield Restriction(NodeSelector.named("NotIn", *drained), "the node is being drained")
