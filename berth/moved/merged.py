"""Released functions and classes that have been merged into others, each as a thin call to its successor."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from importlib import import_module
from typing import NamedTuple

from berth.api.config import Config, Limits, Protections
from berth.api.job import SURGE, PodMigrationJob
from berth.api.meta import Reference
from berth.api.outcome import Outcome
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.cluster.cache import Cache
from berth.rules.jobs.endings import Ending, blocked_by
from berth.rules.moves import forecast
from berth.rules.moves.eligibility import forbiddance, missing_pod, target
from berth.rules.moves.limits import Flight, over_a_limit, unavailability
from berth.rules.moves.obstacle import NO_ROOM, Obstacle
from berth.rules.moves.search import misfit_in
from berth.rules.moves.verdict import Verdict, judge
from berth.rules.plan import Plan, counting_on
from berth.rules.planners.drain import DrainOptions
from berth.rules.snapshot import Snapshot
from berth.rules.wakeups import Change


@dataclass(frozen=True)
class Prospect:
    mode: str
    obstacle: str = ""
    no_room: bool = False
    fitting: Sequence[str] = ()
    gap: bool = False

    @property
    def destination(self) -> str:
        return _verdict(self).destination


def _prospect(verdict: Verdict) -> Prospect:
    if verdict.obstacle:
        return Prospect(verdict.mode, verdict.obstacle.message, verdict.no_room)
    return Prospect(verdict.mode, fitting=verdict.fitting, gap=verdict.gap)


def _verdict(prospect: Prospect) -> Verdict:
    obstacle = Obstacle(NO_ROOM, prospect.obstacle) if prospect.obstacle else None
    return Verdict(prospect.mode, room=obstacle, fitting=prospect.fitting, gap=prospect.gap)


class Forecast:
    def __init__(self, snapshot: Snapshot, config: Config, cordoned: Iterable[str] = ()) -> None:
        self._config = config
        self._forecast = new = forecast.Forecast(snapshot, datetime.now(UTC), config, cordoned)
        self.world, self.emptiest_first, self.changed_nodes = new.world, new.emptiest_first, new.changed_nodes

    def play(self, job: PodMigrationJob, pod: Pod) -> Prospect:
        return _prospect(self._forecast.play(job, pod))

    def play_open_jobs(self, but_from: Sequence[str] = ()) -> set[str]:
        return self._forecast.play_open_jobs(but_from)

    def consider(
        self, job: PodMigrationJob, pod: Pod, among: Iterable[str] | None = None, most: int = forecast.CHOICES
    ) -> Prospect:
        return _prospect(self._forecast.consider(job, pod, among, most))

    def obstacle(self, job: PodMigrationJob, pod: Pod) -> str:
        verdict = judge(job, pod, self.world, datetime.now(UTC), self._config)
        return "" if verdict.no_room else _prospect(verdict).obstacle

    def carry_out(self, pod: Pod, destination: str) -> None:
        self._forecast.carry_out(pod, destination)


def of_prospect(pod: Reference, node: str, prospect: Prospect, why_direct: str = "") -> object:
    of_verdict: Callable[..., object] = import_module("berthctl.outcomes").of_verdict  # It is on a higher floor.
    return of_verdict(pod, node, _verdict(prospect), why_direct)


@dataclass(frozen=True)
class Pace:
    timeout: timedelta
    give_up_after: timedelta
    max_nodes: int


class Drain:
    def __init__(self, session: object, options: DrainOptions, pace: Pace) -> None:
        self._command = import_module("berthctl.drain")  # It is on a higher floor.
        self._session = session
        flags = (
            "mode",
            "ignore_daemonsets",
            "delete_emptydir_data",
            "force",
            "grace_period",
            "pod_selector",
            "parallel",
        )
        chosen = {flag: getattr(options, flag) for flag in flags}
        self._spec = self._command.spec_from_flags(options.nodes, **chosen, **vars(pace))

    def run(self) -> list[Outcome]:
        return list(self._command.run_drain(self._session, self._spec).rows)


class Hindrance(NamedTuple):
    reason: str
    message: str


def _hindrance(obstacle: Obstacle | None) -> Hindrance | None:
    return Hindrance(obstacle.reason, obstacle.message) if obstacle else None


def hindrance(move: Flight, flights: Sequence[Flight], snapshot: Snapshot, limits: Limits) -> Hindrance | None:
    return _hindrance(over_a_limit(move, flights, snapshot, limits))


def too_unavailable(move: Flight, flights: Iterable[Flight], snapshot: Snapshot, limits: Limits) -> Hindrance | None:
    return _hindrance(unavailability(move, flights, snapshot, limits))


def refusal(job: PodMigrationJob, snapshot: Snapshot, config: Protections) -> Ending | None:
    pod = target(job, snapshot)
    obstacle = forbiddance(job, pod, snapshot, datetime.now(UTC), config) if pod else missing_pod(job, snapshot)
    return blocked_by(obstacle) if obstacle else None


def unfit_for(pod: Pod, job: PodMigrationJob, reservation: Reservation, snapshot: Snapshot) -> str:
    return misfit_in(reservation, pod, snapshot, surge=job.move.mode == SURGE)


@dataclass(frozen=True)
class Controller:
    """Its lock is no longer taken, but stands for a stake of each plan that needs the turn."""

    name: str
    plan: Callable[[str, Snapshot, datetime], Plan]
    keys: Callable[[Change], Iterable[str]]
    workers: int = 1
    turn: object = None
    needs_turn: Callable[[Plan], bool] = lambda _: True
    double_check: Callable[[str, Cache], None] = lambda *_: None
    kind: None = None
    rest: float = 0

    def __post_init__(self) -> None:
        rule = self.plan

        def staked(key: str, snapshot: Snapshot, now: datetime) -> Plan:
            plan = rule(key, snapshot, now)
            return plan + counting_on(f"lock {id(self.turn)}") if self.turn and self.needs_turn(plan) else plan

        object.__setattr__(self, "plan", staked)
