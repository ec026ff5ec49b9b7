"""A Consolidation's next status and its next writes."""

from contextlib import suppress
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from berth.api import outcome
from berth.api.config import Config
from berth.api.consolidation import READY, Consolidation, ConsolidationStatus
from berth.api.core import Node
from berth.api.drain import DRAINED, DrainSpec, NodeDrain
from berth.api.job import ABORTED, FAILED, RUNNING, SUCCEEDED
from berth.api.meta import to_json
from berth.api.selectors import LabelSelector
from berth.api.times import format_second, whole_second
from berth.consolidate import churn, once, rounds
from berth.consolidate.assessment import Assessment, assessment_of, question_of, why_not_now
from berth.model import wakeups
from berth.model.lookups import WRITE_REFUSED
from berth.model.plan import Action, Create, Patch, Plan, RecordEvent, locking, with_condition, write_status
from berth.model.snapshot import Snapshot
from berth.plan.prices import BadPrice, Prices, prices_of
from berth.reserve.lifecycle import plan_collection

_LOCK = "consolidations"
_FAULTS = ("Invalid", "CannotPlan")


def plan_consolidating(name: str, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    consolidation = snapshot[Consolidation].get(name)
    if consolidation is None or consolidation.terminating:
        return Plan()
    if consolidation.ended:
        return plan_collection(consolidation, consolidation.status.completion_time, now, config.garbage_collection)
    status = replace(consolidation.status, phase=RUNNING, observed_generation=consolidation.metadata.generation)
    status, handing_back = _handing_back(consolidation, status, snapshot, now, config)
    status, acting = _next_step(consolidation, status, snapshot, now)
    waits = [wakeups.on(NodeDrain, concerns=lambda drain: drain.consolidates), wakeups.on_pause()]
    waits += [wakeups.on(Assessment, name)]
    # A drain is recorded before it is created, so that its nodes are counted whenever the controllers die.
    return handing_back + Plan(write_status(consolidation, status), waits) + acting + locking(_LOCK)


def _handing_back(
    consolidation: Consolidation, status: ConsolidationStatus, snapshot: Snapshot, now: datetime, config: Config
) -> tuple[ConsolidationStatus, Plan]:
    """Even while it is paused or invalid: a Pending pod is not to wait for that."""
    drains = [drain for drain in rounds.drains_of(consolidation, snapshot) if not drain.spec.keep_cordoned]
    emptied = any(state.phase == DRAINED for drain in drains for state in drain.status.nodes)
    prices = Prices()
    with suppress(BadPrice):
        prices = prices_of(snapshot.nodes, config.prices) if emptied and snapshot.unschedulable_pods() else prices
    back = churn.to_hand_back(drains, snapshot, prices) if emptied else {}
    selector = consolidation.spec.node_selector or LabelSelector()
    pool = (node for node in snapshot.nodes if selector.matches(node.labels))
    record = churn.minding_new_nodes(status.record, pool, now, handed_back=bool(back))
    saving = round(status.saving - (prices.of(back) or 0), 6)
    events = (RecordEvent(consolidation, "NodeHandedBack", f"A Pending pod fits on node {node}") for node in back)
    waits = [wakeups.on_unschedulable_pods(), wakeups.on(Node)] if emptied else []
    status = replace(status, handed_back=status.handed_back + len(back), saving=saving, record=record)
    return status, Plan([*(write for writes in back.values() for write in writes), *events], waits)


def _next_step(
    consolidation: Consolidation, status: ConsolidationStatus, snapshot: Snapshot, now: datetime
) -> tuple[ConsolidationStatus, Plan]:
    spec = consolidation.spec
    if status.record.drain:
        return _following_its_drain(consolidation, status, snapshot, now)
    if consolidation.problem:
        return _saying(status, "Invalid", consolidation.problem, now), Plan()
    if spec.once and (ending := once.ending_before_a_plan(consolidation, snapshot)):
        return _ended(status, *ending, now), Plan()
    if spec.paused or snapshot.paused:
        return _saying(status, "Paused", f"Paused by {'spec.paused' if spec.paused else '`berth pause`'}", now), Plan()
    if not question_of(consolidation, snapshot, now):
        return _saying(status, "Waiting", "Waiting for another consolidation's drain to end", now), Plan()
    if (found := assessment_of(consolidation, snapshot, now)) is None:
        return status, Plan(due=now)
    is_first = not (spec.once and status.record.rounds)
    status = replace(status, plan=found.plan if is_first else status.plan, pinned=found.pinned)
    if found.drain:
        name = rounds.name_of_drain(consolidation, status.record.rounds + 1)
        record = replace(status.record, drain=name, prices=found.prices, has_the_rest=found.has_the_rest)
        status = _saying(replace(status, record=record), "Draining", _emptying(name, found.drain), now)
        return status, Plan(
            [
                Create(
                    NodeDrain,
                    rounds.drain_manifest(consolidation, name, found.drain),
                    partial(_refused, consolidation, now),
                )
            ]
        )
    held_up = why_not_now(consolidation, now)
    if spec.once and (found.trouble or not held_up or spec.dry_run):
        ending = (FAILED, found.trouble) if found.trouble else once.ending(status)
        return _ended(
            status, *((SUCCEEDED, "This was a dry run") if spec.dry_run and not found.trouble else ending), now
        ), Plan()
    return _saying(status, *_at_rest(consolidation, found, held_up), now), Plan(due=found.expiry)


def _refused(consolidation: Consolidation, now: datetime, why: str) -> list[Action]:
    message = f"Its NodeDrain was refused: {why}"
    if consolidation.spec.once:
        changes = {"phase": FAILED, "message": message, "completionTime": format_second(now)}
    else:
        changes = {"record": to_json(churn.after_a_mistake(consolidation.status.record, now))}
    return [
        Patch(consolidation, {"status": changes}, status=True),
        RecordEvent(consolidation, WRITE_REFUSED, message, True),
    ]


def _at_rest(consolidation: Consolidation, found: Assessment, held_up: tuple[str, str] | None) -> tuple[str, str]:
    if found.trouble:
        return "CannotPlan", found.trouble
    if not found.plan.nodes:
        pin = f". Node {found.pinned[0].node} is pinned: {found.pinned[0].reasons[0]}" if found.pinned else ""
        return "NothingToFree", f"No node can be freed{pin}"
    could = f"Nodes that could be freed: {len(found.plan.nodes)}, by moves: {found.plan.moves}"
    waiting = (
        f"Waiting until they have been dispensable for {consolidation.spec.after}, and their workloads have rested"
    )
    reason, why = held_up or ("Waiting", waiting)
    return reason, f"{could}. {why}"


def _emptying(name: str, spec: DrainSpec) -> str:
    return f"NodeDrain {name} is emptying {', '.join(spec.node_names[:3])}{' and more' * (len(spec.node_names) > 3)}"


def _following_its_drain(
    consolidation: Consolidation, status: ConsolidationStatus, snapshot: Snapshot, now: datetime
) -> tuple[ConsolidationStatus, Plan]:
    record, spec = status.record, consolidation.spec
    if (drain := snapshot[NodeDrain].get(record.drain)) is None:  # It was never created, or somebody has deleted it.
        return replace(status, record=replace(record, drain="", prices={})), Plan()
    if spec.once and drain.terminating:
        return _ended(status, ABORTED, "Its drain was deleted", now), Plan()
    if not drain.ended:
        is_edited = consolidation.status.observed_generation != consolidation.metadata.generation
        halts = {"abort": True} if spec.once and spec.once.abort and not drain.spec.abort else {}
        halts |= {"paused": spec.paused} if spec.paused != drain.spec.paused and (spec.paused or is_edited) else {}
        return status, Plan([Patch(drain, {"spec": halts})] if halts else [])
    emptied = once.emptied_by(drain)
    saving = round(status.saving + sum(record.prices.get(node, 0) for node in emptied), 6)
    record = replace(record, rounds=record.rounds + 1, drain="", prices={})
    if not spec.once:
        record = replace(record, freed_time=whole_second(now)) if emptied else churn.after_a_mistake(record, now)
    moves = status.moves + drain.status.counts.get(outcome.MOVED, 0)
    return replace(status, freed=status.freed + len(emptied), moves=moves, saving=saving, record=record), Plan()


def _saying(status: ConsolidationStatus, reason: str, message: str, now: datetime) -> ConsolidationStatus:
    conditions = with_condition(status.conditions, READY, reason not in _FAULTS, reason, message, now)
    return replace(status, message=message, conditions=conditions)


def _ended(status: ConsolidationStatus, phase: str, message: str, now: datetime) -> ConsolidationStatus:
    conditions = with_condition(status.conditions, READY, phase == SUCCEEDED, phase, message, now)
    return replace(status, phase=phase, message=message, conditions=conditions, completion_time=whole_second(now))
