"""`berth rebalance`."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median_low

import click
from msgspec.structs import replace

from berth.api.core import PriorityClass
from berth.api.policy import DeschedulerPolicy, MetricsUtilization
from berth.api.times import format_duration
from berth.engine.executor import Executor
from berth.kube.errors import ClusterError
from berth.model.lookups import Figures
from berth.rebalance.controller import plan_cycle
from berth.rebalance.decisions import ERROR, EVICT, MOVE, NONE, Account, Decision, Decisions
from berth.rebalance.filters import UnknownPriorityClass
from berth.rebalance.policy_file import load_policy
from berth.rebalance.sampling import Sampler
from berthctl import options
from berthctl.render.terminal import is_data, print_data, print_table, say
from berthctl.sources.session import Session
from berthctl.sources.source import FOR_MOVES

_MOST_ROUNDS_A_SAMPLE = 3


@click.command()
@click.option(
    "--policy",
    "path",
    type=Path,
    required=True,
    help="A DeschedulerPolicy: bare, or in a ConfigMap, Helm values, a HelmRelease or an Application.",
)
@click.option(
    "--samples",
    type=click.IntRange(1, 100),
    default=1,
    show_default=True,
    help="For measured use: how many readings a node must be hot in.",
)
@click.option(
    "--allow-gap/--no-gap",
    default=None,
    help="Whether a balancing strategy's move may cause downtime, or restart a Job's work. "
    "By default as rebalance.allowGap says, which is no.",
)
@options.dry_run_options
def rebalance(
    path: Path, dry_run: bool, output: str | None, files: tuple[Path, ...], samples: int, allow_gap: bool | None
) -> None:
    """Run one cycle of a descheduler policy, with a destination for every move.

    It creates the jobs and returns; `berth status` shows them in flight.

    \b
    Examples:
      berth rebalance --policy policy.yaml --dry-run
      berth rebalance --policy policy.yaml -o json
    """
    policy, source = load_policy(path), options.open_source(files, dry_run=dry_run)
    session = source if isinstance(source, Session) else None
    if session and not dry_run:
        session.require_running()
    figures = _measure(session, policy, samples) if session and policy.measurements else {}
    snapshot, config, run = source.read((*FOR_MOVES, PriorityClass)), source.config(), Decisions(policy, dry_run)
    if allow_gap is not None:
        config = replace(config, rebalance=replace(config.rebalance, allow_gap=allow_gap))
    try:
        cycle, writes = plan_cycle(run, snapshot, source.now(), config, figures, session.client if session else None)
    except UnknownPriorityClass as error:
        raise click.ClickException(str(error)) from error
    executor = Executor.for_command(session.client, "berth rebalance") if session else None
    for each in writes:
        with suppress(ClusterError):  # The action has recorded the refusal in its decision.
            if executor:
                executor.apply(each.actions)
    if executor:
        executor.recorder.flush()
    _show(run, run.accounts(cycle), output)
    for trouble in (troubles := {each.trouble for each in figures.values() if each.trouble}):
        say(f"Error: {trouble}", aside=True)
    # A candidate that stays is no failure.
    sys.exit(1 if troubles or any(decision.action == ERROR for decision in run.made) else 0)


def _show(run: Decisions, accounts: Sequence[Account], output: str | None) -> None:
    policy, decisions, dry_run = run.policy, run.made, run.dry_run
    counts = Counter(decision.action for decision in decisions)
    if is_data(output):
        print_data({"dryRun": dry_run, "candidates": decisions, "strategies": accounts}, output)
        return
    wide = ("PROFILE", "MODE", "JOB") if output == "wide" else ()
    if decisions:
        header = ("POD", "STRATEGY", "FROM", "ACTION", "TO", *wide, "REASON")
        print_table(header, (_row(decision, bool(wide)) for decision in decisions))
    measured = {"LowNodeUtilization"} if policy.measurements else set()
    for each in accounts:
        if each.strategy in measured or not counts[MOVE] + counts[EVICT]:
            say(f"{each.strategy}{f' in {each.profile}' * (len(policy.profiles) > 1)}: {each.message}")
    summary = f"{counts[MOVE]} to move, {counts[EVICT]} to evict, {counts[NONE] + counts[ERROR]} to stay"
    say(f"{summary} (dry run)" if dry_run else summary)


def _measure(session: Session, policy: DeschedulerPolicy, samples: int) -> dict[MetricsUtilization, Figures]:
    """The metrics API may repeat a reading, so it may take more rounds than samples."""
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
    details = (d.profile, d.mode, d.job) if wide else ()
    return [f"{d.namespace}/{d.pod}", d.strategy, d.node, d.action, d.destination, *details, reason]
