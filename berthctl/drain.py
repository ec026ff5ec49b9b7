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
from berth.plan.drain_pods import to_be_replaced
from berthctl import options
from berthctl.following import interrupt_once
from berthctl.following_a_drain import DrainFollower, has_evicted_all
from berthctl.forecasting import forecast_drain, forecast_roll
from berthctl.render.outcomes import report
from berthctl.render.rolling import print_summary
from berthctl.render.terminal import Progress, is_data, print_data, say
from berthctl.sources.session import Session
from berthctl.sources.source import Source

_ZERO_IS_UNSET = ("timeout", "wait_for_jobs", "pause_between_nodes")


@click.command()
@click.argument("nodes", nargs=-1, metavar="[NODE]...", shell_complete=options.names_of("node"))
@options.selector_option("Drain the nodes with these labels.")
@options.mode_option
@click.option("--ignore-daemonsets", "ignore_daemon_sets", is_flag=True, help="Leave DaemonSets' pods where they are.")
@click.option(
    "--delete-emptydir-data",
    "delete_empty_dir_data",
    is_flag=True,
    help="Go on even if pods lose the data in an emptyDir.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Evict pods that have no controller, run to completion, or can get no room held, and give up reserved room.",
)
@options.ignore_move_policies_option
@click.option("--grace-period", type=int, default=-1, help="Seconds for each pod to stop. By default, its own.")
@click.option("--pod-selector", type=options.SelectorType(), help="Move only the pods with these labels.")
@click.option("--max-nodes", type=click.IntRange(min=1), default=1, show_default=True, help="Nodes emptied at a time.")
@click.option("--parallel", type=click.IntRange(min=1), help="Moves at a time, within the cluster's own limits.")
@options.ttl_option
@options.timeout_option
@options.duration_option(
    "--give-up-after", "Leave a node's remaining pods once none has made headway for this long; 0 is never.", "5m"
)
@click.option(
    "--strategy",
    type=click.Choice(["Replace", "Rolling"]),
    default="Replace",
    show_default=True,
    help="Replace cordons all the nodes at once. Rolling starts the next when one has rebooted or is uncordoned.",
)
@click.option(
    "--order",
    type=click.Choice([PLANNED, LISTED]),
    help="For Rolling. Planned, the default with --maintenance, goes zone by zone by the fewest outages and moves.",
)
@click.option("--maintenance", metavar="NS/NAME", help="For Rolling. The DaemonSet that works on each drained node.")
@options.duration_option("--maintenance-timeout", "Fail if the work on a node takes longer; 0 is no limit.", "30m")
@options.duration_option(
    "--pause-between-nodes", "For Rolling. How long all must be healthy before the next node.", "0"
)
@click.option("--reason", default="", help="Why, to be shown on the nodes.")
@options.duration_option("--wait-for-jobs", "Leave pods that run to completion to finish, for up to this long.", "0")
@click.option("--detach", is_flag=True, help="Create the NodeDrain, print its name, and do not follow it.")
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
    """Cordon nodes and move their pods, room first. Pods without room keep serving.

    It creates a NodeDrain and follows it. If the terminal is lost the drain goes on, and the same command attaches
    again. Ctrl-C aborts its moves cleanly; the nodes stay cordoned.

    \b
    Examples:
      berth drain node-1 --ignore-daemonsets --dry-run
      berth drain -l pool=old --ignore-daemonsets --max-nodes 2 --timeout 1h
      berth drain -l pool=web --ignore-daemonsets --strategy Rolling --maintenance ops/reboot --detach
    """
    options.require_names_or_selector("nodes", nodes, selector)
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
    chosen, snapshot = pod_options(spec, names), source.read_to_empty(names)
    source.add_previews(snapshot, to_be_replaced(names, snapshot, chosen))
    if spec.strategy != ROLLING:
        return report(forecast_drain(snapshot, chosen, source.config(), source.now()), output, dry_run=True)
    key = (spec.maintenance or Maintenance()).daemon_set.key
    daemon_set = snapshot[DaemonSet].get(key) if snapshot.has(DaemonSet) else None
    if spec.maintenance and daemon_set is None:
        say(f"Warning: not checked: whether DaemonSet {key} would run on the nodes, since it was not found", aside=True)
    drain = NodeDrain(Metadata(name_that_it_selects(daemon_set or DaemonSet()) or "drain"), spec)
    rows, summary = forecast_roll(snapshot, drain, names, source.config(), source.now())
    more = {"nodes": [step.node for step in summary.steps], "summary": summary} if is_data(output) else None
    complete = report(rows, output, dry_run=True, complete=not summary.stops_at, plan=more)
    if not is_data(output):
        print_summary(summary)
    return complete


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
        raise click.ClickException(f"there is no DaemonSet {(spec.maintenance or Maintenance()).daemon_set.key}")
    naming = {"name": name} if (name := name_that_it_selects(daemon_set)) else {"generateName": "drain-"}
    manifest = {"metadata": {**naming, "labels": labels}, "spec": to_json(spec)}
    started = min(same, key=oldest_first) if same else session.client.create(NodeDrain, manifest)
    say(f"nodedrain/{started.name} {'is under way; attaching' if same else 'created'}", aside=True)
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
        say("The drain was deleted" if follower.gone and not last.ended else last.status.message, aside=True)
    as_asked = spec.pod_selector is not None and drained.reason == PODS_REMAIN
    return follower.rows(), drained.status == "True" or as_asked or (not last.ended and has_evicted_all(last)), last
