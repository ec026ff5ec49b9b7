"""`berth abort`."""

from collections.abc import Sequence
from contextlib import suppress

import click

from berth.api.drain import NodeDrain
from berth.api.job import SUCCEEDED, PodMigrationJob
from berth.api.selectors import LabelSelector
from berth.kube.errors import Forbidden
from berthctl import options
from berthctl.render.terminal import say
from berthctl.sources.session import Session

Abortable = PodMigrationJob | NodeDrain

_WORDS_FOR_A_DRAIN = ("drain", "nodedrain", "nodedrains", "nodedrain.berth.dev")


@click.command()
@click.argument("jobs", nargs=-1, metavar="[JOB | drain/NAME]...", shell_complete=options.names_of("job"))
@options.selector_option("Abort the unfinished jobs and drains with these labels.")
@options.cluster_options
def abort(jobs: tuple[str, ...], selector: LabelSelector | None) -> None:
    """Abort PodMigrationJobs and NodeDrains, undoing what can still be undone.

    \b
    Examples:
      berth abort move-web
      berth abort drain/kernel-upgrade
      berth abort -l berth.dev/origin=drain
    """
    options.require_names_or_selector("jobs", jobs, selector)
    session = options.connect()
    session.require_berth()
    chosen = _named_or_selected(session, jobs, selector)
    if done := next((each for each in chosen if each.status.phase == SUCCEEDED), None):
        kind = "drain" if isinstance(done, NodeDrain) else "job"
        raise click.ClickException(f"{kind} {done.name} has already succeeded")
    for each in chosen:
        name = f"{type(each).__name__.lower()}/{each.name}"
        if each.status.completion_time:
            say(f"{name} has already ended: {each.status.phase}")
        else:
            session.client.patch(each, {"spec": {"abort": True}})
            say(f"{name} aborted{_note(each)}")


def _named_or_selected(session: Session, names: Sequence[str], selector: LabelSelector | None) -> list[Abortable]:
    """Drains come first, so that they create no further jobs."""
    drains: list[NodeDrain] = []
    with suppress(Forbidden):
        drains = session.client.list(NodeDrain)
    if selector is None:
        return [_named(session, name, drains) for name in dict.fromkeys(names)]
    candidates: list[Abortable] = [*drains, *session.client.list(PodMigrationJob)]
    if not (found := [each for each in candidates if selector.matches(each.labels)]):
        raise click.ClickException("no PodMigrationJob matches the selector, and no NodeDrain")
    return [each for each in found if not each.ended]


def _named(session: Session, text: str, drains: Sequence[NodeDrain]) -> Abortable:
    kind, _, name = text.rpartition("/")
    names_a_drain = not kind and any(each.name == name for each in drains)
    if kind.lower() in _WORDS_FOR_A_DRAIN or (names_a_drain and not session.client.get(PodMigrationJob, name)):
        return session.named(NodeDrain, name)
    return session.named(PodMigrationJob, name)


def _note(aborted: Abortable) -> str:
    if isinstance(aborted, NodeDrain):
        return "; its nodes stay cordoned"
    return "; its pod is gone, so the room stays reserved for the replacement" if aborted.move.evict_time else ""
