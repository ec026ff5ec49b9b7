"""`berth pause` and `berth resume`. They need nothing of Berth to be running."""

import time
from collections.abc import Sequence
from contextlib import suppress

import click

from berth.api import keys
from berth.api.core import ConfigMap
from berth.api.drain import NodeDrain
from berth.api.pod import Pod
from berth.cluster.client import Client
from berth.cluster.errors import Conflict, Invalid, NotFound
from berth.engine.executor import Executor
from berth.rules.plan import Action, LiftGate, annotate
from berth.rules.reservations.podwrites import nominate
from berthctl.session import Session
from berthctl.terminal.output import say

# The webhook learns of the pause from a watch, and may gate a last pod meanwhile.
_QUIET_SECONDS = 1
_PATIENCE_SECONDS = 60


def pause(client: Client) -> int:
    """Returns the number of gates that it lifted."""
    namespace, _, name = keys.PAUSE_KEY.partition("/")
    manifest = {
        "metadata": {"name": name, "namespace": namespace},
        "data": {"note": "Delete this, or run `berth resume`."},
    }
    try:
        with suppress(Conflict):
            client.create(ConfigMap, manifest)
    except NotFound:
        raise click.ClickException(f"Berth is not installed here: there is no namespace {namespace}") from None
    return lift_gates(client)


def lift_gates(client: Client) -> int:
    executor = Executor.for_command(client, "berth pause")
    lifted, began, trouble = 0, time.monotonic(), ""
    while (gated := _gated(client)) or time.monotonic() < began + _QUIET_SECONDS:
        if time.monotonic() > began + _PATIENCE_SECONDS:
            raise click.ClickException(f"{len(gated)} pods are still gated, such as {gated[0].key}: {trouble}")
        for pod in gated:
            try:
                executor.apply(_freeing(client, pod))
                lifted += 1
            except (Conflict, Invalid, NotFound) as error:  # It has changed, and the next round will see how.
                trouble = str(error)
        time.sleep(0.2)
    return lifted


def resume(client: Client) -> bool:
    """False if Berth was not paused."""
    switch = client.get(ConfigMap, keys.PAUSE_KEY)
    if switch:
        client.delete(switch)
    return switch is not None


def set_paused(session: Session, drains: Sequence[str], *, paused: bool) -> None:
    for drain in session.chosen(NodeDrain, drains, None):
        if drain.ended:
            say(f"nodedrain/{drain.name} has already ended: {drain.status.phase}")
        else:
            session.client.patch(drain, {"spec": {"paused": paused}})
            say(f"nodedrain/{drain.name} {'paused' if paused else 'resumed'}")


def _gated(client: Client) -> list[Pod]:
    """A gated keeper stays so: while it is nominated, it holds room."""
    return [pod for pod in client.list(Pod, fieldSelector="spec.nodeName=") if pod.gated and not pod.hold_role]


def _freeing(client: Client, pod: Pod) -> list[Action]:
    if pod.claim:
        holds = client.list(Pod, keys.HOLDS_NAMESPACE, labelSelector=f"{keys.HOLD_RESERVATION}={pod.claim.reservation}")
        # With the hold still in its way, a claim would only tie the pod to a node where it cannot fit.
        if any(hold.node and hold.active for hold in holds):
            unclaim = annotate(pod, {keys.CLAIM: None, keys.ALLOCATED: None}, exact=True)
            return [nominate(pod, None), unclaim, LiftGate(pod)]
    return [LiftGate(pod)]
