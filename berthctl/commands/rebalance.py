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
@options.dry_run_option()
@from_option
@options.output_option()
@cluster_options
def rebalance(path: Path, dry_run: bool, output: str | None, files: tuple[Path, ...] = (), samples: int = 1) -> None:
    """Run one cycle of a descheduler policy, with a destination for every move.

    It creates the jobs and returns; `berth status` shows them in flight.

    \b
    Examples:
      berth rebalance --policy policy.yaml --dry-run
      berth rebalance --policy policy.yaml -o json
    """
    from berth.runtime.policies import load_policy
    from berthctl.rebalance import run_cycle

    policy = load_policy(path)
    sys.exit(0 if run_cycle(source(files, dry_run=dry_run), policy, output, dry_run=dry_run, samples=samples) else 1)
