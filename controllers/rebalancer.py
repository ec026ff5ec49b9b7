"""Rebalancing on an interval, from a policy file that may change."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from berth.api import keys
from berth.api.config import Config
from berth.api.load import METRICS_API, PROMETHEUS, Figures
from berth.api.policy import DeschedulerPolicy, MetricsUtilization
from berth.api.times import EPOCH
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.errors import ClusterError
from berth.cluster.events import Recorder
from berth.engine import metrics
from berth.engine.sampling import Sampler
from berth.rules.planners.rebalance.filters import UnknownPriorityClass
from berth.runtime.documents import BadFile
from berth.runtime.policies import load_policy
from controllers.rebalancing import NONE, Rebalancing

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


class PolicyFile:
    """The last good policy in a file. With no file there is none."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp: object = None
        self._policy: DeschedulerPolicy | None = None

    def current(self) -> DeschedulerPolicy | None:
        try:
            stat = self._path.stat()
        except OSError:
            self._stamp = self._policy = None
            metrics.POLICY_BROKEN.set(0)
            return None
        if (stamp := (stat.st_ino, stat.st_mtime_ns, stat.st_size)) != self._stamp:
            self._stamp = stamp
            try:
                self._policy = load_policy(self._path)
                metrics.POLICY_BROKEN.set(0)
                log.info("policy loaded")
            except BadFile as error:
                metrics.POLICY_BROKEN.set(1)
                log.error("policy refused; the last good one, if any, stays in force", extra={"error": str(error)})
        return self._policy


class Rebalancer:
    def __init__(
        self, client: Client, cache: Cache, recorder: Recorder, leading: Callable[[], bool], config: Config
    ) -> None:
        self._client = client
        self._cache = cache
        self._recorder = recorder
        self._leading = leading
        self._config = config
        self._sampler = Sampler(client, config.rebalance.load)
        self._sampled: tuple[DeschedulerPolicy | None, datetime] = None, EPOCH

    def start(self) -> None:
        if self._config.rebalance.policy_file:
            threading.Thread(target=self._run, name="rebalancer", daemon=True).start()

    def _run(self) -> None:
        file, interval = PolicyFile(Path(self._config.rebalance.policy_file)), self._config.rebalance.interval
        # The limits are per cycle, so a restart must not bring the next one forward.
        with self._cache.reading() as snapshot:
            ours = (job for job in snapshot.jobs if job.labels.get(keys.ORIGIN) == keys.FROM_REBALANCE)
            last = max((job.created for job in ours), default=EPOCH)
        while True:
            try:
                if policy := file.current():
                    self._sample(policy)
                if policy and datetime.now(UTC) >= last + interval and self._may_act():
                    last = datetime.now(UTC)
                    self._cycle(policy)
            except Exception as error:
                foreseen = isinstance(error, ClusterError | UnknownPriorityClass)
                log.error("cycle failed", extra={"error": str(error)}, exc_info=not foreseen)
                metrics.CYCLES.labels("error").inc()
            time.sleep(_POLL_SECONDS)

    def _sample(self, policy: DeschedulerPolicy) -> None:
        if (
            policy is not self._sampled[0]
            or datetime.now(UTC) >= self._sampled[1] + self._config.rebalance.load.interval
        ):
            self._sampled = policy, datetime.now(UTC)
            _report_providers(self._sampler.sample(policy))

    def _may_act(self) -> bool:
        with self._cache.reading() as snapshot:
            return self._leading() and self._cache.fresh and not snapshot.paused

    def _cycle(self, policy: DeschedulerPolicy) -> None:
        _report_providers(figures := self._sampler.with_pods())
        with self._cache.reading() as live:
            snapshot = live.copy()
        rebalancing = Rebalancing(policy, self._client, self._recorder)
        for decision in rebalancing.run(snapshot, self._config, figures=figures):
            metrics.CANDIDATES.labels(decision.strategy, decision.action).inc()
            log.log(
                logging.DEBUG if decision.action == NONE else logging.INFO,
                "candidate",
                extra=msgspec.structs.asdict(decision),
            )
            if not self._may_act():
                return
        for account in rebalancing.accounts:
            log.info(
                "strategy", extra={"profile": account.profile, "strategy": account.strategy, "detail": account.message}
            )
        metrics.CYCLES.labels("done").inc()


def _report_providers(figures: Mapping[MetricsUtilization, Figures]) -> None:
    for source in (METRICS_API, PROMETHEUS):
        trouble = next((each.trouble for asked, each in figures.items() if asked.source == source and each.trouble), "")
        metrics.PROVIDER_DOWN.labels(source).set(bool(trouble))
        if trouble:
            log.warning("metrics provider is down", extra={"source": source, "error": trouble})
