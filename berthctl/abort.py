"""`berth abort`."""

from collections.abc import Sequence
from contextlib import suppress

import click

from berth.api.drain import NodeDrain
from berth.api.job import SUCCEEDED, PodMigrationJob
from berth.api.selectors import LabelSelector
from berth.kube.errors import Forbidden
from berthctl.options import SelectorType, cluster_options, connect, names_of
from berthctl.render.terminal import say
from berthctl.sources.session import Session

Abortable = PodMigrationJob | NodeDrain

_WORDS_FOR_A_DRAIN = ("drain", "nodedrain", "nodedrains", "nodedrain.berth.dev")


@click.command()
@click.argument("jobs", nargs=-1, metavar="[JOB | drain/NAME]...", shell_complete=names_of("job"))
@click.option("-l", "--selector", type=SelectorType(), help="Abort the unfinished jobs and drains with these labels.")
@cluster_options
def abort(jobs: tuple[str, ...], selector: LabelSelector | None) -> None:
    """Abort PodMigrationJobs and NodeDrains, undoing what can still be undone.

    \b
    Examples:
      berth abort move-web
      berth abort drain/kernel-upgrade
      berth abort -l berth.dev/origin=drain
    """
    if bool(jobs) == bool(selector):
        raise click.UsageError("name the jobs, or give --selector, but not both")

    session = connect()
    session.require_berth()
    abort_all(session, named_or_selected(session, jobs, selector))


def named_or_selected(session: Session, names: Sequence[str], selector: LabelSelector | None) -> list[Abortable]:
    """Drains come first, so that they ask for nothing more."""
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
    only_a_drains = (
        not kind and any(each.name == name for each in drains) and not session.client.get(PodMigrationJob, name)
    )
    if only_a_drains or kind.lower() in _WORDS_FOR_A_DRAIN:
        return session.named(NodeDrain, name)
    return session.named(PodMigrationJob, name)


def abort_all(session: Session, jobs: Sequence[Abortable]) -> None:
    for each in jobs:
        if each.status.phase == SUCCEEDED:
            raise click.ClickException(
                f"{'drain' if isinstance(each, NodeDrain) else 'job'} {each.name} has already succeeded"
            )
    for each in jobs:
        name = f"{type(each).__name__.lower()}/{each.name}"
        if each.status.completion_time:
            say(f"{name} has already ended: {each.status.phase}")
            continue
        session.client.patch(each, {"spec": {"abort": True}})
        say(f"{name} aborted{_note(each)}")


def _note(aborted: Abortable) -> str:
    if isinstance(aborted, NodeDrain):
        return "; its nodes stay cordoned"
    return "; its pod is gone, so the room stays held for the replacement" if aborted.move.evict_time else ""
