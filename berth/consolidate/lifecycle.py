"""A Consolidation's next status and its next writes."""

from datetime import datetime
from functools import partial

from msgspec.structs import replace

from berth.api import outcome
from berth.api.config import Config
from berth.api.consolidation import READY, Consolidation, ConsolidationStatus
from berth.api.core import Node
from berth.api.drain import DRAINED, DrainSpec, NodeDrain
from berth.api.job import ABORTED, FAILED, RUNNING, SUCCEEDED, aborting
from berth.api.meta import Json
from berth.api.selectors import LabelSelector
from berth.api.times import whole_second
from berth.consolidate import churn, once, rounds
from berth.consolidate.assessment import Assessment, assessment_of, question_of, why_not_now
from berth.model import wakeups
from berth.model.lookups import WRITE_REFUSED
from berth.model.plan import Action, Create, Patch, Plan, RecordEvent, locking, with_condition, write_status
from berth.model.snapshot import Snapshot
from berth.plan.prices import total
from berth.reserve.lifecycle import plan_collection

_LOCK = "consolidations"
_FAULTS = ("Invalid", "CannotPlan")


def plan_consolidating(name: str, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    consolidation = snapshot[Consolidation].get(name)
    if consolidation is None or consolidation.terminating:
        return Plan(rounds.aborting_orphans(snapshot))
    if consolidation.ended:
        return plan_collection(consolidation, consolidation.status.completion_time, now, config.garbage_collection)
    status = replace(consolidation.status, phase=RUNNING, observed_generation=consolidation.metadata.generation)
    status, acting = _next_step(consolidation, _after_uncordons(consolidation, status, snapshot, now), snapshot, now)
    waits = [wakeups.on(NodeDrain, concerns=lambda drain: drain.consolidates), wakeups.on_pause()]
    waits += [wakeups.on(Assessment, name)]
    # A drain is recorded before it is created, so that its nodes are counted whenever the controllers die.
    storing = Plan(write_status(consolidation, status), waits)
    return _handing_back(consolidation, snapshot) + storing + acting + locking(_LOCK)


def _handing_back(consolidation: Consolidation, snapshot: Snapshot) -> Plan:
    """Even while it is paused or invalid: a Pending pod is not to wait for that."""
    drains = [drain for drain in rounds.drains_of(consolidation, snapshot) if not drain.spec.keep_cordoned]
    if not any(state.phase == DRAINED for drain in drains for state in drain.status.nodes):
        return Plan()
    record = consolidation.status.record
    back = churn.to_hand_back(drains, snapshot, record.emptied | record.prices)
    events = (RecordEvent(consolidation, "NodeHandedBack", f"A Pending pod fits on node {node}") for node in back)
    writes = (write for each in back.values() for write in each)
    return Plan([*writes, *events], [wakeups.on_unschedulable_pods(), wakeups.on(Node)])


def _after_uncordons(
    consolidation: Consolidation, status: ConsolidationStatus, snapshot: Snapshot, now: datetime
) -> ConsolidationStatus:
    """An emptied node saves nothing once it is uncordoned, whoever did that."""
    there = {name: node for name in status.record.emptied if (node := snapshot.nodes.get(name))}
    closed = {name: status.record.emptied[name] for name, node in there.items() if node.spec.unschedulable}
    back = [status.record.emptied[name] for name in there if name not in closed]
    selector = consolidation.spec.node_selector or LabelSelector()
    pool = (node for node in snapshot.nodes if selector.matches(node.labels))
    record = churn.minding_new_nodes(replace(status.record, emptied=closed), pool, now, handed_back=bool(back))
    saving = total([status.saving, *(-price for price in back)])
    return replace(status, handed_back=status.handed_back + len(back), saving=saving, record=record)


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
        return _saying(status, "Waiting", "Waiting for the NodeDrain of another Consolidation to end", now), Plan()
    if (found := assessment_of(consolidation, snapshot, now)) is None:
        return status, Plan(due=now)
    is_first = not (spec.once and status.record.rounds)
    status = replace(status, plan=found.plan if is_first else status.plan, pinned=found.pinned)
    if found.drain:
        name = rounds.name_of_drain(consolidation, status.record.rounds + 1)
        record = replace(status.record, drain=name, prices=found.prices, has_the_rest=found.has_the_rest)
        status = _saying(replace(status, record=record), "Draining", _emptying(name, found.drain), now)
        manifest = rounds.drain_manifest(consolidation, name, found.drain)
        return status, Plan([Create(NodeDrain, manifest, partial(_refused, consolidation))])
    held_up = why_not_now(consolidation, now)
    if spec.once and (found.trouble or not held_up or spec.dry_run):
        ending = (SUCCEEDED, "This was a dry run") if spec.dry_run else once.ending(status)
        ending = (FAILED, found.trouble) if found.trouble else ending
        return _ended(status, *ending, now), Plan()
    return _saying(status, *_at_rest(consolidation, found, held_up), now), Plan(due=found.expiry)


def _refused(consolidation: Consolidation, why: str) -> list[Action]:
    """After a timeout the drain may exist all the same, so the next pass decides."""
    message = f"Its NodeDrain was refused: {why}"
    return [
        Patch(consolidation, {"status": {"record": {"refusal": message}}}, status=True),
        RecordEvent(consolidation, WRITE_REFUSED, message, True),
    ]


def _at_rest(consolidation: Consolidation, found: Assessment, held_up: tuple[str, str] | None) -> tuple[str, str]:
    if found.trouble:
        return "CannotPlan", found.trouble
    if not found.plan.nodes:
        pin = f". Node {found.pinned[0].node} cannot be freed: {found.pinned[0].reasons[0]}" if found.pinned else ""
        return "NothingToFree", f"No node can be freed{pin}"
    could = f"Nodes that could be freed: {len(found.plan.nodes)}. Pods to move for that: {found.plan.moves}"
    waiting = (
        f"Waiting until they have not been needed for {consolidation.spec.after}, and for their workloads' cooldown"
    )
    reason, why = held_up or ("Waiting", waiting)
    return reason, f"{could}. {why}"


def _emptying(name: str, spec: DrainSpec) -> str:
    return f"NodeDrain {name} is emptying {', '.join(spec.node_names[:3])}{' and more' * (len(spec.node_names) > 3)}"


def _following_its_drain(
    consolidation: Consolidation, status: ConsolidationStatus, snapshot: Snapshot, now: datetime
) -> tuple[ConsolidationStatus, Plan]:
    spec, record = consolidation.spec, replace(status.record, drain="", prices={}, refusal="")
    if (drain := snapshot[NodeDrain].get(status.record.drain)) is None:  # It was never created, or has been deleted.
        if spec.once and status.record.refusal:
            return _ended(status, FAILED, status.record.refusal, now), Plan()
        return replace(status, record=churn.after_a_mistake(record, now) if status.record.refusal else record), Plan()
    if spec.once and drain.terminating:
        return _ended(status, ABORTED, "Its drain was deleted", now), Plan()
    if not drain.ended:
        if changes := _passing_on(consolidation, drain, snapshot):  # An edit counts as observed once that is done.
            return consolidation.status, Plan([Patch(drain, changes)])
        return status, Plan()
    emptied = {node: status.record.prices.get(node, 0) for node in once.emptied_by(drain)}
    record = replace(record, rounds=record.rounds + 1)
    if not spec.once and emptied:
        record = replace(record, freed_time=whole_second(now), emptied=record.emptied | emptied)
    elif not spec.once and not _is_switched_off(consolidation, snapshot):
        record = churn.after_a_mistake(record, now)
    moves, saving = status.moves + drain.status.counts.get(outcome.MOVED, 0), total([status.saving, *emptied.values()])
    return replace(status, freed=status.freed + len(emptied), moves=moves, saving=saving, record=record), Plan()


def _is_switched_off(consolidation: Consolidation, snapshot: Snapshot) -> bool:
    return consolidation.spec.paused or consolidation.spec.dry_run or snapshot.paused


def _passing_on(consolidation: Consolidation, drain: NodeDrain, snapshot: Snapshot) -> Json:
    """A standing Consolidation's drain is aborted and not paused, which would keep its nodes from Pending pods."""
    spec = consolidation.spec
    if (spec.once.abort or spec.dry_run) if spec.once else _is_switched_off(consolidation, snapshot):
        return {} if drain.spec.abort else aborting("its Consolidation was stopped")
    is_edited = consolidation.status.observed_generation != consolidation.metadata.generation
    return {"spec": {"paused": spec.paused}} if spec.paused != drain.spec.paused and (spec.paused or is_edited) else {}


def _saying(status: ConsolidationStatus, reason: str, message: str, now: datetime) -> ConsolidationStatus:
    conditions = with_condition(status.conditions, READY, reason not in _FAULTS, reason, message, now)
    return replace(status, message=message, conditions=conditions)


def _ended(status: ConsolidationStatus, phase: str, message: str, now: datetime) -> ConsolidationStatus:
    conditions = with_condition(status.conditions, READY, phase == SUCCEEDED, phase, message, now)
    return replace(status, phase=phase, message=message, conditions=conditions, completion_time=whole_second(now))
