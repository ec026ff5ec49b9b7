"""`berth rebalance`: one cycle, and a line for every candidate."""

from collections import Counter

import click

from berth.api.core import PriorityClass
from berth.api.policy import DeschedulerPolicy
from berth.cluster.events import Recorder
from berth.rules.planners.rebalance.filters import UnknownPriorityClass
from berthctl.session import Session
from berthctl.source import FOR_MOVES, Source
from berthctl.terminal.output import is_data, print_data, print_table, say
from controllers.rebalancing import ERROR, EVICT, MOVE, NONE, Decision, Rebalancing


def run_cycle(session: Source, policy: DeschedulerPolicy, output: str | None, *, dry_run: bool) -> bool:
    """A candidate that stays is an answer, and no failure; only an error is."""
    if isinstance(session, Session) and not dry_run:
        session.require_running()
    snapshot, client = (
        session.read((*FOR_MOVES, PriorityClass)),
        session.client if isinstance(session, Session) else None,
    )
    recorder = Recorder(client, "berth rebalance") if client else None
    try:
        rebalancing = Rebalancing(policy, client, recorder, dry_run=dry_run)
        decisions = list(rebalancing.run(snapshot, session.config(), session.now()))
    except UnknownPriorityClass as error:
        raise click.ClickException(str(error)) from error
    if recorder:
        recorder.flush()
    counts = Counter(decision.action for decision in decisions)
    if is_data(output):
        print_data({"dryRun": dry_run, "candidates": decisions}, output)
    else:
        wide = ("PROFILE", "MODE", "JOB") if output == "wide" else ()
        if decisions:
            print_table(
                ("POD", "STRATEGY", "FROM", "ACTION", "TO", *wide, "REASON"), (_row(d, bool(wide)) for d in decisions)
            )
        summary = f"{counts[MOVE]} to move, {counts[EVICT]} to evict, {counts[NONE] + counts[ERROR]} to stay"
        say(f"{summary} (dry run)" if dry_run else summary)
    return not counts[ERROR]


def _row(d: Decision, wide: bool) -> list[str]:
    reason = f"{d.reason}; but: {d.refusal}" if d.refusal else d.reason
    return [
        f"{d.namespace}/{d.pod}",
        d.strategy,
        d.node,
        d.action,
        d.destination,
        *((d.profile, d.mode, d.job) if wide else ()),
        reason,
    ]
