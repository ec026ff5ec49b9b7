"""`berth explain`."""

from contextlib import suppress
from datetime import UTC, datetime

import click

from berth.api.config import Config
from berth.api.consolidation import Consolidation
from berth.api.core import Node, RuntimeClass
from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.meta import Object
from berth.api.move_policy import MovePolicy
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.kube.client import Client
from berth.kube.errors import Forbidden
from berth.kube.events import latest_event
from berth.model.lookups import WRITE_REFUSED
from berth.model.snapshot import Snapshot
from berth.runtime.documents import BadFile
from berth.workloads.previews import add_previews
from berthctl import options
from berthctl.render import explanations
from berthctl.render.explanations import ADVICE, PAUSED, Explanation
from berthctl.render.rolling import DrainReport, print_report
from berthctl.render.terminal import is_data, print_data, say
from berthctl.sources.session import Session
from berthctl.sources.source import FOR_MOVES, KINDS_BY_WORD, NAMESPACED_WORDS

_NOT_RUNNING = "Berth's controllers are not running: start them, or remove Berth's scheduling gates with `berth pause`."


@click.command()
@click.argument("kind", type=click.Choice(list(KINDS_BY_WORD), case_sensitive=False))
@click.argument("name", shell_complete=options.names_of())
@options.config_option
@options.output_option()
@options.cluster_options
def explain(kind: str, name: str, output: str | None) -> None:
    """Tell why a pod, a Reservation, a PodMigrationJob, a NodeDrain or a Headroom waits, and what would unblock it.

    For a drain, it also gives the report, with the forecast beside the outcome.
    For a node, it tells whether it is safe to power off, and what a drain would leave on it. For a MovePolicy, it tells
    which pods it selects, and which moves wait on it.

    \b
    Examples:
      berth explain pod web-5d9c7-x2x4k -n shop
      berth explain job move-web
      berth explain node node-1
      berth explain drain kernel-upgrade
    """
    session = options.connect()
    session.given_config = options.given_config()
    if kind != "node":
        session.require_berth()
    snapshot = session.read((*FOR_MOVES, RuntimeClass))
    try:
        config = session.config()
    except BadFile as error:  # A bad configuration may be the very reason that nothing moves.
        config = Config()
        say(f"Judging by the default configuration, since the cluster's is refused: {error}", aside=True)
    subject = session.named(KINDS_BY_WORD[kind], name, session.namespace if kind in NAMESPACED_WORDS else "")
    told, waits = _explain(subject, snapshot, session.client, config)
    if waits:
        _add_refusal(told, subject, session)
    if waits and snapshot.paused:
        told.unblock.insert(0, PAUSED)
    with suppress(Forbidden):
        if waits and not session.leader():
            told.unblock.insert(0, _NOT_RUNNING)
    if is_data(output):
        print_data(told, output)
        return
    say(f"{told.subject}: {told.state}")
    for title, lines in (("Why:", told.why), ("To unblock it:", told.unblock)):
        for line in (title, *(f"  {line}" for line in lines)) if lines else ():
            say(line)
    if isinstance(told.report, DrainReport):
        print_report(told.report)


def _explain(subject: Object, snapshot: Snapshot, client: Client, config: Config) -> tuple[Explanation, bool]:
    """Also tells whether the object waits for Berth."""
    match subject:
        case Pod():
            add_previews(snapshot, client, [subject])
            return explanations.explain_pod(subject, snapshot, datetime.now(UTC), config), subject.gated
        case Reservation():
            return explanations.explain_reservation(subject, snapshot), subject.live and not subject.node
        case PodMigrationJob():
            return explanations.explain_job(subject, add_previews(snapshot, client, ()), config), not subject.ended
        case NodeDrain():
            return explanations.explain_drain(subject, add_previews(snapshot, client, ()), config), not subject.ended
        case Headroom():
            waits = subject.status.held != subject.status.wanted or not subject.status.conditions
            return explanations.explain_headroom(subject, snapshot), waits
        case Consolidation():
            return explanations.explain_consolidation(subject), not subject.ended
        case MovePolicy():
            return explanations.explain_move_policy(subject, snapshot, datetime.now(UTC)), False
        case Node():
            add_previews(snapshot, client, snapshot.pods_on(subject.name))
            return explanations.explain_node(subject, snapshot, datetime.now(UTC), config), False
    raise TypeError(f"no way to explain {subject!r}")


def _add_refusal(told: Explanation, subject: Object, session: Session) -> None:
    """If Berth's writes to the object are refused, only an Event can say so."""
    with suppress(Forbidden):
        event = latest_event(session.client, subject, WRITE_REFUSED)
        # The event ends with the API server's words, which a condition may have told already.
        if event and not any(event.message[-20:] in line for line in told.why):
            told.why.append(f"At {event.created:%H:%M:%S} UTC: {event.message}")
            told.advise([ADVICE[WRITE_REFUSED]])
