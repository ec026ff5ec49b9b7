"""`berth consolidate`."""

import re
import sys
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import click
from msgspec import structs

from berth.api import keys, outcome
from berth.api.consolidation import SHARE, Consolidation, ConsolidationSpec, ConsolidationStatus, Once, PlanSummary
from berth.api.core import CORDON, Node, NodeSpec
from berth.api.drain import OWN, NodeDrain
from berth.api.job import EVICT_DIRECTLY, SUCCEEDED, PodMigrationJob
from berth.api.meta import Json, to_json
from berth.api.outcome import Outcome
from berth.api.resources import Room, format_amounts
from berth.api.selectors import LabelSelector
from berth.api.times import format_duration
from berth.consolidate.rounds import drains_of
from berth.fit.checks import allocatable_of
from berth.kube.errors import Forbidden
from berth.model.snapshot import Snapshot
from berth.plan.consolidation import after_plan
from berth.plan.lookups import admitted_consolidation
from berth.plan.undrainable import no_longer_drainable
from berth.plan.wishes import wishes_of
from berthctl import options, planning
from berthctl.drain import run_drain
from berthctl.following import interrupt_once
from berthctl.following_a_consolidation import follow_consolidation
from berthctl.html_output import HTML, refuse_a_page_of_a_real_run, with_a_page
from berthctl.planning import Planning, planning_options
from berthctl.render.consolidation_page import Prospect, consolidation_page
from berthctl.render.outcomes import is_complete, of_move, report
from berthctl.render.page import print_page
from berthctl.render.terminal import (
    by_hour_and_month,
    collecting_unchecked,
    count_of,
    is_data,
    money,
    say,
    sentence,
    some_of,
)
from berthctl.sources.session import Session
from berthctl.sources.source import FOR_MOVES

_PINS_SHOWN = 3
_NAMED_ON_A_PAGE = 10


def _share(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is not None and not re.fullmatch(SHARE, text):
        raise click.BadParameter(f"{text!r} is not a percentage under 100, such as 10%")
    return text


@with_a_page(
    "Print more columns (wide), data (json, yaml), or with --dry-run a self-contained web page of the plan (html). "
    "By default, print a row for each pod and a summary."
)
@click.command()
@options.selector_option("Free only nodes with these labels; pods may move to any node. By default, any can be freed.")
@click.option(
    "--nodes",
    type=click.IntRange(1, 10**6),
    help="Free this many nodes, and move nothing if that is not possible. By default, free as many as possible.",
)
@click.option(
    "--max-moves", type=click.IntRange(0, 10**9), help="Move at most this many pods. By default, there is no limit."
)
@click.option(
    "--keep-free",
    callback=_share,
    metavar="PERCENT",
    help="Leave this share of each node unrequested, such as 10%. By default, only room for rollouts and Pending pods "
    "is kept. With 0, not even that is kept.",
)
@click.option(
    "--delete-emptydir-data",
    is_flag=True,
    help="Also move pods that lose the data in an emptyDir. By default, the node of such a pod is not freed.",
)
@click.option(
    "--allow-spot",
    is_flag=True,
    help="Let any pod move to a spot node. By default, only workloads that already have a pod on a spot node may.",
)
@click.option(
    "--min-saving-per-move",
    type=click.FloatRange(0, 10**9),
    default=0,
    metavar="PRICE",
    help="Free a node only if that saves at least this much an hour for each pod that must move. "
    "The nodes must have prices. By default, there is no minimum.",
)
@planning_options
def consolidate(
    selector: LabelSelector | None,
    nodes: int | None,
    max_moves: int | None,
    keep_free: str | None,
    delete_emptydir_data: bool,
    allow_spot: bool,
    min_saving_per_move: float,
    **flags: Any,
) -> None:
    """Empty as many nodes as possible, by moving as few pods as possible.

    The emptied nodes are left cordoned, for you to remove. If nodes have prices, it empties those that save the most.
    The command creates a Consolidation and follows it.

    \b
    Examples:
      berth consolidate --dry-run
      berth consolidate --dry-run -o html > plan.html
      berth consolidate -l pool=batch --nodes 3 --keep-free 10%
    """
    refuse_a_page_of_a_real_run(flags["output"], dry_run=flags["dry_run"])
    interrupt_once()
    command = Planning(**flags)
    command.source.chosen(Node, (), selector or LabelSelector())
    spec = ConsolidationSpec(
        selector,
        keep_free=keep_free,
        allow_gap=command.allow_gap,
        allow_spot=allow_spot,
        delete_empty_dir_data=delete_emptydir_data,
        min_saving_per_move=min_saving_per_move,
        plan_for="" if command.plan_for is None else format_duration(max(command.plan_for, timedelta(seconds=1))),
        replan_after=format_duration(command.replan_after),
        once=Once(nodes, max_moves),
    )
    sys.exit(not (_rehearse(command, spec) if command.dry_run else _run(command, spec)))


def _rehearse(command: Planning, spec: ConsolidationSpec) -> bool:
    with collecting_unchecked() as unchecked:
        snapshot, source = command.read(), command.source
    wishes, now, config = wishes_of(spec, snapshot.nodes), source.now(), source.config()
    client = source.client if isinstance(source, Session) else None
    found = admitted_consolidation(snapshot, client, command.plan_for, wishes, command.measure(snapshot), now, config)
    why_not = found.shortfall(wishes)
    nodes, moves = ([], []) if why_not else (found.nodes, found.moves)
    saving = 0 if why_not else found.summary.saving or 0
    status = ConsolidationStatus(plan=found.summary, pinned=found.near_misses, saving=saving)
    finished = (pod for node in nodes for pod in snapshot.all_pods_on(node) if pod.finished)
    rows = list(map(of_move, moves))
    rows += (
        Outcome(p.namespace, p.name, p.node, outcome.WOULD_EVICT, "it has finished", EVICT_DIRECTLY) for p in finished
    )
    after = after_plan(found, snapshot, now, config) if nodes else snapshot
    stuck = no_longer_drainable(snapshot, after, now, config) if nodes else ()
    if command.output != HTML:
        return _report(command, rows, nodes, status, snapshot, why_not, stuck)
    summary = list(_summary(nodes, status, snapshot, dry_run=True, most=_NAMED_ON_A_PAGE))
    warnings = list(filter(None, (sentence(why_not), _of_undrainable(stuck, dry_run=True, most=_NAMED_ON_A_PAGE))))
    prospect = Prospect(snapshot, after, set(nodes), rows, found.prices)
    print_page(consolidation_page(prospect, summary, warnings, unchecked, now))
    return is_complete(rows) and not why_not


def _run(command: Planning, spec: ConsolidationSpec) -> bool:
    (session := options.for_acting(command.source)).require_running()
    before = session.read(FOR_MOVES)
    unowned = (drain for drain in before.drains() if drain.consolidates and keys.CONSOLIDATION_UID not in drain.labels)
    if earlier := next((drain for drain in unowned if not drain.ended), None):
        return _finish(command, session, earlier, before)
    try:
        cache = session.watch((PodMigrationJob, NodeDrain, Consolidation))
        started = _create_or_attach(session, spec, before)
    except Forbidden as error:
        if error.by_admission:
            raise
        rights = (
            "list, watch, create and patch consolidations.berth.dev, and to list, watch and patch nodedrains.berth.dev"
        )
        raise click.ClickException(
            f"the command needs a Consolidation, so ask for the right to {rights}: {error}"
        ) from None
    status, rows, freed = follow_consolidation(session, cache, started)
    unended = f"Consolidation {started.name} has not ended; see `berth explain consolidation {started.name}`"
    why = "" if status.phase == SUCCEEDED else status.message if status.completion_time else unended
    for drain in drains_of(started, before):
        before = _uncordoned(before, drain)
    stuck = _undrainable_since(before, session) if freed else ()
    return _report(command, planning.as_they_ended(rows, complete=not why), freed, status, before, why, stuck)


def _create_or_attach(session: Session, spec: ConsolidationSpec, snapshot: Snapshot) -> Consolidation:
    """A second plan beside one that is being carried out would free more nodes than were asked for."""
    if earlier := next((each for each in snapshot[Consolidation] if each.spec.once and not each.ended), None):
        say(f"No new plan is made, since consolidation/{earlier.name} is still carrying one out", aside=True)
        return earlier
    metadata = {"generateName": "consolidate-", "labels": {keys.CREATED_BY: keys.CREATOR}}
    started = session.client.create(Consolidation, {"metadata": metadata, "spec": to_json(spec)})
    say(f"consolidation/{started.name} created", aside=True)
    return started


def _undrainable_since(before: Snapshot, session: Session) -> Sequence[str] | None:
    """None if the cluster could not be read again."""
    try:
        return no_longer_drainable(before, session.read(FOR_MOVES), session.now(), session.config())
    except planning.INTERRUPTIONS:
        return None


def _finish(command: Planning, session: Session, earlier: NodeDrain, snapshot: Snapshot) -> bool:
    """Follows a drain that an earlier release's command has left in flight."""
    say(f"No new plan is made, since nodedrain/{earlier.name} is still carrying one out", aside=True)
    rows, complete, drain = run_drain(session, earlier.spec)
    if drain.ended and not drain.spec.uncordon_on_failure:  # An earlier release left this to the command.
        unemptied = (state.name for state in drain.status.nodes if state.cordon == OWN and not state.emptied)
        for node in filter(None, (session.client.get(Node, name) for name in unemptied)):
            session.client.patch(node, {"spec": {"unschedulable": False}})
            say(f"node/{node.name} uncordoned", aside=True)
    freed = [state.name for state in drain.status.nodes if state.emptied]
    why = "" if complete else f"NodeDrain {drain.name} did not empty its nodes; see `berth explain drain {drain.name}`"
    rows = [row for row in rows if row.result != outcome.IGNORED]
    stuck = _undrainable_since(_uncordoned(snapshot, earlier), session) if freed else ()
    return _report(
        command, rows, freed, ConsolidationStatus(plan=PlanSummary(most_nodes=len(freed))), snapshot, why, stuck
    )


def _uncordoned(snapshot: Snapshot, drain: NodeDrain) -> Snapshot:
    """The snapshot without the drain's cordons, which is the best guess at the cluster before the drain."""
    before = snapshot.copy()
    for node in filter(None, (snapshot.nodes.get(s.name) for s in drain.status.nodes if s.cordon == OWN)):
        taints = tuple(taint for taint in node.spec.taints if taint.key != CORDON.key)
        before.put(structs.replace(node, spec=NodeSpec(taints=taints)))
    return before


def _report(
    command: Planning,
    rows: Sequence[Outcome],
    nodes: Sequence[str],
    status: ConsolidationStatus,
    snapshot: Snapshot,
    why_not: str,
    undrainable: Sequence[str] | None = (),
) -> bool:
    output, dry_run, found = command.output, command.dry_run, status.plan
    room, devices = _room_of(nodes, snapshot)
    plan: Json = {
        "message": why_not,
        "nodes": sorted(nodes),
        "freed": format_amounts({"cpu": room["cpu"], "memory": room["memory"], **devices.amounts}),
        "mostNodes": found.most_nodes,
        "fewestMoves": found.fewest_moves,
        "saving": None if found.saving is None else status.saving,
        "mostSaving": found.most_saving,
        "estimatedPrices": found.estimated_prices,
        "nearMisses": status.pinned,
        "roomKeptFor": found.room_kept_for,
        "noLongerDrainable": undrainable,
    }
    complete = report(rows, output, dry_run=dry_run, complete=not why_not, plan=plan)
    lines = *_summary(nodes, status, snapshot, dry_run=dry_run), _of_undrainable(undrainable or (), dry_run=dry_run)
    for line in () if is_data(output) else filter(None, lines):
        say(line)
    if why_not:
        say(why_not, aside=True)
    return complete


def _room_of(nodes: Sequence[str], snapshot: Snapshot) -> tuple[Room, Room]:
    """All that is allocatable, and the extended resources among it."""
    room = Room.total(allocatable_of(node, snapshot) for node in filter(None, map(snapshot.nodes.get, nodes)))
    return room, Room.of({name: amount for name, amount in room.amounts.items() if "/" in name})


def _summary(
    nodes: Sequence[str], status: ConsolidationStatus, snapshot: Snapshot, *, dry_run: bool, most: int = sys.maxsize
) -> Iterator[str]:
    found = status.plan
    if nodes:
        room, devices = _room_of(nodes, snapshot)
        size = f"{room['cpu'] / 1000:,.1f} CPU cores, {room['memory'] / 2**30:,.1f} GiB of memory"
        frees = "The plan would free" if dry_run else "The consolidation freed"
        yield f"{frees} {_count(nodes)}, with {size}{f', {devices}' * bool(devices)}: {some_of(sorted(nodes), most)}."
    if nodes and len(nodes) == len(found.nodes):
        yield f"The plan has {planning.with_its_bound(found.moves, found.fewest_moves)}."
    elif not found.nodes and not nodes:
        yield "No node can be freed."
    if nodes and found.saving is not None:
        bound = f" No plan saves more than {money(found.most_saving)} an hour." if found.most_saving else ""
        yield f"That saves {by_hour_and_month(status.saving)}.{bound}"
    if found.estimated_prices:
        yield f"These nodes have no price, so theirs is estimated from their size: {some_of(found.estimated_prices)}."
    if found.most_nodes > len(found.nodes) > 0 and found.saving is None:
        yield f"No plan frees more than {found.most_nodes:,} nodes; a longer --plan-for may come closer."
    if kept := found.room_kept_for:
        yield f"Room is kept for {some_of(kept, _PINS_SHOWN)}; --keep-free 0 would use that room too."
    for node, reasons in ((each.node, each.reasons) for each in status.pinned):
        more = f" It has {count_of(len(reasons) - _PINS_SHOWN, 'more obstacle')}." * (len(reasons) > _PINS_SHOWN)
        yield f"Node {node} cannot be freed. {' '.join(map(sentence, reasons[:_PINS_SHOWN]))}{more}"


def _of_undrainable(nodes: Sequence[str], *, dry_run: bool, most: int = sys.maxsize) -> str:
    can = "could then no longer" if dry_run else "can no longer"
    advice = "The other nodes lack room for their pods; a higher --keep-free leaves more."
    return f"{_count(nodes)} {can} be drained: {some_of(nodes, most)}. {advice}" * bool(nodes)


def _count(nodes: Sequence[str]) -> str:
    return count_of(len(nodes), "node")
