"""`berth consolidate`."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import accumulate
from typing import Any

import click
from msgspec import structs

from berth.api import keys, outcome
from berth.api.core import CORDON, Node, NodeSpec
from berth.api.drain import OWN, DrainSpec, NodeDrain
from berth.api.job import ABORTED, EVICT_DIRECTLY
from berth.api.meta import Json
from berth.api.outcome import Outcome
from berth.api.resources import Room, format_amounts
from berth.api.selectors import LabelSelector
from berth.api.times import format_duration
from berth.model.snapshot import Snapshot
from berth.plan import consolidation
from berth.plan.consolidation import Consolidation, Wishes, after_plan, no_longer_drainable, planned_moves
from berth.plan.packing import Effort
from berthctl import options, planning
from berthctl.drain import run_drain
from berthctl.following import interrupt_once
from berthctl.planning import Planning, planning_options
from berthctl.render.outcomes import of_move, report
from berthctl.render.terminal import count_of, is_data, say
from berthctl.sources.session import Session
from berthctl.sources.source import FOR_MOVES

_MOST_MOVES_AT_ONCE = 1000
_MOST_NODES_AT_ONCE = 200
_NEAR_MISSES = 10
_PINS_SHOWN = 3


def _share(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not re.fullmatch(r"0|\d{1,2}(\.\d+)?%", text):
        raise click.BadParameter(f"{text!r} is not a percentage under 100, such as 10%")
    return float(text.removesuffix("%")) / 100


@click.command()
@options.selector_option("Free only nodes with these labels. Pods may go to any.")
@click.option("--nodes", type=click.IntRange(1, 10**6), help="Free this many, or else move nothing.")
@click.option("--max-moves", type=click.IntRange(0, 10**9), help="Move at most this many pods.")
@click.option(
    "--keep-free",
    callback=_share,
    metavar="PERCENT",
    help="Leave this much slack, such as 10%. Room for rollouts and waiting pods is always kept, unless this is 0.",
)
@click.option("--delete-emptydir-data", is_flag=True, help="Also move pods that would lose the data in an emptyDir.")
@planning_options
def consolidate(
    selector: LabelSelector | None,
    nodes: int | None,
    max_moves: int | None,
    keep_free: float | None,
    delete_emptydir_data: bool,
    **flags: Any,
) -> None:
    """Empty as many nodes as can be, by as few moves as can be. They are left cordoned, for you to remove.

    \b
    Examples:
      berth consolidate --dry-run
      berth consolidate -l pool=batch --nodes 3 --keep-free 10%
    """
    interrupt_once()
    command = Planning(**flags)
    candidates = {node.name for node in command.source.chosen(Node, (), selector or LabelSelector())}
    wishes = Wishes(candidates, nodes, max_moves, command.allow_gap, keep_free, delete_emptydir_data)
    sys.exit(not (_rehearse(command, wishes) if command.dry_run else _run(command, wishes)))


def _rehearse(command: Planning, wishes: Wishes) -> bool:
    snapshot = command.read()
    found = _plan(command, snapshot, wishes)
    if why := _shortfall(found, wishes):
        return _report(command, [], [], found, snapshot, why)
    finished = (pod for node in found.nodes for pod in snapshot.all_pods_on(node) if pod.finished)
    rows = list(map(of_move, found.moves))
    rows += (
        Outcome(p.namespace, p.name, p.node, outcome.WOULD_EVICT, "it has finished", EVICT_DIRECTLY) for p in finished
    )
    now, config = command.source.now(), command.source.config()
    stuck = no_longer_drainable(snapshot, after_plan(found, snapshot, now, config), now, config) if found.nodes else ()
    return _report(command, rows, found.nodes, found, snapshot, "", stuck)


def _run(command: Planning, wishes: Wishes) -> bool:
    (session := options.for_acting(command.source)).require_running()
    before = command.read()
    if earlier := next(filter(_is_a_consolidation, before.drains()), None):
        return _attach(command, session, earlier, before)
    plans, freed = list[Consolidation](), list[str]()

    def next_round(rows: list[Outcome]) -> planning.Round:
        snapshot = command.read() if plans else before
        left = _what_is_left(wishes, rows, freed, snapshot)
        plans.append(found := _plan(command, snapshot, left, rows))
        if (why := _shortfall(found, left)) or not found.nodes:
            return planning.Round([], why)
        moves = planning.with_its_bound(len(found.moves), found.fewest_moves)
        say(f"Freeing {_count(found.nodes)}, by {moves}", aside=True)
        its_rows, complete, drain = run_drain(session, _first_drain(found, wishes, command.replan_after))
        freed.extend(emptied := [state.name for state in drain.status.nodes if state.emptied])
        its_rows = [row for row in its_rows if row.result != outcome.IGNORED]
        if complete and len(emptied) == len(found.nodes):
            return planning.Round(its_rows)
        if not drain.ended or drain.status.phase == ABORTED or any(row.result == outcome.FAILED for row in its_rows):
            return planning.Round(its_rows, "The drain did not go through")
        return planning.Round(its_rows, plan_again=len(freed) != wishes.nodes, in_vain=not emptied)

    rows, why = planning.in_rounds(next_round, most_in_vain=3)
    first, found = plans[0], plans[-1]
    if not why and len(freed) < len(first.nodes):
        why = f"Only {len(freed)} of the {_count(first.nodes)} could be freed"
    rows = planning.as_they_ended(rows, complete=not why)
    stuck = _undrainable_since(before, session) if freed else ()
    return _report(command, rows, freed, first._replace(pinned=found.pinned), before, why, stuck)


def _undrainable_since(before: Snapshot, session: Session) -> Sequence[str] | None:
    """None if the cluster could not be read again."""
    try:
        return no_longer_drainable(before, session.read(FOR_MOVES), session.now(), session.config())
    except planning.INTERRUPTIONS:
        return None


def _attach(command: Planning, session: Session, earlier: NodeDrain, snapshot: Snapshot) -> bool:
    """Follows an earlier run's drain. A second plan beside it would free more nodes than were asked for."""
    say(f"No new plan is made, since nodedrain/{earlier.name} is still carrying one out", aside=True)
    rows, complete, drain = run_drain(session, earlier.spec)
    if drain.ended and not drain.spec.uncordon_on_failure:  # An earlier release left this to the command.
        unemptied = (state.name for state in drain.status.nodes if state.cordon == OWN and not state.emptied)
        for node in filter(None, (session.client.get(Node, name) for name in unemptied)):
            session.client.patch(node, {"spec": {"unschedulable": False}})
            say(f"node/{node.name} uncordoned", aside=True)
    freed, why = [s.name for s in drain.status.nodes if s.emptied], "" if complete else "The drain did not go through"
    rows = [row for row in rows if row.result != outcome.IGNORED]
    stuck = _undrainable_since(_uncordoned(snapshot, earlier), session) if freed else ()
    return _report(command, rows, freed, Consolidation((), (), len(freed), 0, ()), snapshot, why, stuck)


def _uncordoned(snapshot: Snapshot, drain: NodeDrain) -> Snapshot:
    """The snapshot without the drain's cordons, which is the best guess at the cluster before the drain."""
    before = snapshot.copy()
    for node in filter(None, (snapshot.nodes.get(s.name) for s in drain.status.nodes if s.cordon == OWN)):
        taints = tuple(taint for taint in node.spec.taints if taint.key != CORDON.key)
        before.put(structs.replace(node, spec=NodeSpec(taints=taints)))
    return before


def _plan(command: Planning, snapshot: Snapshot, wishes: Wishes, moved: Sequence[Outcome] = ()) -> Consolidation:
    measured, now, config = command.measure(snapshot, moved), command.source.now(), command.source.config()

    def plan(untried: Mapping[str, str], effort: Effort) -> Consolidation:
        asked = replace(wishes, left_alone={**untried, **wishes.left_alone})
        return consolidation.plan_consolidation(snapshot, asked, now, config, effort, measured)

    def confirm(found: Consolidation) -> Consolidation | None:
        return consolidation.confirm_consolidation(found, snapshot, wishes, now, config)

    return command.admitted(snapshot, plan, confirm)


def _shortfall(found: Consolidation, wishes: Wishes) -> str:
    if wishes.nodes is None or len(found.nodes) >= wishes.nodes:
        return ""
    best = f"the best plan frees {len(found.nodes)}, and none frees more than {found.most_nodes}"
    return f"No plan was found that frees {wishes.nodes}, so no more is moved: {best}"


def _first_drain(found: Consolidation, wishes: Wishes, patience: timedelta) -> DrainSpec:
    """A NodeDrain lists its moves, so a large plan is split over several drains."""
    moves = Counter(move.pod.node for move in found.moves)
    nodes = sorted(found.nodes, key=moves.__getitem__)[:_MOST_NODES_AT_ONCE]
    nodes = nodes[: max(sum(total <= _MOST_MOVES_AT_ONCE for total in accumulate(map(moves.__getitem__, nodes))), 1)]
    return DrainSpec(
        node_names=tuple(nodes),
        reason="Consolidation",
        max_nodes=len(nodes),
        ignore_daemon_sets=True,
        delete_empty_dir_data=wishes.delete_emptydir_data,
        give_up_after=format_duration(patience),
        keep_cordoned=True,
        uncordon_on_failure=True,
        moves=planned_moves([move for move in found.moves if move.pod.node in nodes]),
        only_planned=True,
    )


def _is_a_consolidation(drain: NodeDrain) -> bool:
    """No other command gives a drain its moves."""
    ours = drain.labels.get(keys.CREATED_BY) == keys.CREATOR
    return ours and not drain.ended and bool(drain.spec.only_planned or drain.spec.moves)


def _what_is_left(wishes: Wishes, rows: Sequence[Outcome], freed: Sequence[str], snapshot: Snapshot) -> Wishes:
    """No pod moves twice, and none is tried a third time."""
    moved = [row for row in rows if row.result == outcome.MOVED]
    stayed = Counter(row.key for row in rows if row.result == outcome.STAYED and row.job)
    reasons = {row.key: row.reason for row in rows if stayed[row.key] > 1}
    return replace(
        wishes,
        candidates=set(wishes.candidates).difference(freed, (row.destination for row in moved)),
        nodes=wishes.nodes and wishes.nodes - len(freed),
        max_moves=wishes.max_moves and max(wishes.max_moves - len(moved), 0),
        left_alone={
            p.uid: f"Pod {p.key} has stayed twice: {reasons[p.key]}" for p in snapshot.pods if p.key in reasons
        },
    )


def _report(
    command: Planning,
    rows: Sequence[Outcome],
    nodes: Sequence[str],
    found: Consolidation,
    snapshot: Snapshot,
    why_not: str,
    undrainable: Sequence[str] | None = (),
) -> bool:
    output, dry_run = command.output, command.dry_run
    room = Room.total(node.allocatable for node in filter(None, map(snapshot.nodes.get, nodes)))
    devices = Room.of({name: amount for name, amount in room.amounts.items() if "/" in name})
    plan: Json = {
        "message": why_not,
        "nodes": sorted(nodes),
        "freed": format_amounts({"cpu": room["cpu"], "memory": room["memory"], **devices.amounts}),
        "mostNodes": found.most_nodes,
        "fewestMoves": found.fewest_moves,
        "nearMisses": [each._asdict() for each in found.pinned[:_NEAR_MISSES]],
        "roomKeptFor": found.room_kept_for[:_NEAR_MISSES],
        "noLongerDrainable": undrainable,
    }
    complete = report(rows, output, dry_run=dry_run, complete=not why_not, plan=plan)
    for line in () if is_data(output) else _summary(nodes, room, devices, found, dry_run=dry_run):
        say(line)
    if undrainable and not is_data(output):
        can = "could then no longer" if dry_run else "can no longer"
        say(f"For want of room, {_count(undrainable)} {can} be drained: {', '.join(undrainable)}")
    if why_not:
        say(why_not, aside=True)
    return complete


def _summary(nodes: Sequence[str], room: Room, devices: Room, found: Consolidation, *, dry_run: bool) -> Iterator[str]:
    if nodes:
        size = f"{room['cpu'] / 1000:,.1f} cores, {room['memory'] / 2**30:,.1f} GiB{f', {devices}' * bool(devices)}"
        yield f"{'Would free' if dry_run else 'Freed'} {_count(nodes)}, with {size}: {', '.join(sorted(nodes))}"
    if nodes and len(nodes) == len(found.nodes):
        yield f"The plan has {planning.with_its_bound(len(found.moves), found.fewest_moves)}."
    elif not found.nodes and not nodes:
        yield "No node can be freed."
    if found.most_nodes > len(found.nodes) > 0:
        yield f"No plan frees more than {found.most_nodes} nodes; a longer --plan-for may come closer."
    if kept := found.room_kept_for:
        more = f", and {len(kept) - _PINS_SHOWN} more" * (len(kept) > _PINS_SHOWN)
        yield f"Room is kept for {', '.join(kept[:_PINS_SHOWN])}{more}; --keep-free 0 packs the nodes full."
    for node, _, reasons in found.pinned[:_NEAR_MISSES]:
        more = f"; and {len(reasons) - _PINS_SHOWN} more" * (len(reasons) > _PINS_SHOWN)
        yield f"Node {node} is pinned: {'; '.join(reasons[:_PINS_SHOWN])}{more}"


def _count(nodes: Sequence[str]) -> str:
    return count_of(len(nodes), "node")
