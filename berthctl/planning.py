"""What `berth consolidate` and `berth make-room` share: making a plan that admission agrees with."""

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple, Protocol, TypeVar

import click

from berth.api import outcome
from berth.api.meta import object_key
from berth.api.outcome import Outcome
from berth.api.resources import Amounts, Room
from berth.kube.errors import ClusterError
from berth.model.snapshot import Snapshot
from berth.plan.forecast import Move
from berth.plan.lookups import measured_use
from berth.plan.packing import Effort
from berthctl import options
from berthctl.options import DurationType, F, cluster_options, from_option
from berthctl.render.terminal import say
from berthctl.sources.session import Session
from berthctl.sources.source import FOR_MOVES, Source

_plan_for = click.option(
    "--plan-for", type=DurationType(), help="Search for this long at most, and take the best plan found."
)
_replan_after = click.option(
    "--replan-after",
    type=DurationType(),
    default="30s",
    show_default=True,
    help="Plan the rest again once a move has made no headway for this long; 0 is never.",
)

_allow_gap = click.option(
    "--allow-gap/--no-gap",
    default=False,
    help="Whether a move may be a gap in service, or restart a Job's work. By default none may.",
)


INTERRUPTIONS = (KeyboardInterrupt, ClusterError, click.ClickException)
"""Once pods have moved, none of these may swallow the report."""
_USUAL_SECONDS = 6
_LEAST_SECONDS = 1
_ROUNDS_OF_PREVIEWS = 3


def planning_options(command: F) -> F:
    for option in (
        cluster_options,
        options.output_option(),
        from_option,
        options.dry_run_option(),
        _replan_after,
        _plan_for,
        _allow_gap,
    ):
        command = option(command)
    return command


class _Plan(Protocol):
    @property
    def moves(self) -> Sequence[Move]: ...


P = TypeVar("P", bound=_Plan)


def look_at(source: Source) -> Snapshot:
    snapshot = source.read(FOR_MOVES)
    gc.freeze()  # Or each collection would visit the whole cluster again.
    return source.add_previews(snapshot, ())


class Measuring:
    """What pods use, by their keys, over the plans of one command."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._highest: dict[str, Amounts] = {}

    def take(self, snapshot: Snapshot, moved: Sequence[Outcome] = ()) -> Mapping[str, Amounts]:
        """A pod that has just moved is not warm yet, so it counts for as much as its predecessor."""
        if isinstance(source := self._source, Session):
            handed_on = ((object_key(r.namespace, r.new_pod), r.key) for r in moved if r.new_pod)
            inherited = {new: self._highest[old] for new, old in handed_on if old in self._highest}
            latest = measured_use(source.client, snapshot, source.config().rebalance.load.max_age)
            for key, use in (*inherited.items(), *latest.items()):
                self._highest[key] = (Room.of(self._highest.get(key, {})) | Room.of(use)).amounts
        return self._highest


def effort_for(duration: timedelta | None) -> Effort:
    if duration is None:
        return Effort(_USUAL_SECONDS)
    seconds = max(duration.total_seconds(), _LEAST_SECONDS)
    deadline = time.monotonic() + seconds
    return Effort(seconds, lambda: deadline - time.monotonic())


def admitted(
    source: Source, snapshot: Snapshot, plan: Callable[[Mapping[str, str]], P], judge_again: Callable[[P], P | None]
) -> P:
    """Only a plan's own pods get a dry run of their replacements. `plan` is told which pods to leave alone."""
    for _ in range(_ROUNDS_OF_PREVIEWS):
        found = plan({})
        if not isinstance(source, Session) or not found.moves:
            return found
        source.add_previews(snapshot, (move.pod for move in found.moves if not snapshot.preview_of(move.pod)))
        if confirmed := judge_again(found):
            return confirmed
    untried = (pod for pod in snapshot.pods if not snapshot.preview_of(pod))
    return plan({pod.uid: f"The replacement of pod {pod.key} has not been tried out" for pod in untried})


class Round(NamedTuple):
    """What carrying out one plan has come to."""

    rows: list[Outcome]
    trouble: str = ""
    plan_again: bool = False
    in_vain: bool = True


def in_rounds(next_round: Callable[[list[Outcome]], Round], most_in_vain: int) -> tuple[list[Outcome], str]:
    """Plans again after each round. It stops if a pod has gone and its replacement has not come."""
    last, rows = next_round([]), list[Outcome]()
    in_vain = int(last.in_vain)
    while last.plan_again and in_vain < most_in_vain and not any(row.result == outcome.FAILED for row in last.rows):
        say(". ".join(filter(None, (last.trouble, "Planning the rest again"))), aside=True)
        rows += last.rows
        try:
            last = next_round(rows)
        except INTERRUPTIONS as error:
            why = f"No further plan was made: {str(error) or 'the command was interrupted'}"
            last = Round([], ". ".join(filter(None, (last.trouble, why))))
        in_vain = in_vain + 1 if last.in_vain else 0
    return rows + last.rows, last.trouble


def as_they_ended(rows: Sequence[Outcome], *, complete: bool) -> list[Outcome]:
    """Each pod's last. One that stayed does not count if a later plan did without it."""
    last = {(row.key, row.node): row for row in rows}.values()
    return [row for row in last if not (complete and row.result == outcome.STAYED)]


def with_its_bound(moves: int, fewest: int) -> str:
    bound = "the fewest possible" if moves <= fewest else f"no plan has fewer than {fewest}"
    return f"{moves} move{'s' * (moves != 1)} ({bound})"
