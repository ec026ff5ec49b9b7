"""`berth drain`."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import click

from berth.api.core import Node
from berth.api.drain import DRAINED, REMOVED, ROLLING, SETTLING, DrainSpec, NodeDrain
from berth.api.job import EVICT_DIRECTLY
from berth.api.meta import find_condition
from berth.api.outcome import Outcome
from berth.api.selectors import LabelSelector
from berth.api.times import format_duration
from berth.cluster.errors import ClusterError, Forbidden
from berth.cluster.kinds import object_path
from berth.rules.drains.choosing import leaves_no_node, pod_options
from berth.rules.drains.safety import NO_REPLACEMENT, PODS_REMAIN
from berth.rules.drains.stopping import FOR_MOVES_TO_END
from berth.rules.planners.drain import to_be_replaced
from berthctl.drain_forecast import forecast_drain
from berthctl.drain_homes import InCluster, InCommand, NoPlace, leave_with_cluster
from berthctl.drain_view import DrainView
from berthctl.following import wait_for
from berthctl.session import Session
from berthctl.source import Source
from berthctl.terminal.output import Progress, is_data, print_data, say
from berthctl.terminal.signals import Dismissed

_CHECK_SECONDS = 5
_SILENCE_SECONDS = 90  # Enough for an API server to come back, and then for a new leader to be chosen.
_SILENT = "Berth's controllers stopped running, or cannot be reached"
_ABORT_PATIENCE = FOR_MOVES_TO_END + timedelta(seconds=5)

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


def detach(session: Session, spec: DrainSpec, output: str | None) -> None:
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
