"""Finding a node for a Reservation that has none."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from berth.api import keys
from berth.api.config import Config
from berth.api.core import RuntimeClass
from berth.api.meta import find_condition
from berth.api.pod import SEEKER, Pod
from berth.api.selectors import NodeSelector, intersect
from berth.api.storage import CSINode
from berth.rules import wakeups
from berth.rules.placement.fit import restrictions
from berth.rules.placement.restriction import Restriction
from berth.rules.placement.volumes import attach_limit_exceeded, storage_of, volumes_not_ready
from berth.rules.plan import Action, Create, Delete, Plan
from berth.rules.reservations import holds
from berth.rules.reservations import reservation_status as status
from berth.rules.reservations.ledger import Ledger
from berth.rules.reservations.standin import StandIn
from berth.rules.snapshot import Snapshot

_ATTACH_LIMIT = "it cannot attach more volumes"


def plan_seeking(ledger: Ledger, stand_in: StandIn, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    """Keeps one seeker Pending. A keeper on a node that has become unfit stays until there is a better one."""
    seekers = [hold for hold in ledger.holds if hold.hold_role == SEEKER and hold.active]
    rules = [*restrictions(stand_in.pod, snapshot, stand_in.assuming), *_attach_limits(stand_in, snapshot)]
    rules += [Restriction(NodeSelector.named("NotIn", node), why) for node, why in sorted(ledger.rejections.items())]
    waits = [wakeups.on(CSINode)] if any(s.driver for s in storage_of(stand_in.pod, snapshot)) else []
    if any(rule.reason == _ATTACH_LIMIT for rule in rules):
        waits.append(wakeups.on_placement(wakeups.ANY, lambda pod: pod.volume_claims))

    if blocked := _blocked(stand_in.pod, rules, snapshot):
        return Plan([*status.report_unplaced(ledger, *blocked, now), *map(Delete, seekers)], waits)

    nodes = intersect(rule.nodes for rule in rules if not rule.carried)
    manifest = holds.seeker(ledger, stand_in, nodes, snapshot, config.holds)
    digest = manifest["metadata"]["annotations"][keys.HOLD_DIGEST]
    # A seeker that is bound would have given the Reservation its node, if the owner could run there.
    current = next((hold for hold in seekers if not hold.node and hold.annotations[keys.HOLD_DIGEST] == digest), None)
    actions: list[Action] = [Delete(hold) for hold in seekers if hold is not current]
    reported = find_condition(ledger.reservation.status.conditions, status.SCHEDULED).reason
    if current is None:
        actions.append(Create(Pod, manifest, partial(status.report_refusal, ledger, now)))
    elif current.scheduler_complaint:
        shunned = "".join(f" On node {node}, {why}." for node, why in sorted(ledger.rejections.items()))
        actions += status.report_unplaced(ledger, status.UNSCHEDULABLE, current.scheduler_complaint + shunned, now)
    elif reported != status.UNSCHEDULABLE:
        actions += status.report_unplaced(
            ledger, status.SEEKING, f"Waiting for the scheduler to place {current.key}", now
        )
    return Plan(actions, waits)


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


def _attach_limits(stand_in: StandIn, snapshot: Snapshot) -> Iterator[Restriction]:
    if storage_of(stand_in.pod, snapshot):
        names = sorted(node.name for node in snapshot[CSINode])
        if full := [name for name in names if attach_limit_exceeded(stand_in.pod, name, snapshot, stand_in.assuming)]:
            yield Restriction(NodeSelector.named("NotIn", *full), _ATTACH_LIMIT)
