"""The controller that runs a cycle on an interval, from a policy file that may change."""

import logging
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from msgspec import structs

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Node
from berth.api.policy import METRICS_API, PROMETHEUS, DeschedulerPolicy, MetricsUtilization
from berth.api.times import EPOCH
from berth.engine import metrics
from berth.engine.loop import Controller
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.kube.errors import ClusterError
from berth.model.lookups import Figures
from berth.model.plan import Acknowledge, Plan
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Change
from berth.plan.lookups import measured_use
from berth.plan.prices import BadPrice
from berth.rebalance.cycle import Cycle
from berth.rebalance.decisions import NONE, Decisions, Writes
from berth.rebalance.filters import UnknownPriorityClass
from berth.rebalance.policy_file import PolicyFile
from berth.rebalance.sampling import Sampler
from berth.workloads.previews import preview

log = logging.getLogger(__name__)

_POLL = timedelta(seconds=0.5)


def rebalance_controllers(client: Client, config: Config) -> list[Controller]:
    if not config.rebalance.policy_file:
        return []
    rebalancer = _Rebalancer(client, config)
    return [Controller("rebalance", rebalancer.plan, _at_the_start, look_up=rebalancer.look_up)]


def plan_cycle(
    decisions: Decisions,
    snapshot: Snapshot,
    now: datetime,
    config: Config,
    figures: Mapping[MetricsUtilization, Figures],
    client: Client | None,
) -> tuple[Cycle, Iterator[Writes]]:
    """Without a client, it makes no dry runs and reads no metrics."""
    measured = next((each.pods for each in figures.values() if each.pods is not None), None)
    if measured is None and client:
        measured = measured_use(client, snapshot, config.rebalance.load.max_age)
    cycle = Cycle(decisions.policy, snapshot, now, config, figures, measured)
    return cycle, decisions.decide(cycle, partial(preview, client) if client else None)


def _at_the_start(change: Change) -> list[str]:
    return ["all"] if change.kind is Node and change.old is None else []


class _Rebalancer:
    """A cycle works on a copy, and writes for one pod in each pass. A refused write is left to the next cycle."""

    def __init__(self, client: Client, config: Config) -> None:
        self._client, self._config = client, config
        self._file = PolicyFile(Path(config.rebalance.policy_file))
        self._sampler = Sampler(client, config.rebalance.load)
        self._sampled: tuple[DeschedulerPolicy | None, datetime] = None, EPOCH
        self._last: datetime | None = None
        self._cycle: Iterator[Writes] = iter(())
        self._pending: Writes | None = None

    def plan(self, _: str, snapshot: Snapshot, now: datetime) -> Plan:
        if self._pending is None or snapshot.paused:
            return Plan(due=now + _POLL)
        return Plan([*self._pending.actions, Acknowledge(self._written)], due=now)

    def _written(self) -> None:
        self._pending = None

    def look_up(self, _: str, cache: Cache) -> None:
        if self._pending is None or self._pending.decision.refusal or _is_paused(cache):
            self._pending = next(self._cycle, None)
        if self._pending is None and (policy := self._file.current()) and self._is_due(policy, cache):
            self._cycle = self._run(policy, cache)
            self._pending = next(self._cycle, None)

    def _is_due(self, policy: DeschedulerPolicy, cache: Cache) -> bool:
        """Samples the load meanwhile."""
        now = cache.clock.now()
        if policy is not self._sampled[0] or now >= self._sampled[1] + self._config.rebalance.load.interval:
            self._sampled = policy, now
            _report_providers(self._sampler.sample(policy))
        with cache.reading() as live:
            # The limits are per cycle, so a restart must not bring the next one forward.
            ours = (job.created for job in live.jobs if job.labels.get(keys.ORIGIN) == keys.FROM_REBALANCE)
            self._last = self._last or max(ours, default=EPOCH)
            return not live.paused and now >= self._last + self._config.rebalance.interval

    def _run(self, policy: DeschedulerPolicy, cache: Cache) -> Iterator[Writes]:
        self._last, decisions = cache.clock.now(), Decisions(policy)
        with cache.reading() as live:
            snapshot = live.copy()
        _report_providers(figures := self._sampler.with_pods())
        try:
            cycle, writes = plan_cycle(decisions, snapshot, self._last, self._config, figures, self._client)
            for each in writes:
                yield each
                if self._pending and not each.decision.refusal:  # A pause has come before the write.
                    break
        except Exception as error:
            foreseen = isinstance(error, ClusterError | UnknownPriorityClass | BadPrice)
            log.error("cycle failed", extra={"error": str(error)}, exc_info=not foreseen)
            metrics.CYCLES.labels("error").inc()
        else:
            _report(decisions, cycle)


def _is_paused(cache: Cache) -> bool:
    with cache.reading() as snapshot:
        return snapshot.paused


def _report(decisions: Decisions, cycle: Cycle) -> None:
    for decision in decisions.made:
        metrics.CANDIDATES.labels(decision.strategy, decision.action).inc()
        log.log(logging.DEBUG if decision.action == NONE else logging.INFO, "candidate", extra=structs.asdict(decision))
    for each in decisions.accounts(cycle):
        log.info("strategy", extra={"profile": each.profile, "strategy": each.strategy, "detail": each.message})
    metrics.CYCLES.labels("done").inc()


def _report_providers(figures: Mapping[MetricsUtilization, Figures]) -> None:
    for source in (METRICS_API, PROMETHEUS):
        trouble = next((each.trouble for asked, each in figures.items() if asked.source == source and each.trouble), "")
        metrics.PROVIDER_DOWN.labels(source).set(bool(trouble))
        if trouble:
            log.warning("metrics provider is down", extra={"source": source, "error": trouble})
