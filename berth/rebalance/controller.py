"""Rebalancing on an interval, from a policy file that may change."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from berth.api import keys
from berth.api.config import Config
from berth.api.eviction import EvictionOptions, EvictionOutcome, EvictionResult
from berth.api.job import PodMigrationJob
from berth.api.policy import METRICS_API, PROMETHEUS, DeschedulerPolicy, MetricsUtilization
from berth.api.times import EPOCH
from berth.engine import metrics
from berth.engine.evictor import EvictionCounter, Evictor
from berth.engine.previews import has_a_preview, preview
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.kube.errors import ApiError, ClusterError
from berth.kube.events import Recorder
from berth.model.lookups import Figures
from berth.model.snapshot import Snapshot
from berth.move.verdict.judge import judge_eviction
from berth.plan.lookups import measured_use
from berth.rebalance.cycle import Candidate, Cycle
from berth.rebalance.filters import UnknownPriorityClass
from berth.rebalance.policy_file import PolicyFile
from berth.rebalance.sampling import Sampler

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5

MOVE, EVICT, NONE, ERROR = "move", "evict", "none", "error"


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


class Decision(msgspec.Struct, rename="camel"):
    profile: str
    strategy: str
    namespace: str
    pod: str
    node: str
    reason: str
    action: str
    refusal: str = ""
    mode: str = ""
    destination: str = ""
    job: str = ""


class Account(msgspec.Struct, rename="camel"):
    """What a strategy has done in a cycle, or why nothing."""

    profile: str
    strategy: str
    moves: int
    message: str


class Rebalancing:
    def __init__(
        self, policy: DeschedulerPolicy, client: Client | None, recorder: Recorder | None, *, dry_run: bool = False
    ) -> None:
        """Without a client, it is a dry run on the snapshot alone."""
        self._policy = policy
        self._client = client
        self._recorder = recorder
        self._dry_run = dry_run
        self.accounts: list[Account] = []
        """Filled in when a run has ended."""
        self._evictor = (
            Evictor(client, recorder, policy.limits) if client and recorder else EvictionCounter(policy.limits)
        )

    def run(
        self,
        snapshot: Snapshot,
        config: Config,
        now: datetime | None = None,
        figures: Mapping[MetricsUtilization, Figures] | None = None,
    ) -> Iterator[Decision]:
        measured = next((each.pods for each in (figures or {}).values() if each.pods is not None), None)
        if measured is None and self._client:
            measured = measured_use(self._client, snapshot, config.rebalance.load.max_age)
        cycle = Cycle(self._policy, snapshot, now or datetime.now(UTC), config, figures, measured)
        decisions: dict[tuple[str, str], list[Decision]] = defaultdict(list)
        for candidate in cycle.candidates(self._evictor.node_is_spent):
            pod = candidate.pod
            if self._client and candidate.job and not candidate.refusal and has_a_preview(pod):
                candidate = cycle.second_look(candidate, preview(self._client, pod))
            decision = Decision(
                candidate.profile,
                candidate.strategy,
                pod.namespace,
                pod.name,
                pod.node,
                candidate.reason,
                NONE,
                candidate.refusal,
            )
            if not candidate.refusal:
                self._act(candidate, decision, snapshot)
            if decision.action in (MOVE, EVICT):
                cycle.accept(candidate)
            elif self._policy.announce_refusals and self._recorder and not self._dry_run:
                self._recorder.record(pod, "EvictionFailed", f"{candidate.strategy}: {decision.refusal}", warning=True)
            decisions[decision.profile, decision.strategy].append(decision)
            yield decision
        self.accounts = [_account(*each, decisions[each[:2]]) for each in cycle.accounts()]

    def _act(self, candidate: Candidate, decision: Decision, snapshot: Snapshot) -> None:
        """An error only skips the pod."""
        if candidate.job is None or candidate.prospect is None:
            outcome = self._evict(candidate, snapshot)
            decision.action = (
                EVICT
                if outcome.pod_is_leaving
                else ERROR
                if outcome.result in (EvictionResult.ERROR, EvictionResult.REFUSED)
                else NONE
            )
            decision.refusal = "" if outcome.pod_is_leaving else outcome.message
        elif over_limit := self._evictor.count(candidate.pod):
            decision.refusal = over_limit.message
        else:
            try:
                if self._client and not self._dry_run:
                    decision.job = self._client.create(PodMigrationJob, candidate.job).name
            except ApiError as error:
                self._evictor.uncount(candidate.pod)
                decision.action, decision.refusal = ERROR, str(error)
                return
            decision.action, decision.mode, decision.destination = (
                MOVE,
                candidate.prospect.mode,
                candidate.prospect.destination,
            )

    def _evict(self, candidate: Candidate, snapshot: Snapshot) -> EvictionOutcome:
        if not isinstance(self._evictor, Evictor):
            if budget := judge_eviction(candidate.pod, snapshot):
                return EvictionOutcome(EvictionResult.BLOCKED_BY_BUDGET, budget.message)
            return self._evictor.count(candidate.pod) or EvictionOutcome(EvictionResult.EVICTED, "")
        options = EvictionOptions(
            f"profile {candidate.profile}", candidate.strategy, candidate.reason, dry_run=self._dry_run
        )
        if (grace := self._policy.grace_period_seconds) is not None:
            options = replace(options, delete_options={"gracePeriodSeconds": grace})
        return self._evictor.evict(candidate.pod, options)


def _account(profile: str, strategy: str, why_idle: str, remark: str, decisions: Sequence[Decision]) -> Account:
    if moves := sum(decision.action in (MOVE, EVICT) for decision in decisions):
        message = f"{moves} of its {len(decisions)} candidates to go"
    elif decisions:
        first = decisions[0]
        message = f"all {len(decisions)} of its candidates stay, such as {first.namespace}/{first.pod}: {first.refusal}"
    else:
        message = why_idle
    return Account(profile, strategy, moves, f"{message} ({remark})" if remark else message)
