"""`berth drain`."""

import dataclasses
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from berth.api import keys, outcome
from berth.api.config import Config
from berth.api.core import Node
from berth.api.drain import (
    AWAITS_REPLACEMENT,
    DRAINED,
    DRAINING,
    FOUND,
    OWN,
    REMOVED,
    ROLLING,
    SETTLING,
    DrainSpec,
    NodeDrain,
    NodeState,
)
from berth.api.job import EVICT_DIRECTLY, PENDING, PodMigrationJob
from berth.api.meta import find_condition, oldest_first, to_json
from berth.api.outcome import Outcome
from berth.api.selectors import LabelSelector
from berth.api.times import FAR_FUTURE, format_duration
from berth.drain.nodes import leaves_no_node, pod_options
from berth.drain.safety import PODS_REMAIN
from berth.drain.status import AS_REPORTED, of_job
from berth.drain.stopping import FOR_MOVES_TO_END
from berth.kube.cache import Cache
from berth.kube.errors import ClusterError, Forbidden
from berth.kube.kinds import object_path
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Change
from berth.move.steps.replacing import makes_progress
from berth.plan.drain_plan import foresee, foresee_rolling
from berth.plan.drain_pods import DrainOptions, Treatment, in_queue_order, items_on, to_be_replaced
from berth.plan.lookups import with_previews
from berthctl import options
from berthctl.following import Dismissed, Follower, interrupt_once, lines_of
from berthctl.render.outcomes import of_move, report
from berthctl.render.terminal import Progress, is_data, print_data, say
from berthctl.sources.session import Session
from berthctl.sources.source import FOR_MOVES

_CHECK_SECONDS = 5
_SILENCE_SECONDS = 90  # Enough for an API server to come back, and then for a new leader to be chosen.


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
      berth drain -l pool=web --ignore-daemonsets --strategy Rolling --reason 'Kernel 6.12' --detach
    """
    options.require_names_or_selector("nodes", nodes, selector)
    interrupt_once()

    source = options.open_source(files, dry_run=dry_run)
    names = tuple(dict.fromkeys(node.name for node in source.chosen(Node, nodes, selector)))
    flags |= {key: format_duration(flags[key]) if flags[key] else "" for key in ("timeout", "wait_for_jobs")}
    flags |= {key: "" if flags[key] is None else format_duration(flags[key]) for key in ("ttl", "give_up_after")}
    flags["grace_period"] = max(flags["grace_period"], -1)
    spec = DrainSpec(selector, () if selector else names, keep_cordoned=True, **flags)
    if dry_run:
        chosen, snapshot = pod_options(spec, names), source.read_to_empty(names)
        source.add_previews(snapshot, to_be_replaced(names, snapshot, chosen))
        rolling_by = spec.max_nodes if spec.strategy == ROLLING else 0
        rows = forecast_drain(snapshot, chosen, source.config(), source.now(), rolling_by)
        sys.exit(not report(rows, output, dry_run=True))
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


def forecast_drain(
    snapshot: Snapshot, chosen: DrainOptions, config: Config, now: datetime, rolling_by: int = 0
) -> list[Outcome]:
    """`rolling_by` is the number of nodes that a rolling drain takes out at a time; 0 for any other drain."""
    if rolling_by:
        moves = foresee_rolling(snapshot, chosen, rolling_by, config, now)
    else:
        moves = foresee(snapshot, chosen, config, now)
    out_with = {node: dataclasses.replace(chosen, nodes=(node,)) if rolling_by else chosen for node in chosen.nodes}
    by_node = (in_queue_order(items_on(node, snapshot, out_with[node], config.protections)) for node in chosen.nodes)
    items = [item for on_node in by_node for item in on_node]
    starts, rows = not any(item.treatment is Treatment.REFUSE for item in items), []
    for item in items:
        pod, job = item.pod, snapshot.open_job_for(item.pod)
        if move := moves.get(pod.uid):
            row = of_move(move._replace(pod=pod), item.why)
        elif job and item.treatment is Treatment.MOVE:
            result = outcome.WOULD_MOVE if makes_progress(job, now) else outcome.BLOCKED
            row = Outcome.of(pod.reference, pod.node, result, f"job {job.name} is under way: {job.status.message}")
        else:
            row = Outcome.of(pod.reference, pod.node, AS_REPORTED[item.treatment], item.why)
        if not starts and row.result in (outcome.WOULD_MOVE, outcome.WOULD_EVICT):
            row.reason = "only once no pod needs another flag; until then the drain does not start"
        rows.append(row)
    return rows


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
    same = [each for each in under_way if replace(each.spec, paused=False) == spec]
    labels = {keys.CREATED_BY: keys.CREATOR, keys.ORIGIN: keys.FROM_DRAIN}
    manifest = {"metadata": {"generateName": "drain-", "labels": labels}, "spec": to_json(spec)}
    started = min(same, key=oldest_first) if same else session.client.create(NodeDrain, manifest)
    say(f"nodedrain/{started.name} {'is under way; attaching' if same else 'created'}", aside=True)
    return started


def run_drain(session: Session, spec: DrainSpec) -> tuple[list[Outcome], bool, NodeDrain]:
    """Returns the pods' outcomes, whether the drain is complete, and the NodeDrain as it was last seen."""
    with _starting(session, spec):
        cache = session.watch((PodMigrationJob, NodeDrain))  # First, so that no drain starts that cannot be followed.
        started = _create_or_attach(session, spec)
    with Progress("NODE OR POD") as progress:
        follower = _DrainFollower(session, cache, started, progress)
        follower.to_the_end()
    last, drained = follower.drain, find_condition(follower.drain.status.conditions, DRAINED)
    if drained.status != "True" and (last.status.message or follower.gone):
        say("The drain was deleted" if follower.gone and not last.ended else last.status.message, aside=True)
    as_asked = spec.pod_selector is not None and drained.reason == PODS_REMAIN
    return follower.rows(), drained.status == "True" or as_asked or (not last.ended and _has_evicted_all(last)), last


class _DrainFollower(Follower):
    def __init__(self, session: Session, cache: Cache, started: NodeDrain, progress: Progress) -> None:
        self.drain, self.gone, self._session = started, False, session
        self._cordoned: set[str] = set()
        self._checked_at = self._heard_at = time.monotonic()
        super().__init__(session.client, cache, progress, lambda job: job.drain_uid == started.uid)

    def to_the_end(self) -> None:
        try:
            self.until(lambda: self._is_over() or self._is_silent(), None)
            if not self._is_over():
                say("Berth's controllers stopped running, or cannot be reached", aside=True)
        except KeyboardInterrupt as interrupt:
            if not isinstance(interrupt, Dismissed) and not self._is_over():
                self.abort([self.drain], "the drain was interrupted")
                self.until(self._is_over, FOR_MOVES_TO_END + timedelta(seconds=5))
                return
        if not self._is_over():
            say(f"nodedrain/{self.drain.name} goes on. The same command attaches again", aside=True)

    def rows(self) -> list[Outcome]:
        """The pods' outcomes in the order of moving, including those that a large drain's status omits."""
        rows, jobs = list(self.drain.status.pods), self._last_jobs()
        if self.drain.status.omitted_pods:
            listed = {(row.node, row.key) for row in rows}
            every = (*_still_there(self.drain, self._session), *(of_job(job, job.from_node) for job in jobs))
            rows += {(row.node, row.key): row for row in every if (row.node, row.key) not in listed}.values()
        order = {name: index for index, name in enumerate(self.drain.states)}
        starts = {job.name: job.move.start_time for job in jobs}
        return sorted(rows, key=lambda row: (order.get(row.node, 0), starts.get(row.job) or FAR_FUTURE, not row.job))

    def _last_jobs(self) -> list[PodMigrationJob]:
        return list({job.pod_uid: job for job in sorted(self.jobs, key=lambda job: job.created)}.values())

    def _is_over(self) -> bool:
        return self.drain.ended or self.gone or _has_evicted_all(self.drain)

    def _is_silent(self) -> bool:
        if time.monotonic() > self._checked_at + _CHECK_SECONDS:
            try:
                heard = bool(self._session.leader())
            except ClusterError as error:
                heard = isinstance(error, Forbidden)
            self._checked_at = time.monotonic()
            self._heard_at = self._checked_at if heard else self._heard_at
        return self._checked_at > self._heard_at + _SILENCE_SECONDS

    def _notice(self, change: Change) -> None:
        super()._notice(change)
        if change.versions[-1].uid == self.drain.uid:
            self.drain, self.gone = change.new or self.drain, change.new is None

    def _lines(self) -> Iterator[tuple[str, str]]:
        """Work in progress comes first, since a terminal cuts off the lines that do not fit."""
        status = self.drain.status
        for state in (s for s in status.nodes if s.cordon in (OWN, FOUND) and s.name not in self._cordoned):
            say(f"node/{state.name} {'already ' * (state.cordon == FOUND)}cordoned", aside=True)
            self._cordoned.add(state.name)
        if status.message:
            yield "drain", f"{status.nodes_drained or 'no'} nodes drained. {status.message}"
        to_go, jobs = Counter(row.node for row in status.pods if row.result == outcome.UNFINISHED), self._last_jobs()
        for state in (state for state in status.nodes if state.working):
            yield _of_node(state, to_go[state.name])
            yield from lines_of(job for job in jobs if job.from_node == state.name and not job.ended)
        yield from (_of_node(state, 0) for state in status.nodes if not state.working and state.phase != PENDING)
        yield from ((row.key, row.reason) for row in status.pods if row.result == outcome.UNFINISHED and not row.job)
        yield from lines_of(job for job in jobs if job.ended)


def _has_evicted_all(drain: NodeDrain) -> bool:
    """With EvictDirectly the command ends as `kubectl drain` does, without waiting for the replacements."""
    settled = (
        s.phase in (DRAINED, REMOVED) or (s.phase == SETTLING and s.reason == AWAITS_REPLACEMENT)
        for s in drain.status.nodes
    )
    return drain.spec.mode == EVICT_DIRECTLY and not drain.rolls and bool(drain.status.nodes) and all(settled)


def _of_node(state: NodeState, to_go: int) -> tuple[str, str]:
    detail = state.message or (f"pods to go: {to_go}" if state.phase == DRAINING and to_go else "")
    return f"node/{state.name}", f"{state.phase}; {detail}" if detail else state.phase


def _still_there(drain: NodeDrain, session: Session) -> Iterator[Outcome]:
    chosen = pod_options(drain.spec, drain.states)
    unfinished = [state.name for state in drain.status.nodes if not state.emptied]
    snapshot = with_previews(session.read(FOR_MOVES), session.client, chosen, unfinished)
    for row in forecast_drain(snapshot, chosen, session.config(), session.now()):
        if row.result == outcome.IGNORED:
            yield row
        elif row.node in unfinished:
            cause = drain.states[row.node].message or drain.status.record.stop_cause
            why = row.reason if row.result == outcome.BLOCKED else cause
            yield Outcome(row.namespace, row.pod, row.node, outcome.STAYED, why, row.mode)
