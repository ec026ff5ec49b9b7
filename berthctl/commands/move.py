"""`berth drain`, `berth migrate` and `berth abort`."""

import sys
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from berthctl.commands.cluster import cluster_options, connect, for_acting, from_option, names_of, source
from berthctl.terminal import options
from berthctl.terminal.options import DurationType, SelectorType
from berthctl.terminal.signals import interrupt_once

if TYPE_CHECKING:
    from berth.api.selectors import LabelSelector

_ttl = click.option("--ttl", type=DurationType(), help="How long each job may run.")
_timeout = click.option(
    "--timeout", type=DurationType(), default="0", help="Abort what is unfinished after this long. By default, never."
)


@click.command()
@click.argument("nodes", nargs=-1, metavar="[NODE]...", shell_complete=names_of("node"))
@click.option("-l", "--selector", type=SelectorType(), help="Drain the nodes with these labels.")
@options.mode_option()
@click.option("--ignore-daemonsets", is_flag=True, help="Leave DaemonSets' pods where they are.")
@click.option("--delete-emptydir-data", is_flag=True, help="Go on even if pods lose the data in an emptyDir.")
@click.option(
    "--force",
    is_flag=True,
    help="Evict pods that have no controller, or for which no room can be held, and give up reserved room.",
)
@click.option("--grace-period", type=int, default=-1, help="Seconds for each pod to stop. By default, its own.")
@click.option("--pod-selector", type=SelectorType(), help="Move only the pods with these labels.")
@click.option("--max-nodes", type=click.IntRange(min=1), default=1, show_default=True, help="Nodes emptied at a time.")
@click.option("--parallel", type=click.IntRange(min=1), help="Moves at a time, within the cluster's own limits.")
@_ttl
@_timeout
@click.option(
    "--give-up-after",
    type=DurationType(),
    default="5m",
    show_default=True,
    help="Leave a node's remaining pods once none has made headway for this long; 0 is never.",
)
@click.option(
    "--strategy",
    type=click.Choice(["Replace", "Rolling"]),
    default="Replace",
    show_default=True,
    help="Replace cordons all the nodes at once. Rolling starts the next when one has rebooted or is uncordoned.",
)
@click.option("--reason", default="", help="Why, to be shown on the nodes.")
@click.option(
    "--wait-for-jobs", type=DurationType(), default="0", help="Leave Jobs' pods to finish, for up to this long."
)
@click.option("--detach", is_flag=True, help="Create the NodeDrain, print its name, and do not follow it.")
@options.dry_run_option()
@from_option
@options.output_option()
@cluster_options
def drain(
    nodes: tuple[str, ...],
    selector: "LabelSelector | None",
    dry_run: bool,
    output: str | None,
    detach: bool = False,
    files: tuple[Path, ...] = (),
    **flags: Any,
) -> None:
    """Cordon nodes and move their pods, room first. Pods without room keep serving.

    It creates a NodeDrain and follows it. If the terminal is lost the drain goes on, and the same command attaches
    again. Ctrl-C aborts its moves cleanly; the nodes stay cordoned.

    \b
    Examples:
      berth drain node-1 --ignore-daemonsets --dry-run
      berth drain -l pool=old --ignore-daemonsets --max-nodes 2 --timeout 1h
      berth drain -l pool=web --ignore-daemonsets --strategy Rolling --reason 'Kernel 6.12' --detach
    """
    if bool(nodes) == bool(selector):
        raise click.UsageError("name the nodes, or give --selector, but not both")
    interrupt_once()
    from berth.api.core import Node
    from berthctl import drain as draining
    from berthctl.outcomes import report

    cluster = source(files, dry_run=dry_run)
    names = [node.name for node in cluster.chosen(Node, nodes, selector)]
    spec = draining.spec_from_flags(selector or names, **flags)
    if dry_run:
        rows, complete, _ = draining.rehearse(cluster, spec, names)
    elif detach:
        draining.detach(for_acting(cluster), spec, output)
        return
    else:
        rows, complete, _ = draining.run_drain(for_acting(cluster), spec)
    sys.exit(0 if report(rows, output, dry_run=dry_run, complete=complete) else 1)


@click.command()
@click.argument("pods", nargs=-1, metavar="[POD]...", shell_complete=names_of("pod"))
@click.option("-l", "--selector", type=SelectorType(), help="Move the pods with these labels.")
@click.option("--to", metavar="NODE", shell_complete=names_of("node"), help="The destination.")
@click.option("--to-selector", type=SelectorType(), help="The labels that the destination must have.")
@options.mode_option()
@_ttl
@click.option("--wait", is_flag=True, help="Follow the moves, and fail unless all succeed. Ctrl-C aborts them.")
@_timeout
@options.dry_run_option()
@from_option
@options.output_option()
@cluster_options
def migrate(
    pods: tuple[str, ...],
    selector: "LabelSelector | None",
    to: str | None,
    to_selector: "LabelSelector | None",
    mode: str,
    ttl: timedelta | None,
    wait: bool,
    timeout: timedelta,
    dry_run: bool,
    output: str | None,
    files: tuple[Path, ...] = (),
) -> None:
    """Move pods to another node, room first.

    \b
    Examples:
      berth migrate web-5d9c7-x2x4k --wait
      berth migrate db-0 -n shop --to-selector disk=ssd --dry-run
    """
    if bool(pods) == bool(selector):
        raise click.UsageError("name the pods, or give --selector, but not both")
    if sum(map(bool, (to, to_selector, mode == "EvictDirectly"))) > 1:
        raise click.UsageError("give only one of --to, --to-selector and --mode EvictDirectly")
    interrupt_once()
    from berth.api.pod import Pod
    from berthctl import migrate as moving

    cluster = source(files, dry_run=dry_run)
    chosen = cluster.chosen(Pod, pods, selector, cluster.namespace)
    requests = moving.requests_for(cluster, chosen, to, to_selector, mode, ttl)
    if dry_run:
        well = moving.rehearse(cluster, requests, output)
    else:
        (session := for_acting(cluster)).require_running()
        well = (
            moving.start_and_wait(session, requests, timeout, output)
            if wait or timeout
            else moving.start(session, requests, output)
        )
    sys.exit(0 if well else 1)


@click.command()
@click.argument("jobs", nargs=-1, metavar="[JOB | drain/NAME]...", shell_complete=names_of("job"))
@click.option("-l", "--selector", type=SelectorType(), help="Abort the unfinished jobs and drains with these labels.")
@cluster_options
def abort(jobs: tuple[str, ...], selector: "LabelSelector | None") -> None:
    """Abort PodMigrationJobs and NodeDrains, undoing what can still be undone.

    \b
    Examples:
      berth abort move-web
      berth abort drain/kernel-upgrade
      berth abort -l berth.dev/origin=drain
    """
    if bool(jobs) == bool(selector):
        raise click.UsageError("name the jobs, or give --selector, but not both")
    from berthctl import abort as aborting

    session = connect()
    session.require_berth()
    aborting.abort_all(session, aborting.named_or_selected(session, jobs, selector))
