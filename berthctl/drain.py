"""`berth drain`."""

import json
import math
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import click
from msgspec.structs import replace

from berth.api import keys
from berth.api import outcome as results
from berth.api.config import Config
from berth.api.core import ConfigMap, Node
from berth.api.drain import DRAINED, REMOVED, ROLLING, SETTLING, DrainSpec, NodeDrain
from berth.api.job import EVICT_DIRECTLY, PodMigrationJob
from berth.api.meta import Metadata, find_condition, oldest_first, to_json
from berth.api.outcome import Outcome
from berth.api.selectors import LabelSelector
from berth.api.times import format_duration
from berth.drain.controller import look_ahead
from berth.drain.jobs import makes_headway
from berth.drain.lifecycle import next_step
from berth.drain.nodes import leaves_no_node, pod_options
from berth.drain.safety import NO_REPLACEMENT, PODS_REMAIN
from berth.drain.status import AS_REPORTED
from berth.drain.stopping import FOR_MOVES_TO_END
from berth.engine.executor import Executor, is_outdated
from berth.kube.errors import ClusterError, Forbidden, NotFound, Unreachable
from berth.kube.events import Recorder
from berth.kube.kinds import object_path
from berth.model.plan import RecordEvent
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Change
from berth.plan.drain_plan import foresee, foresee_rolling
from berth.plan.drain_pods import DrainOptions, Treatment, in_queue_order, items_on, to_be_replaced
from berthctl import options
from berthctl.following import Dismissed, DrainView, interrupt_once
from berthctl.options import (
    DurationType,
    SelectorType,
    cluster_options,
    for_acting,
    from_option,
    names_of,
    open_source,
    timeout_option,
    ttl_option,
)
from berthctl.render import outcomes
from berthctl.render.outcomes import report
from berthctl.render.terminal import Progress, is_data, print_data, say
from berthctl.sources.session import Session, wait_for
from berthctl.sources.source import FOR_MOVES, Source

_PATIENCE_SECONDS = 25  # More than a new leader takes.
_MOST_REFUSALS = 5

_CHECK_SECONDS = 5
_SILENCE_SECONDS = 90  # Enough for an API server to come back, and then for a new leader to be chosen.
_SILENT = "Berth's controllers stopped running, or cannot be reached"
_ABORT_PATIENCE = FOR_MOVES_TO_END + timedelta(seconds=5)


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
@ttl_option
@timeout_option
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

    cluster = open_source(files, dry_run=dry_run)
    names = [node.name for node in cluster.chosen(Node, nodes, selector)]
    spec = spec_from_flags(selector or names, **flags)
    if dry_run:
        rows, complete, _ = rehearse(cluster, spec, names)
    elif detach:
        _detach(for_acting(cluster), spec, output)
        return
    else:
        rows, complete, _ = run_drain(for_acting(cluster), spec)
    sys.exit(0 if report(rows, output, dry_run=dry_run, complete=complete) else 1)


class NoPlace(Exception):
    """Why the drain cannot be left with the cluster."""


def leave_with_cluster(session: Session, spec: DrainSpec) -> NodeDrain:
    """Creates a NodeDrain, unless the same one is under way."""
    try:
        same = [each for each in session.client.list(NodeDrain) if _goes_on_as(each, spec)]
        labels = {keys.CREATED_BY: keys.CREATOR, keys.ORIGIN: keys.FROM_DRAIN}
        manifest = {"metadata": {"generateName": "drain-", "labels": labels}, "spec": to_json(spec)}
        drain = min(same, key=oldest_first) if same else session.client.create(NodeDrain, manifest)
    except NotFound:
        raise NoPlace("the CRD for NodeDrain is missing") from None
    except Forbidden as error:
        if error.by_admission:  # That is a no to the drain itself.
            raise
        raise NoPlace(str(error)) from None
    say(f"nodedrain/{drain.name} {'is under way; attaching' if same else 'created'}", aside=True)
    return drain


def _goes_on_as(drain: NodeDrain, spec: DrainSpec) -> bool:
    return not (drain.ended or drain.terminating) and replace(drain.spec, paused=False) == spec


def _is_taken_up(drain: NodeDrain) -> bool:
    return bool(drain.metadata.finalizers or drain.status.phase)


class InCluster:
    def __init__(self, session: Session, spec: DrainSpec) -> None:
        self._client = session.client
        self.cache = session.watch((PodMigrationJob, NodeDrain))
        with self.cache.reading() as snapshot:
            if not snapshot.has(NodeDrain):
                raise NoPlace("the CRD for NodeDrain is missing, or you may not read the kind")
        self.drain = leave_with_cluster(session, spec)
        self.gone = False
        self._patient_until = time.monotonic() + _PATIENCE_SECONDS
        self.cache.subscribe(self._notice)

    def advance(self) -> None:
        """That is the controllers' to do. But those of a release without NodeDrains would leave it lying."""
        if not (_is_taken_up(self.drain) or self.gone) and time.monotonic() > self._patient_until:
            self._patient_until = time.monotonic() + _PATIENCE_SECONDS
            with suppress(Unreachable, NotFound):
                if (found := self._client.get(NodeDrain, self.drain.name)) and not _is_taken_up(found):
                    self._client.delete(found)
                    raise NoPlace(f"no controller has taken up nodedrain/{found.name}")

    def abort(self, cause: str) -> None:
        self._patient_until = math.inf
        with suppress(NotFound):
            changes = {"spec": {"abort": True}, "metadata": {"annotations": {keys.ABORTED_BECAUSE: cause}}}
            self._client.patch(self.drain, changes)

    def _notice(self, change: Change) -> None:
        if change.new and change.new.uid == self.drain.uid:
            self.drain = change.new
        elif change.old and change.old.uid == self.drain.uid:
            self.gone = True


class InCommand:
    gone = False

    def __init__(self, session: Session, spec: DrainSpec) -> None:
        self._config = session.config()
        self.cache = session.watch(FOR_MOVES)
        self.cache.set_read(ConfigMap, True)  # Its user need not have the right to see a pause, which its jobs heed.
        recorder = Recorder(session.client, "berth drain")
        self._executor = Executor(session.client, self.cache, recorder, lambda: True, self._config)
        self.drain = NodeDrain(Metadata("-", uid=str(uuid4())), spec)
        self._refusals = 0

    def advance(self) -> None:
        """Raises only what trying again has not helped against."""
        try:
            self._step()
            self._refusals = 0
        except ClusterError as error:
            self._refusals += not (isinstance(error, Unreachable) or is_outdated(error))
            if self._refusals >= _MOST_REFUSALS:
                self._refusals = 0
                raise

    def _step(self) -> None:
        look_ahead(self.drain, self.cache, self._config)
        with self.cache.reading() as snapshot:
            status, plan = next_step(self.drain, snapshot, datetime.now(UTC), self._config)
        self.drain = replace(self.drain, status=status)
        self._executor.apply([action for action in plan.actions if not isinstance(action, RecordEvent)])

    def abort(self, cause: str) -> None:
        metadata = replace(self.drain.metadata, annotations={keys.ABORTED_BECAUSE: cause})
        self.drain = replace(self.drain, metadata=metadata, spec=replace(self.drain.spec, abort=True))


_Home = InCluster | InCommand


class DrainResult(NamedTuple):
    rows: list[Outcome]
    complete: bool = True
    """False can have a reason that is in no row, such as a volume that is still attached."""
    drain: NodeDrain | None = None
    """As it was last seen."""


def spec_from_flags(
    nodes: LabelSelector | Sequence[str],
    *,
    ignore_daemonsets: bool,
    delete_emptydir_data: bool,
    grace_period: int,
    timeout: timedelta,
    give_up_after: timedelta,
    wait_for_jobs: timedelta = timedelta(),
    ttl: timedelta | None = None,
    **same_in_the_spec: Any,
) -> DrainSpec:
    return DrainSpec(
        node_selector=nodes if isinstance(nodes, LabelSelector) else None,
        node_names=() if isinstance(nodes, LabelSelector) else tuple(dict.fromkeys(nodes)),
        ignore_daemon_sets=ignore_daemonsets,
        delete_empty_dir_data=delete_emptydir_data,
        grace_period=max(grace_period, -1),
        timeout=format_duration(timeout) if timeout else "",
        give_up_after=format_duration(give_up_after),
        wait_for_jobs=format_duration(wait_for_jobs) if wait_for_jobs else "",
        ttl="" if ttl is None else format_duration(ttl),
        keep_cordoned=True,
        **same_in_the_spec,
    )


def rehearse(source: Source, spec: DrainSpec, nodes: Sequence[str]) -> DrainResult:
    options, snapshot = pod_options(spec, nodes), source.read_to_empty(nodes)
    source.add_previews(snapshot, to_be_replaced(nodes, snapshot, options))
    rolling_by = spec.max_nodes if spec.strategy == ROLLING else 0
    return DrainResult(forecast_drain(snapshot, options, source.config(), rolling_by, source.now()))


def _detach(session: Session, spec: DrainSpec, output: str | None) -> None:
    _look_before(session, spec)
    try:
        drain = leave_with_cluster(session, spec)
    except NoPlace as error:
        raise click.ClickException(f"--detach needs a NodeDrain, but {error}") from None
    if is_data(output):
        print_data(json.loads(session.client.request("GET", object_path(NodeDrain, drain.name))), output)
    else:
        say(f"nodedrain/{drain.name}")


def run_drain(session: Session, spec: DrainSpec) -> DrainResult:
    _look_before(session, spec)
    try:
        return _Following(session, InCluster(session, spec)).to_the_end()
    except NoPlace as why:
        if spec.uncordon_on_failure:  # Only the controllers can do that for a command that is killed.
            raise click.ClickException(f"this needs a NodeDrain, but {why}") from None
        say(f"The drain runs in this command, and ends with it, since {why}", aside=True)
    return _Following(session, InCommand(session, spec)).to_the_end()


def _look_before(session: Session, spec: DrainSpec) -> None:
    session.require_running()
    if warning := leaves_no_node(spec, session.client.each(Node)):
        say(f"Warning: {warning}", aside=True)


class _Following:
    def __init__(self, session: Session, home: _Home) -> None:
        self._session = session
        self._home = home
        self._progress = Progress("NODE OR POD")
        self._view = DrainView(home.drain, home.cache, self._progress)
        self._checked_at = self._heard_at = time.monotonic()

    def to_the_end(self) -> DrainResult:
        home = self._home
        with self._progress:
            try:
                wait_for(lambda: self._look() or self._is_silent(), None)
                if not self._look():
                    say(_SILENT, aside=True)
                    self._leave(_SILENT, abort=False)
            except KeyboardInterrupt as interrupt:
                self._leave("the drain was interrupted", abort=not isinstance(interrupt, Dismissed))
            except ClusterError:
                with suppress(ClusterError):
                    self._leave("the drain failed", abort=False)
                raise
        drain = home.drain
        if not _is_drained(drain) and (drain.status.message or home.gone):
            say("The drain was deleted" if home.gone and not drain.ended else drain.status.message, aside=True)
        return DrainResult(self._view.rows(drain, self._session), _is_complete(drain), drain)

    def _look(self) -> bool:
        """Whether there is nothing more to follow."""
        self._home.advance()
        drain = self._home.drain
        self._view.show(drain)
        return drain.ended or self._home.gone or _has_evicted_all(drain)

    def _is_silent(self) -> bool:
        if time.monotonic() > self._checked_at + _CHECK_SECONDS:
            try:
                heard = bool(self._session.leader())
            except ClusterError as error:
                heard = isinstance(error, Forbidden)
            self._checked_at = time.monotonic()
            self._heard_at = self._checked_at if heard else self._heard_at
        return self._checked_at > self._heard_at + _SILENCE_SECONDS

    def _leave(self, cause: str, *, abort: bool) -> None:
        """A drain that runs in this command cannot be left to go on."""
        home = self._home
        if home.drain.ended or home.gone or _has_evicted_all(home.drain):
            return
        if abort or isinstance(home, InCommand):
            home.abort(cause)
            wait_for(self._look, _ABORT_PATIENCE)
        else:
            say(f"nodedrain/{home.drain.name} goes on. The same command attaches again", aside=True)


def _is_drained(drain: NodeDrain) -> bool:
    return find_condition(drain.status.conditions, DRAINED).status == "True"


def _is_complete(drain: NodeDrain) -> bool:
    as_asked = drain.spec.pod_selector and find_condition(drain.status.conditions, DRAINED).reason == PODS_REMAIN
    return _is_drained(drain) or bool(as_asked) or (not drain.ended and _has_evicted_all(drain))


def _has_evicted_all(drain: NodeDrain) -> bool:
    """Whoever asks for EvictDirectly gets what kubectl gives, and is not kept waiting for the replacements."""
    settled = (
        s.phase in (DRAINED, REMOVED) or (s.phase == SETTLING and s.message.startswith(NO_REPLACEMENT))
        for s in drain.status.nodes
    )
    return drain.spec.mode == EVICT_DIRECTLY and not drain.rolls and bool(drain.status.nodes) and all(settled)


def forecast_drain(
    snapshot: Snapshot, options: DrainOptions, config: Config, rolling_by: int = 0, now: datetime | None = None
) -> list[Outcome]:
    """`rolling_by` is the number of nodes that are out at a time, if they come back."""
    now, result = now or datetime.now(UTC), []
    verdicts = (
        foresee_rolling(snapshot, options, rolling_by, config, now)
        if rolling_by
        else foresee(snapshot, options, config, now)
    )
    for node in options.nodes:
        for item in in_queue_order(items_on(node, snapshot, options, config.protections)):
            pod, job = item.pod, snapshot.open_job_for(item.pod)
            if verdict := verdicts.get(pod.uid):
                result.append(outcomes.of_verdict(pod.reference, node, verdict, item.why))
            elif job and item.treatment is Treatment.MOVE:
                fate = results.WOULD_MOVE if makes_headway(job, now) else results.BLOCKED
                why = f"job {job.name} is under way: {job.status.message}"
                result.append(Outcome.of(pod.reference, node, fate, why))
            else:
                result.append(Outcome.of(pod.reference, node, AS_REPORTED[item.treatment], item.why))
    if would_not_start(snapshot, options, config):
        for outcome in (o for o in result if o.result in (results.WOULD_MOVE, results.WOULD_EVICT)):
            outcome.reason = "only once no pod needs another flag; until then the drain does not start"
    return result


def would_not_start(snapshot: Snapshot, options: DrainOptions, config: Config) -> bool:
    items = (item for node in options.nodes for item in items_on(node, snapshot, options, config.protections))
    return any(item.treatment is Treatment.REFUSE for item in items)
