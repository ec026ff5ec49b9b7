"""`berth consolidate` and `berth make-room`."""

import re
import sys
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from berthctl.commands.cluster import cluster_options, for_acting, from_option, names_of, source
from berthctl.terminal import options
from berthctl.terminal.options import DurationType, F, SelectorType
from berthctl.terminal.signals import interrupt_once

if TYPE_CHECKING:
    from berth.api.selectors import LabelSelector

_plan_for = click.option(
    "--plan-for", type=DurationType(), help="Search for this long at most, and take the best plan found."
)
_replan_after = click.option(
    "--replan-after",
    type=DurationType(),
    default="30s",
    show_default=True,
    help="Plan the rest again once a move has made no headway for this long; 0 is never.",
)


_allow_gap = click.option(
    "--allow-gap/--no-gap",
    default=False,
    help="Whether a move may be a gap in service, or restart a Job's work. By default none may.",
)


def _planning_options(command: F) -> F:
    for option in (
        cluster_options,
        options.output_option(),
        from_option,
        options.dry_run_option(),
        _replan_after,
        _plan_for,
        _allow_gap,
    ):
        command = option(command)
    return command


def _share(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not re.fullmatch(r"0|\d{1,2}(\.\d+)?%", text):
        raise click.BadParameter(f"{text!r} is not a percentage under 100, such as 10%")
    return float(text.removesuffix("%")) / 100


@click.command()
@click.option("-l", "--selector", type=SelectorType(), help="Free only nodes with these labels. Pods may go to any.")
@click.option("--nodes", type=click.IntRange(1, 10**6), help="Free this many, or else move nothing.")
@click.option("--max-moves", type=click.IntRange(0, 10**9), help="Move at most this many pods.")
@click.option(
    "--keep-free",
    callback=_share,
    metavar="PERCENT",
    help="Leave this much slack, such as 10%. Room for rollouts and waiting pods is always kept, unless this is 0.",
)
@click.option("--delete-emptydir-data", is_flag=True, help="Also move pods that would lose the data in an emptyDir.")
@_planning_options
def consolidate(
    selector: "LabelSelector | None",
    plan_for: timedelta | None,
    replan_after: timedelta,
    dry_run: bool,
    files: tuple[Path, ...],
    output: str | None,
    **wished: Any,
) -> None:
    """Empty as many nodes as can be, by as few moves as can be. They are left cordoned, for you to remove.

    \b
    Examples:
      berth consolidate --dry-run
      berth consolidate -l pool=batch --nodes 3 --keep-free 10%
    """
    interrupt_once()
    from berth.api.core import Node
    from berth.api.selectors import LabelSelector
    from berth.rules.planners.consolidation import Wishes
    from berthctl import consolidate as freeing

    cluster = source(files, dry_run=dry_run)
    wishes = Wishes({node.name for node in cluster.chosen(Node, (), selector or LabelSelector())}, **wished)
    if dry_run:
        sys.exit(not freeing.rehearse(cluster, wishes, plan_for, output))
    sys.exit(not freeing.run(for_acting(cluster), wishes, plan_for, replan_after, output))


@click.command("make-room")
@click.argument("pods", nargs=-1, metavar="[POD]...", shell_complete=names_of("pod"))
@click.option("-l", "--selector", type=SelectorType(), help="Make room for the Pending pods with these labels.")
@_planning_options
def make_room(
    pods: tuple[str, ...],
    selector: "LabelSelector | None",
    plan_for: timedelta | None,
    replan_after: timedelta,
    dry_run: bool,
    files: tuple[Path, ...],
    output: str | None,
    allow_gap: bool,
) -> None:
    """Let Pending pods run, by the fewest moves of others. Each is rehoused first, and it is all or nothing.

    \b
    Examples:
      berth make-room train-0 -n ml --dry-run
      berth make-room -l job-name=train -n ml
    """
    if bool(pods) == bool(selector):
        raise click.UsageError("name the pods, or give --selector, but not both")
    interrupt_once()
    from berth.api.pod import Pod
    from berthctl import make_room as making

    cluster = source(files, dry_run=dry_run)
    chosen = list({pod.uid: pod for pod in cluster.chosen(Pod, pods, selector, cluster.namespace)}.values())
    if dry_run:
        sys.exit(not making.rehearse(cluster, chosen, plan_for, output, allow_gap=allow_gap))
    sys.exit(not making.run(for_acting(cluster), chosen, plan_for, replan_after, output, allow_gap=allow_gap))
