"""`berth drain`."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from berth.api import keys
from berth.api.core import Node
from berth.api.drain import (
    DRAINED,
    LISTED,
    PLANNED,
    ROLLING,
    DaemonSetName,
    DrainSpec,
    Maintenance,
    NodeDrain,
)
from berth.api.job import PodMigrationJob
from berth.api.meta import Metadata, find_condition, oldest_first, to_json
from berth.api.outcome import Outcome
from berth.api.selectors import LabelSelector
from berth.api.times import format_duration
from berth.api.workloads import DaemonSet
from berth.drain.maintenance import name_that_it_selects
from berth.drain.nodes import leaves_no_node, pod_options
from berth.drain.safety import PODS_REMAIN
from berth.kube.errors import Forbidden
from berth.kube.kinds import object_path
from berth.model.snapshot import Snapshot
from berth.plan.drain_pods import to_be_replaced
from berthctl import options
from berthctl.following import interrupt_once
from berthctl.following_a_drain import DrainFollower, has_evicted_all
from berthctl.forecasting import forecast_drain, forecast_roll, would_start
from berthctl.html_output import HTML, refuse_a_page_of_a_real_run, with_a_page
from berthctl.render.drain_page import replacing_page, rolling_page
from berthctl.render.outcomes import is_complete, report
from berthctl.render.page import print_page
from berthctl.render.rolling import print_summary
from berthctl.render.terminal import Progress, collecting_unchecked, is_data, print_data, say
from berthctl.sources.session import Session
from berthctl.sources.source import Source

_ZERO_IS_UNSET = ("timeout", "wait_for_jobs", "pause_between_nodes")


@with_a_page(
    "Print more columns (wide), data (json, yaml), or with --dry-run a self-contained web page of the forecast (html). "
    "By default, print a row for each pod."
)
@click.command()
@click.argument("nodes", nargs=-1, metavar="[NODE]...", shell_complete=options.names_of("node"))
@options.selector_option("Drain the nodes with these labels, instead of naming them.")
@options.mode_option
@click.option(
    "--ignore-daemonsets",
    "ignore_daemon_sets",
    is_flag=True,
    help="Leave the pods of DaemonSets where they are. By default, such a pod keeps the drain from starting.",
)
@click.option(
    "--delete-emptydir-data",
    "delete_empty_dir_data",
    is_flag=True,
    help="Also move pods that lose the data in an emptyDir. By default, such a pod keeps the drain from starting.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Also evict pods that have no controller, operators' pods that run to completion, and pods that cannot use a "
    "Reservation, with no check that they fit elsewhere. Give up room that is reserved on the nodes. Other pods still "
    "stay if no node has room.",
)
@options.ignore_move_policies_option
@click.option(
    "--grace-period",
    type=int,
    default=-1,
    help="Give each pod this many seconds to stop. By default, it gets its own terminationGracePeriodSeconds.",
)
@click.option(
    "--pod-selector", type=options.SelectorType(), help="Move only the pods with these labels. By default, move all."
)
@click.option(
    "--max-nodes", type=click.IntRange(min=1), default=1, show_default=True, help="Empty this many nodes at a time."
)
@click.option(
    "--parallel",
    type=click.IntRange(min=1),
    help="Move at most this many pods at a time. By default, only the limits in Berth's configuration apply.",
)
@options.ttl_option
@options.timeout_option
@options.duration_option(
    "--give-up-after",
    "Leave a node's remaining pods running once none of their moves has made progress for this long; 0 is never.",
    "5m",
)
@click.option(
    "--strategy",
    type=click.Choice(["Replace", "Rolling"]),
    default="Replace",
    show_default=True,
    help="Replace cordons all the nodes at once, for nodes that will be removed. Rolling is for nodes that come back: "
    "it starts the next node when the last has rebooted or is uncordoned.",
)
@click.option(
    "--order",
    type=click.Choice([PLANNED, LISTED]),
    help="Choose the order of a Rolling drain's nodes. Planned goes zone by zone, with the fewest outages and moves, "
    "and Listed keeps the order as given. The default is Planned with --maintenance, and otherwise Listed.",
)
@click.option(
    "--maintenance",
    metavar="NS/NAME",
    help="In a Rolling drain, run this DaemonSet's pod on each emptied node, and then uncordon the node. "
    "By default, the drain waits for you to reboot or uncordon the node.",
)
@options.duration_option(
    "--maintenance-timeout", "Fail the drain if --maintenance takes longer than this on a node; 0 is no limit.", "30m"
)
@options.duration_option(
    "--pause-between-nodes",
    "In a Rolling drain, start the next node only when the last node and the moved workloads have been healthy "
    "for this long. By default, start it as soon as they are healthy.",
    "0",
)
@click.option("--reason", default="", help="Show this text on the nodes as the drain's reason. By default, none.")
@options.duration_option(
    "--wait-for-jobs",
    "Wait up to this long for pods that run to completion, such as a Job's, to finish. By default, do not wait.",
    "0",
)
@click.option(
    "--detach", is_flag=True, help="Create the NodeDrain, print its name and exit. By default, follow it to its end."
)
@options.dry_run_options
def drain(
    nodes: tuple[str, ...],
    selector: LabelSelector | None,
    dry_run: bool,
    output: str | None,
    detach: bool,
    files: tuple[Path, ...],
    **flags: Any,
) -> None:
    """Cordon nodes, and move each pod into room that is reserved for it first.

    A pod for which there is no room keeps running. The command creates a NodeDrain and follows it. If the terminal is
    lost, the drain goes on, and the same command attaches to it again. Ctrl-C aborts its moves cleanly, and the nodes
    stay cordoned.

    \b
    Examples:
      berth drain node-1 --ignore-daemonsets --dry-run
      berth drain -l pool=old --ignore-daemonsets --max-nodes 2 --timeout 1h
      berth drain -l pool=web --ignore-daemonsets --strategy Rolling --maintenance ops/reboot --detach
      berth drain -l pool=web --ignore-daemonsets --strategy Rolling --dry-run -o html > forecast.html
    """
    options.require_names_or_selector("nodes", nodes, selector)
    refuse_a_page_of_a_real_run(output, dry_run=dry_run)
    interrupt_once()

    source = options.open_source(files, dry_run=dry_run)
    names = tuple(dict.fromkeys(node.name for node in source.chosen(Node, nodes, selector)))
    spec = DrainSpec(selector, () if selector else names, keep_cordoned=True, **_as_in_a_spec(flags))
    if dry_run:
        sys.exit(not _dry_run(spec, names, source, output))
    session = options.for_acting(source)
    if not detach:
        rows, complete, _ = run_drain(session, spec)
        sys.exit(not report(rows, output, dry_run=False, complete=complete))
    with _starting(session, spec):
        name = _create_or_attach(session, spec).name
    if is_data(output):
        print_data(json.loads(session.client.request("GET", object_path(NodeDrain, name))), output)
    else:
        say(f"nodedrain/{name}")


def _as_in_a_spec(flags: dict[str, Any]) -> dict[str, Any]:
    given = {"--order Planned": flags["order"] == PLANNED, "--maintenance": flags["maintenance"] is not None}
    given["--pause-between-nodes"] = bool(flags["pause_between_nodes"])
    if flags["strategy"] != ROLLING and (flag := next(filter(given.get, given), None)):
        raise click.UsageError(f"{flag} needs --strategy Rolling")
    fields = flags | {"grace_period": max(flags["grace_period"], -1), "order": flags["order"] or ""}
    fields |= {key: format_duration(flags[key]) if flags[key] else "" for key in _ZERO_IS_UNSET}
    fields |= {key: "" if flags[key] is None else format_duration(flags[key]) for key in ("ttl", "give_up_after")}
    del fields["maintenance_timeout"]
    if flags["maintenance"] is None:
        return fields
    namespace, _, name = flags["maintenance"].partition("/")
    if not (namespace and name) or "/" in name:
        raise click.BadParameter("name a DaemonSet with its namespace, as in ops/reboot", param_hint="--maintenance")
    if flags["pod_selector"]:
        raise click.UsageError("--pod-selector cannot go with --maintenance, which needs the node empty")
    return fields | {
        "maintenance": Maintenance(DaemonSetName(namespace, name), format_duration(flags["maintenance_timeout"]))
    }


def _dry_run(spec: DrainSpec, names: Sequence[str], source: Source, output: str | None) -> bool:
    with collecting_unchecked() as unchecked:
        chosen, snapshot = pod_options(spec, names), source.read_to_empty(names)
        source.add_previews(snapshot, to_be_replaced(names, snapshot, chosen))
        drain = _as_it_would_be_created(spec, snapshot)
    if spec.strategy != ROLLING:
        rows = forecast_drain(snapshot, chosen, source.config(), source.now())
        if output != HTML:
            return report(rows, output, dry_run=True)
        print_page(replacing_page(rows, names, unchecked, source.now(), starts=would_start(rows)))
        return is_complete(rows)
    rows, summary = forecast_roll(snapshot, drain, names, source.config(), source.now())
    if output == HTML:
        print_page(rolling_page(rows, summary, unchecked, source.now()))
        return is_complete(rows) and not summary.stops_at
    more = {"nodes": [step.node for step in summary.steps], "summary": summary} if is_data(output) else None
    complete = report(rows, output, dry_run=True, complete=not summary.stops_at, plan=more)
    if not is_data(output):
        print_summary(summary)
    return complete


def _as_it_would_be_created(spec: DrainSpec, snapshot: Snapshot) -> NodeDrain:
    key = (spec.maintenance or Maintenance()).daemon_set.key
    daemon_set = snapshot[DaemonSet].get(key) if snapshot.has(DaemonSet) else None
    if spec.maintenance and daemon_set is None:
        say(f"Warning: not checked: whether DaemonSet {key} would run on the nodes, since it was not found", aside=True)
    return NodeDrain(Metadata(name_that_it_selects(daemon_set or DaemonSet()) or "drain"), spec)


@contextmanager
def _starting(session: Session, spec: DrainSpec) -> Iterator[None]:
    """Checks that Berth is running, and names the rights that a drain needs if a request is forbidden."""
    session.require_running()
    if warning := leaves_no_node(spec, session.client.each(Node)):
        say(f"Warning: {warning}", aside=True)
    try:
        yield
    except Forbidden as error:
        if error.by_admission:
            raise
        rights = "ask for the right to list, watch, create and patch nodedrains.berth.dev"
        raise click.ClickException(f"a drain needs a NodeDrain, so {rights}: {error}") from None


def _create_or_attach(session: Session, spec: DrainSpec) -> NodeDrain:
    """Creates a NodeDrain, unless one with the same spec is under way."""
    under_way = (each for each in session.client.list(NodeDrain) if not (each.ended or each.terminating))
    same = [each for each in under_way if replace(each.spec, paused=False, retries=0) == spec]
    labels = {keys.CREATED_BY: keys.CREATOR, keys.ORIGIN: keys.FROM_DRAIN}
    daemon_set = session.client.get(DaemonSet, spec.maintenance.daemon_set.key) if spec.maintenance else DaemonSet()
    if daemon_set is None:
        key = (spec.maintenance or Maintenance()).daemon_set.key
        raise click.ClickException(f"there is no DaemonSet {key}; create it first, or correct --maintenance")
    naming = {"name": name} if (name := name_that_it_selects(daemon_set)) else {"generateName": "drain-"}
    manifest = {"metadata": {**naming, "labels": labels}, "spec": to_json(spec)}
    started = min(same, key=oldest_first) if same else session.client.create(NodeDrain, manifest)
    say(f"nodedrain/{started.name} {'is under way already; attaching to it' if same else 'created'}", aside=True)
    return started


def run_drain(session: Session, spec: DrainSpec) -> tuple[list[Outcome], bool, NodeDrain]:
    """Returns the pods' outcomes, whether the drain is complete, and the NodeDrain as it was last seen."""
    with _starting(session, spec):
        cache = session.watch((PodMigrationJob, NodeDrain))  # First, so that no drain starts that cannot be followed.
        started = _create_or_attach(session, spec)
    with Progress("NODE OR POD") as progress:
        follower = DrainFollower(session, cache, started, progress)
        follower.to_the_end()
    last, drained = follower.drain, find_condition(follower.drain.status.conditions, DRAINED)
    if drained.status != "True" and (last.status.message or follower.gone):
        deleted = f"NodeDrain {last.name} was deleted before it had finished"
        say(deleted if follower.gone and not last.ended else last.status.message, aside=True)
    as_asked = spec.pod_selector is not None and drained.reason == PODS_REMAIN
    return follower.rows(), drained.status == "True" or as_asked or (not last.ended and has_evicted_all(last)), last
