"""`berth rebalance`."""

import sys
from pathlib import Path

import click

from berthctl.commands.cluster import cluster_options, from_option, source
from berthctl.terminal import options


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
    help="Whether a balancing strategy's move may be a gap in service, or restart a Job's work. "
    "By default as rebalance.allowGap says, which is no.",
)
@options.dry_run_option()
@from_option
@options.output_option()
@cluster_options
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
    from berth.runtime.policies import load_policy
    from berthctl.rebalance import run_cycle

    policy, cluster = load_policy(path), source(files, dry_run=dry_run)
    sys.exit(0 if run_cycle(cluster, policy, output, dry_run=dry_run, samples=samples, allow_gap=allow_gap) else 1)
