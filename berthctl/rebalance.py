"""`berth rebalance`: one cycle, and a line for every candidate."""

import time
from collections import Counter
from statistics import median_low

import click
from msgspec.structs import replace

from berth.api.core import PriorityClass
from berth.api.load import Figures
from berth.api.policy import DeschedulerPolicy, MetricsUtilization
from berth.api.times import format_duration
from berth.cluster.events import Recorder
from berth.engine.sampling import Sampler
from berth.rules.planners.rebalance.filters import UnknownPriorityClass
from berthctl.session import Session
from berthctl.source import FOR_MOVES, Source
from berthctl.terminal.output import is_data, print_data, print_table, say
from controllers.rebalancing import ERROR, EVICT, MOVE, NONE, Decision, Rebalancing

_MOST_ROUNDS_A_SAMPLE = 3


def run_cycle(
    session: Source,
    policy: DeschedulerPolicy,
    output: str | None,
    *,
    dry_run: bool,
    samples: int = 1,
    allow_gap: bool | None = None,
) -> bool:
    """A candidate that stays is an answer, and no failure; only an error is, or a provider that is down."""
    if isinstance(session, Session) and not dry_run:
        session.require_running()
    figures = _measure(session, policy, samples) if isinstance(session, Session) and policy.measurements else {}
    snapshot, client = (
        session.read((*FOR_MOVES, PriorityClass)),
        session.client if isinstance(session, Session) else None,
    )
    recorder = Recorder(client, "berth rebalance") if client else None
    config = session.config()
    if allow_gap is not None:
        config = replace(config, rebalance=replace(config.rebalance, allow_gap=allow_gap))
    try:
        rebalancing = Rebalancing(policy, client, recorder, dry_run=dry_run)
        decisions = list(rebalancing.run(snapshot, config, session.now(), figures))
    except UnknownPriorityClass as error:
        raise click.ClickException(str(error)) from error
    if recorder:
        recorder.flush()
    counts = Counter(decision.action for decision in decisions)
    if is_data(output):
        print_data({"dryRun": dry_run, "candidates": decisions, "strategies": rebalancing.accounts}, output)
    else:
        wide = ("PROFILE", "MODE", "JOB") if output == "wide" else ()
        if decisions:
            print_table(
                ("POD", "STRATEGY", "FROM", "ACTION", "TO", *wide, "REASON"), (_row(d, bool(wide)) for d in decisions)
            )
        measured = {"LowNodeUtilization"} if policy.measurements else set()
        for each in rebalancing.accounts:
            if each.strategy in measured or not counts[MOVE] + counts[EVICT]:
                say(f"{each.strategy}{f' in {each.profile}' * (len(policy.profiles) > 1)}: {each.message}")
        summary = f"{counts[MOVE]} to move, {counts[EVICT]} to evict, {counts[NONE] + counts[ERROR]} to stay"
        say(f"{summary} (dry run)" if dry_run else summary)
    for trouble in (troubles := {each.trouble for each in figures.values() if each.trouble}):
        say(f"Error: {trouble}", aside=True)
    return not counts[ERROR] and not troubles


def _measure(session: Session, policy: DeschedulerPolicy, samples: int) -> dict[MetricsUtilization, Figures]:
    """The metrics API may repeat a reading, so it is asked more often if need be, up to a bound."""
    config = replace(session.config().rebalance.load, samples=samples)
    sampler = Sampler(session.client, config)
    for round_ in range(1, _MOST_ROUNDS_A_SAMPLE * samples + 1):
        answering = [each for each in sampler.sample(policy).values() if each.nodes]
        if all(median_low(map(len, each.nodes.values())) >= samples for each in answering):
            break
        say(f"Took sample {round_}; the next is in {format_duration(config.interval)}", aside=True)
        time.sleep(config.interval.total_seconds())
    return sampler.with_pods()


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
