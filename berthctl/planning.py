"""What `berth consolidate` and `berth make-room` share: their flags, and their plans' inputs."""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

import click

from berth.api import outcome
from berth.api.meta import object_key
from berth.api.outcome import Outcome
from berth.api.resources import Amounts
from berth.kube.errors import ClusterError
from berth.model.snapshot import Snapshot
from berth.plan.lookups import P, admitted_plan, measured_use
from berth.plan.measured import highest_use
from berth.plan.packing import Effort
from berthctl import options
from berthctl.render.terminal import count_of
from berthctl.sources.session import Session
from berthctl.sources.source import FOR_MOVES

INTERRUPTIONS = (KeyboardInterrupt, ClusterError, click.ClickException)
"""Once pods have moved, the command still prints its report after one of these."""

_allow_gap = click.option(
    "--allow-gap/--no-gap",
    default=False,
    help="Allow moves that cause downtime or restart a Job's work. By default there are none.",
)
_plan_for = options.duration_option("--plan-for", "Search for this long at most, and take the best plan found.")
_replan_after = options.duration_option(
    "--replan-after", "Plan the rest again once a move has made no progress for this long; 0 is never.", "30s"
)


def planning_options(command: options.F) -> options.F:
    return _allow_gap(_plan_for(_replan_after(options.dry_run_options(command))))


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
        """The highest use so far, by pod key."""
        if isinstance(source := self.source, Session):
            successors = {object_key(row.namespace, row.new_pod): row.key for row in moved if row.new_pod}
            latest = measured_use(source.client, snapshot, source.config().rebalance.load.max_age)
            self._highest_use = highest_use(self._highest_use, latest, successors)
        return self._highest_use

    def admitted(
        self, snapshot: Snapshot, plan: Callable[[Mapping[str, str], Effort], P], confirm: Callable[[P], P | None]
    ) -> P:
        client = self.source.client if isinstance(self.source, Session) else None
        return admitted_plan(snapshot, client, self.plan_for, plan, confirm)


def as_they_ended(rows: Sequence[Outcome], *, complete: bool) -> list[Outcome]:
    """Each pod's last outcome. A pod that stayed is left out if a later plan succeeded without moving it."""
    last = {(row.key, row.node): row for row in rows}.values()
    return [row for row in last if not (complete and row.result == outcome.STAYED)]


def with_its_bound(moves: int, fewest: int) -> str:
    bound = "the fewest possible" if moves <= fewest else f"no plan has fewer than {fewest}"
    return f"{count_of(moves, 'move')} ({bound})"
