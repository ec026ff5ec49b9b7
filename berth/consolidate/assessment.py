"""What a Consolidation could do now. It takes a plan or two, so it is made outside the cache's lock."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta

from msgspec import structs

from berth.api.consolidation import Consolidation, Pinned, PlanSummary
from berth.api.drain import DrainSpec, NodeDrain, duration_in
from berth.api.meta import Metadata, oldest_first
from berth.api.resources import Amounts
from berth.api.times import EPOCH, format_second
from berth.consolidate import churn, once, rounds
from berth.drain.nodes import opening_of
from berth.model.lookups import Lookup
from berth.model.snapshot import Snapshot
from berth.plan.prices import BadPrice
from berth.plan.wishes import ConsolidationPlan, Wishes, wishes_of

_SOONEST, _LATEST = timedelta(seconds=1), timedelta(minutes=1)
_PLANNING_SHARE = 0.1
_ONLY_TOGETHER = "Its pods can move only together with those of another node. Raise spec.maxNodes to allow that"

Planning = Callable[[Wishes, bool], ConsolidationPlan]
"""Makes a plan. The flag tells that it is to be carried out, so that its replacements need a dry run."""


class Assessment(Lookup, frozen=True):
    """It has the Consolidation's name and UID."""

    question: str = ""
    expiry: datetime = EPOCH
    plan: PlanSummary = PlanSummary()
    pinned: tuple[Pinned, ...] = ()
    trouble: str = ""
    """Why nothing can be done as asked."""
    drain: DrainSpec | None = None
    prices: dict[str, float] = {}
    has_the_rest: bool = False
    sightings: tuple[churn.Sighting, ...] = ()
    """Kept in memory only: a new leader does not know what was dispensable meanwhile, and waits afresh."""
    measured: dict[str, Amounts] = {}


def question_of(consolidation: Consolidation, snapshot: Snapshot, now: datetime) -> str:
    """What an assessment depends on; empty if none is needed. One plan is carried out at a time, of anybody's."""
    drains = [drain for drain in snapshot.drains() if drain.consolidates]
    is_busy = consolidation.status.record.drain or not all(drain.ended for drain in drains)
    if is_busy or consolidation.ended or consolidation.problem or consolidation.spec.paused or snapshot.paused:
        return ""
    if consolidation.spec.once and once.ending_before_a_plan(consolidation, snapshot):
        return ""
    latest = max(drains, key=oldest_first, default=NodeDrain())
    return f"generation {consolidation.metadata.generation}, after {latest.name}, {why_not_now(consolidation, now)}"


def why_not_now(consolidation: Consolidation, now: datetime) -> tuple[str, str] | None:
    """The reason and the message, if it may only report."""
    spec, not_before = consolidation.spec, consolidation.status.record.not_before
    if spec.dry_run:
        return "DryRun", "spec.dryRun is true, so no node is drained"
    if (opening := opening_of(spec.window, now)) > now:
        return "OutsideWindow", f"The window opens on {opening:%A at %H:%M} UTC"
    if not_before and now < not_before:
        why = "the last drain failed, or a node was needed soon after one was freed"
        return "BackingOff", f"No node is freed before {format_second(not_before)}, since {why}"
    return None


def assessment_of(consolidation: Consolidation, snapshot: Snapshot, now: datetime) -> Assessment | None:
    found = snapshot[Assessment].get(consolidation.key)
    is_current = found and found.uid == consolidation.uid and now < found.expiry
    return found if found and is_current and found.question == question_of(consolidation, snapshot, now) else None


def assess(
    consolidation: Consolidation, last: Assessment, snapshot: Snapshot, now: datetime, plan: Planning
) -> Assessment:
    spec, may_act = consolidation.spec, why_not_now(consolidation, now) is None
    identity = Metadata(consolidation.name, uid=consolidation.uid)
    found, wishes = Assessment(identity, question_of(consolidation, snapshot, now)), wishes_of(spec, snapshot.nodes)
    try:
        if spec.once is None:
            return _standing(
                consolidation, structs.replace(found, sightings=last.sightings), wishes, snapshot, now, plan
            )
        wishes = once.what_is_left(wishes, rounds.drains_of(consolidation, snapshot), snapshot)
        whole = plan(wishes, may_act)
    except BadPrice as error:
        return structs.replace(found, trouble=str(error))
    found = structs.replace(found, plan=whole.summary, pinned=whole.near_misses, trouble=whole.shortfall(wishes))
    nodes = rounds.next_nodes(whole, set(whole.nodes), len(whole.nodes)) if may_act and not found.trouble else []
    return _with_a_drain(found, consolidation, whole, nodes)


def _standing(
    consolidation: Consolidation, found: Assessment, wishes: Wishes, snapshot: Snapshot, now: datetime, plan: Planning
) -> Assessment:
    """A node that somebody has cordoned is theirs.

    Each drain is a part of the whole plan. A plan for the ripe nodes alone could fill a dearer node that is to go.
    """
    spec, freed = consolidation.spec, consolidation.status.freed
    open_ = {node.name for node in snapshot.nodes if node.name in wishes.candidates and not node.spec.unschedulable}
    wishes, since = replace(wishes, candidates=open_), now - duration_in(spec.after)
    whole = plan(wishes, False)
    sighting = churn.Sighting(now, frozenset(whole.unpinned), len(whole.nodes) + freed)
    sightings = churn.covering((*found.sightings, sighting), since)
    found = structs.replace(found, plan=whole.summary, pinned=whole.near_misses, sightings=sightings)
    ripe, most = churn.dispensable(sightings, since, freed)
    if most <= 0 or why_not_now(consolidation, now):
        return found
    resting = churn.resting(snapshot, duration_in(spec.cooldown), now)
    ready, held_back = _ready(whole, ripe, resting)
    if ready:
        whole = plan(wishes, True)  # Admission may refuse a replacement, so it may have other nodes.
        ready, held_back = _ready(whole, ripe, resting)
        if nodes := rounds.next_nodes(whole, ready, min(most, spec.max_nodes)):
            return _with_a_drain(found, consolidation, whole, nodes)
        held_back |= dict.fromkeys(ready, _ONLY_TOGETHER)
    pods = Counter(move.pod.node for move in whole.moves)
    pins = (Pinned(node, pods[node], (why,), whole.prices.of([node])) for node, why in sorted(held_back.items()))
    return structs.replace(found, plan=whole.summary, pinned=whole._replace(pinned=[*pins, *whole.pinned]).near_misses)


def _ready(
    plan: ConsolidationPlan, ripe: frozenset[str], resting: dict[str, str]
) -> tuple[frozenset[str], dict[str, str]]:
    """The plan's nodes that may go now, and by node why a workload holds others back."""
    held_back = {move.pod.node: resting[move.pod.uid] for move in plan.moves if move.pod.uid in resting}
    return ripe.intersection(plan.nodes).difference(held_back), held_back


def _with_a_drain(
    found: Assessment, consolidation: Consolidation, plan: ConsolidationPlan, nodes: list[str]
) -> Assessment:
    if not nodes:
        return found
    prices = {node: plan.prices.of([node]) or 0 for node in nodes}
    drain = rounds.drain_spec(consolidation, plan, nodes)
    return structs.replace(found, drain=drain, prices=prices, has_the_rest=len(nodes) == len(plan.nodes))


def valid_from(found: Assessment, consolidation: Consolidation, began: datetime, now: datetime) -> Assessment:
    """It is made several times within `after`, but for no more than a tenth of the time."""
    interval = min(max(duration_in(consolidation.spec.after) / 5, _SOONEST), _LATEST)
    return structs.replace(found, expiry=now + max(interval, (now - began) / _PLANNING_SHARE))
