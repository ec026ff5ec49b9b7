"""`berth pause` and `berth resume`. They need nothing of Berth to be running."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import click

from berth.api import keys
from berth.api.core import ConfigMap, Lease
from berth.api.drain import NodeDrain
from berth.api.job import SUCCEEDED
from berth.kube.client import Client
from berth.kube.errors import Conflict, Forbidden, NotFound
from berth.reserve.gates import lift_at_once
from berthctl import options
from berthctl.finishing import ROUND_SECONDS, Finisher, Writer, lift_taints
from berthctl.render.terminal import Progress, say
from berthctl.sources.session import Session

_drains = click.argument("drains", nargs=-1, metavar="[drain/NAME]...", shell_complete=options.names_of("drain"))

# The webhook learns of the pause from a watch, and may gate one more pod first. An eviction may be in flight too.
QUIET_SECONDS = 1
_FOR_A_REFUSAL_SECONDS = 5


@click.command()
@_drains
@options.duration_option(
    "--timeout", "How long to wait for moves that no controller is there to finish. 0 is no limit.", "90s"
)
@options.cluster_options
def pause(drains: tuple[str, ...], timeout: timedelta) -> None:
    """Stop all new moves, drains and interception, and remove Berth's scheduling gates and taints.

    Reserved room stays reserved, and a move that has evicted its pod finishes. This works with all of Berth down.
    Given NodeDrains, it pauses only those.

    \b
    Examples:
      berth pause
      berth pause drain/kernel-upgrade
    """
    if drains:
        _set_paused(options.connect(), drains, paused=True)
    else:
        _pause_berth(options.connect().client, timeout)


@click.command()
@_drains
@options.cluster_options
def resume(drains: tuple[str, ...]) -> None:
    """End a pause, or take up a drain that has failed or was aborted, without doing its finished nodes again.

    \b
    Examples:
      berth resume
      berth resume drain/kernel-upgrade
    """
    if drains:
        _set_paused(options.connect(), drains, paused=False)
    else:
        click.echo("Berth is resumed" if resume_berth(options.connect().client) else "Berth was not paused")


def switch_on(client: Client) -> bool:
    """False if Berth was paused already. Raises NotFound if it is not installed."""
    namespace, _, name = keys.PAUSE_KEY.partition("/")
    note = "Delete this, or run `berth resume`."
    try:
        client.create(ConfigMap, {"metadata": {"name": name, "namespace": namespace}, "data": {"note": note}})
    except Conflict:
        return False
    return True


def _pause_berth(client: Client, timeout: timedelta) -> None:
    try:
        switch_on(client)
    except NotFound:
        missing = f"there is no namespace {keys.SYSTEM_NAMESPACE}"
        raise click.ClickException(f"Berth is not installed here: {missing}") from None
    writer = Writer(client, "berth pause")
    finisher, leader, began = Finisher(client, writer), _Leader(client), time.monotonic()
    lifted: set[str] = set()
    with Progress() as progress:
        while True:
            spent = time.monotonic() - began
            finisher.look()
            moves, gated = finisher.moves, finisher.other_gated
            if moves and leader.is_at_work():
                moves = [m for m in moves if m.replacement and m.replacement.gated and not m.behind_its_predecessor]
            hopeless = spent >= _FOR_A_REFUSAL_SECONDS and all(writer.refusal_of(pod.uid) for pod in gated)
            if spent >= QUIET_SECONDS and not moves and (hopeless or not gated):
                break
            if timeout and spent >= max(timeout.total_seconds(), QUIET_SECONDS):
                break
            for pod in gated:
                actions = lift_at_once(pod, finisher.snapshot, datetime.now(UTC))
                lifted |= {pod.uid} if actions and writer.apply(actions) else set()
            finisher.step_in(moves)
            if spent >= _FOR_A_REFUSAL_SECONDS:
                progress.show({"Waiting": finisher.describe(moves[0])} if moves else {})
            time.sleep(ROUND_SECONDS)
    still_tainted = []
    with suppress(Forbidden):
        still_tainted = lift_taints(client, writer, after_the_controllers=leader.is_at_work())
    say(f"Berth is paused; gates lifted: {len(lifted)}")
    for move in finisher.moves:
        if move not in moves:
            say(f"The controllers will finish a move: {move.why}")
    still_gated = (writer.refusal_of(pod.uid) or f"pod {pod.key} still has Berth's scheduling gate" for pod in gated)
    if left := [*map(finisher.describe, moves), *still_gated, *still_tainted]:
        raise click.ClickException("\n  ".join(("Run `berth pause` again to finish. For now:", *left)))


class _Leader:
    """A leader that has just died leaves a Lease that looks fresh, so only a renewal shows that it is alive."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._first_seen: datetime | None = None
        self._renewed = False

    def is_at_work(self) -> bool:
        with suppress(Forbidden):
            lease = None if self._renewed else self._client.get(Lease, keys.LEASE_KEY)
            if lease and lease.spec.holder_identity:
                self._first_seen = self._first_seen or lease.spec.renew_time
                self._renewed = lease.spec.renew_time != self._first_seen
        return self._renewed


def resume_berth(client: Client) -> bool:
    """False if Berth was not paused."""
    switch = client.get(ConfigMap, keys.PAUSE_KEY)
    if switch:
        with suppress(NotFound):
            client.delete(switch)
    return switch is not None


def _set_paused(session: Session, drains: Sequence[str], *, paused: bool) -> None:
    for drain in session.chosen(NodeDrain, drains, None):
        if drain.ended and not paused and drain.status.phase != SUCCEEDED:
            retries = max(drain.spec.retries, drain.status.record.retries) + 1
            session.client.patch(drain, {"spec": {"retries": retries, "abort": None, "paused": None}})
            say(f"nodedrain/{drain.name} resumed")
        elif drain.ended:
            say(f"nodedrain/{drain.name} has already ended: {drain.status.phase}")
        else:
            session.client.patch(drain, {"spec": {"paused": paused}})
            say(f"nodedrain/{drain.name} {'paused' if paused else 'resumed'}")
