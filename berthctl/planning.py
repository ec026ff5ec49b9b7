"""What `berth consolidate` and `berth make-room` share: their flags, and planning again after a failed move."""

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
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
from berthctl.render.terminal import count_of, say
from berthctl.sources.session import Session
from berthctl.sources.source import FOR_MOVES

INTERRUPTIONS = (KeyboardInterrupt, ClusterError, click.ClickException)
"""Once pods have moved, the command still prints its report after one of these."""
_USUAL_SECONDS = 6
_LEAST_SECONDS = 1
_ROUNDS_OF_PREVIEWS = 3

_allow_gap = click.option(
    "--allow-gap/--no-gap",
    default=False,
    help="Whether a move may be a gap in service, or restart a Job's work. By default none may.",
)
_plan_for = options.duration_option("--plan-for", "Search for this long at most, and take the best plan found.")
_replan_after = options.duration_option(
    "--replan-after", "Plan the rest again once a move has made no headway for this long; 0 is never.", "30s"
)


def planning_options(command: options.F) -> options.F:
    return _allow_gap(_plan_for(_replan_after(options.dry_run_options(command))))


class _HasMoves(Protocol):
    @property
    def moves(self) -> Sequence[Move]: ...


P = TypeVar("P", bound=_HasMoves)


@dataclass
class Planning:
    """One run of either command. The public fields are the flags of `planning_options`."""

    allow_gap: bool
    plan_for: timedelta | None
    replan_after: timedelta
    dry_run: bool
    files: tuple[Path, ...]
    output: str | None
    _highest_use: dict[str, Amounts] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.source = options.open_source(self.files, dry_run=self.dry_run)

    def read(self) -> Snapshot:
        snapshot = self.source.read(FOR_MOVES)
        gc.freeze()  # Otherwise each garbage collection would visit the whole snapshot again.
        return self.source.add_previews(snapshot, ())

    def measure(self, snapshot: Snapshot, moved: Sequence[Outcome] = ()) -> Mapping[str, Amounts]:
        """The highest use so far, by pod key. A replacement is not warm yet, so it inherits its predecessor's."""
        highest = self._highest_use
        if isinstance(source := self.source, Session):
            replaced = ((object_key(r.namespace, r.new_pod), r.key) for r in moved if r.new_pod)
            inherited = {new: highest[old] for new, old in replaced if old in highest}
            latest = measured_use(source.client, snapshot, source.config().rebalance.load.max_age)
            for key, use in (*inherited.items(), *latest.items()):
                highest[key] = (Room.of(highest.get(key, {})) | Room.of(use)).amounts
        return highest

    def admitted(
        self, snapshot: Snapshot, plan: Callable[[Mapping[str, str], Effort], P], confirm: Callable[[P], P | None]
    ) -> P:
        """A plan whose replacements pass admission. Only the pods that a plan moves get a dry run.

        `plan` is told which pods to leave alone, by UID, and why.
        """
        effort = _effort_for(self.plan_for)
        for _ in range(_ROUNDS_OF_PREVIEWS):
            found = plan({}, replace(effort))
            if not isinstance(self.source, Session) or not found.moves:
                return found
            self.source.add_previews(snapshot, (move.pod for move in found.moves if not snapshot.preview_of(move.pod)))
            if confirmed := confirm(found):
                return confirmed
        untried = (pod for pod in snapshot.pods if not snapshot.preview_of(pod))
        return plan({pod.uid: f"The replacement of pod {pod.key} has not been tried out" for pod in untried}, effort)


def _effort_for(duration: timedelta | None) -> Effort:
    if duration is None:
        return Effort(_USUAL_SECONDS)
    seconds = max(duration.total_seconds(), _LEAST_SECONDS)
    deadline = time.monotonic() + seconds
    return Effort(seconds, lambda: deadline - time.monotonic())


class Round(NamedTuple):
    """The result of carrying out one plan."""

    rows: list[Outcome]
    trouble: str = ""
    plan_again: bool = False
    in_vain: bool = True


def in_rounds(next_round: Callable[[list[Outcome]], Round], most_in_vain: int) -> tuple[list[Outcome], str]:
    """Plans again while a round asks for that, but never after a pod has gone without a replacement."""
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
    """Each pod's last outcome. A pod that stayed is left out if a later plan succeeded without moving it."""
    last = {(row.key, row.node): row for row in rows}.values()
    return [row for row in last if not (complete and row.result == outcome.STAYED)]


def with_its_bound(moves: int, fewest: int) -> str:
    bound = "the fewest possible" if moves <= fewest else f"no plan has fewer than {fewest}"
    return f"{count_of(moves, 'move')} ({bound})"
