"""One cycle: each strategy's proposals, judged on the cluster as the accepted ones will leave it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, partial
from itertools import tee

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Node
from berth.api.job import AUTO, EVICT_DIRECTLY, RESERVATION_FIRST, SUCCEEDED, PodMigrationJob
from berth.api.meta import find_condition
from berth.api.pod import Pod
from berth.api.policy import Args, DeschedulerPolicy, MetricsUtilization, Profile
from berth.api.resources import Amounts
from berth.api.selectors import NodeSelector
from berth.api.times import format_duration, format_second, whole_second
from berth.fit.checks import used_on
from berth.model.lookups import Figures, Preview
from berth.model.snapshot import Snapshot
from berth.move.verdict.judge import Verdict
from berth.move.verdict.request import MoveRequest
from berth.plan.forecast import CHOICES, CONSENT, Forecast, harm_of
from berth.plan.measured import MeasuredUse
from berth.plan.node_data import NodeData, left_behind_by, scratch_lost_by
from berth.rebalance import filters
from berth.rebalance.gauge import Gauge
from berth.rebalance.strategies import strategy_for
from berth.rebalance.survey import Proposal, Survey
from berth.reserve.standin import gets_no_gate
from berth.workloads.kinds import why_it_pins_its_node
from berth.workloads.pods import workload_of
from berth.workloads.replacement import as_recreated

_UNMEASURED = Figures(trouble="measured use takes a cluster")


@dataclass(frozen=True)
class Candidate:
    profile: str
    strategy: str
    pod: Pod
    reason: str
    refusal: str = ""
    verdict: Verdict | None = None
    request: MoveRequest | None = None
    """None for a pod that needs no room, and is simply evicted."""
    named: bool = False
    """Whether a deschedule strategy chose it, which allows a gap in service. Balancing could pick another pod."""


class Cycle:
    """The caller must decide whether to `accept` a candidate before asking for the next."""

    def __init__(
        self,
        policy: DeschedulerPolicy,
        snapshot: Snapshot,
        now: datetime,
        config: Config,
        figures: Mapping[MetricsUtilization, Figures] | None = None,
        measured: Mapping[str, Amounts] | None = None,
    ) -> None:
        """`measured` has the pods' measured use, by key."""
        self._policy = policy
        self.now = now
        self._config = config
        self._forecast = Forecast(snapshot, now, config)
        self._world = self._forecast.world
        self._settled = self._forecast.play_open_jobs()
        self._use = MeasuredUse(measured)
        self._goes_by_use = bool(measured) and any(map(self._use.beyond_requests, self._world.pods))
        self._data = cache(lambda: NodeData(snapshot, config.protections))
        self._already_moving: set[tuple[int, int]] = set()
        self._failures = [job for job in self._world.jobs if _failed_lately(job, now, config)]
        self._nodes = sorted((n for n in self._world.nodes if _is_surveyed(n, policy)), key=lambda node: node.name)
        for profile in policy.profiles:
            filters.as_protections(profile.evictor, self._world)  # Fails before anything is touched.
        self._gauges = {
            asked: Gauge((figures or {}).get(asked, _UNMEASURED), snapshot, self._world, now, config.rebalance)
            for asked in policy.measurements
        }
        self._surveys = {id(profile): self._survey(profile) for profile in policy.profiles}

    def candidates(self, node_is_spent: Callable[[str], bool]) -> Iterator[Candidate]:
        for profile, args in self._steps():
            for proposal in strategy_for(args).propose(args, self._surveys[id(profile)]):
                if proposal.pod.uid in self._settled:
                    self._already_moving.add((id(profile), id(args)))
                else:
                    named = any(args is each for each in profile.deschedule)
                    candidate = Candidate(profile.name, type(args).__name__, proposal.pod, proposal.reason, named=named)
                    if node_is_spent(proposal.pod.node):
                        most, node = self._policy.limits.per_node, proposal.pod.node
                        yield replace(candidate, refusal=f"The limit of {most} evictions on node {node} is reached")
                    else:
                        yield self._vet(candidate, proposal, profile, args)

    def accounts(self) -> Iterator[tuple[str, str, str, str]]:
        """After the cycle: each profile and strategy, why it may have had no candidate, and a remark on its metrics."""
        for profile, args in self._steps():
            survey, strategy = self._surveys[id(profile)], strategy_for(args)
            moving = (id(profile), id(args)) in self._already_moving
            idle = "the pods that it would move are being moved already" if moving else strategy.why_idle(args, survey)
            yield profile.name, type(args).__name__, idle, strategy.remark(args, survey)

    def accept(self, candidate: Candidate) -> None:
        self._settled.add(candidate.pod.uid)
        self._forecast.carry_out(candidate.pod, candidate.verdict.destination if candidate.verdict else "")

    def second_look(self, candidate: Candidate, preview: Preview) -> Candidate:
        """Judges a candidate again with the preview of its replacement, just before it is accepted."""
        self._world.put(preview)
        if candidate.request is None or candidate.verdict is None:
            return candidate
        request = replace(candidate.request, no_gap=False)
        verdict = self._forecast.consider(request, candidate.pod, candidate.verdict.fitting)
        return self._with_verdict(candidate, verdict, request)

    def _with_verdict(self, candidate: Candidate, verdict: Verdict, request: MoveRequest) -> Candidate:
        if verdict.obstacle:
            return replace(candidate, refusal=verdict.obstacle.message)
        if not candidate.named and (why := self._lack_of_consent(candidate.pod, verdict)):
            return replace(candidate, refusal=why)
        no_gap = not (candidate.named or verdict.gap)
        return replace(candidate, verdict=verdict, request=replace(request, no_gap=no_gap))

    def _lack_of_consent(self, pod: Pod, verdict: Verdict) -> str:
        harm = "" if self._config.rebalance.allow_gap else harm_of(pod, verdict, self._world)
        return harm and f"{harm}; {CONSENT} allows that, or rebalance.allowGap in the configuration"

    def _steps(self) -> list[tuple[Profile, Args]]:
        deschedule = [(profile, args) for profile in self._policy.profiles for args in profile.deschedule]
        return deschedule + [(profile, args) for profile in self._policy.profiles for args in profile.balance]

    def _survey(self, profile: Profile) -> Survey:
        return Survey(
            self._forecast,
            self._nodes,
            self.now,
            objection=partial(self._obstacle, profile),
            request_for=lambda pod: self._request(profile, _mode_for(pod)),
            is_harmless=lambda pod: not harm_of(pod, self._usual_verdict(profile, pod), self._world),
            data_on=lambda node: next(self._data().pins(node), ""),
            gauges=self._gauges,
            use=self._use,
            allow_gap=self._config.rebalance.allow_gap,
        )

    def _usual_verdict(self, profile: Profile, pod: Pod) -> Verdict:
        return self._forecast.room_aside(self._request(profile, _mode_for(pod)), pod)

    def _obstacle(self, profile: Profile, pod: Pod) -> str:
        if why := self._objection(profile, pod):
            return why
        if (verdict := self._usual_verdict(profile, pod)).obstacle:
            return verdict.obstacle.message
        return self._use.unknown_size(pod, self._world) or self._lack_of_consent(pod, verdict)

    def _objection(self, profile: Profile, pod: Pod) -> str:
        if reasons := filters.objections(pod, profile.evictor, self._world, self.now, self._config.protections):
            return f"Pod {pod.key} is protected: {'; '.join(reasons)}"
        if pod.active and pod.node and (why := gets_no_gate(pod.namespace, self._world)):
            return f"The replacement of pod {pod.key} could not be sent to a chosen node: {why}"
        if pod.active and pod.node and (why := why_it_pins_its_node(pod, self._world)):
            return f"Pod {pod.key} stays: {why}"
        waived = filters.waivers(profile.evictor)
        for data_of in (left_behind_by, scratch_lost_by) if pod.active and pod.node else ():
            if why := data_of(pod, self._world, self._config.protections, waived):
                return f"Pod {pod.key} stays: {why}"
        workload = workload_of(pod, self._world).uid
        for job in self._failures:
            if job.pod_uid == pod.uid or (workload and job.move.workload.uid == workload):
                until = whole_second(job.status.completion_time or self.now) + self._config.rebalance.cooldown
                rest = f"so the workload is left alone until {format_second(until)}"
                return f"Job {job.name} failed, {rest}: {job.status.message}"
        return ""

    def _vet(self, candidate: Candidate, proposal: Proposal, profile: Profile, args: Args) -> Candidate:
        pod = proposal.pod
        if why := self._objection(profile, pod):
            return replace(candidate, refusal=why)
        if pod.finished or not pod.node:
            obstacle = self._forecast.room_aside(self._request(profile, EVICT_DIRECTLY), pod).obstacle
            return replace(candidate, refusal=obstacle.message if obstacle else "")
        if why := "" if proposal.restart else self._use.unknown_size(pod, self._world):
            return replace(candidate, refusal=why)
        anywhere = proposal.nodes is None and profile.evictor.node_selector is None and not self._goes_by_use
        # If there is no room for a surge, a restart reuses the pod's own room.
        modes = [_mode_for(pod), *([RESERVATION_FIRST] if proposal.restart else [])]
        most = 1 if proposal.balances else CHOICES
        notes = {keys.EVICT_TRIGGER: candidate.strategy, keys.EVICT_REASON: candidate.reason}
        for mode in dict.fromkeys(modes):
            request = replace(self._request(profile, mode), may_return=proposal.restart, annotations=notes)
            nodes, peek = (None, None) if anywhere else tee(self._improvements(proposal, profile, args))
            if not (verdict := self._forecast.consider(request, pod, nodes, most)).no_room:
                break
        if verdict.no_room and peek is not None and next(peek, None) is None:
            return replace(candidate, refusal=proposal.otherwise)
        to = None if anywhere else NodeSelector.any_of(verdict.fitting)
        return self._with_verdict(candidate, verdict, replace(request, to=to))

    def _improvements(self, proposal: Proposal, profile: Profile, own: Args) -> Iterator[str]:
        selector, names = profile.evictor.node_selector, proposal.nodes
        ranked = self._forecast.emptiest_first
        nodes = ranked.for_pod(proposal.pod) if names is None else filter(None, map(self._world.nodes.get, names))
        others = [(args, self._surveys[id(p)]) for p, args in self._steps() if proposal.optional and args is not own]
        return (
            node.name
            for node in nodes
            if (selector is None or selector.matches(node.labels))
            and not any(strategy_for(args).would_undo(args, survey, proposal.pod, node) for args, survey in others)
            and self._can_bear(node, proposal.pod)
        )

    def _can_bear(self, node: Node, pod: Pod) -> bool:
        """Whether the pod fits once use beyond requests is counted, which the verdict does not do."""
        if not self._goes_by_use or node.name == pod.node:
            return True
        new, there = as_recreated(pod, self._world), self._use.of_all(self._world.pods_on(node.name))
        own, free = self._use.beyond_requests(new), node.allocatable - used_on(node.name, self._world) - there
        return all((new.room + own)[name] <= free[name] for name in (own + there).amounts)

    def _request(self, profile: Profile, mode: str) -> MoveRequest:
        ttl, grace = format_duration(self._config.rebalance.ttl), self._policy.grace_period_seconds
        return MoveRequest(
            keys.FROM_REBALANCE, mode, waived=filters.waivers(profile.evictor), ttl=ttl, grace_seconds=grace
        )


def _mode_for(pod: Pod) -> str:
    """A pod that is not Ready has no service to keep up, and a second copy would probably fail like the first."""
    return AUTO if pod.ready else RESERVATION_FIRST


def _is_surveyed(node: Node, policy: DeschedulerPolicy) -> bool:
    down = find_condition(node.status.conditions, "Ready").status in ("False", "Unknown")
    return not down and policy.node_selector.matches(node.labels)


def _failed_lately(job: PodMigrationJob, now: datetime, config: Config) -> bool:
    """Taken from the jobs, so that a restart of the controller forgets nothing."""
    ended, ours = job.status.completion_time, job.labels.get(keys.ORIGIN) == keys.FROM_REBALANCE
    failed = job.status.phase != SUCCEEDED and job.status.reason != "MissingPod"
    return ours and failed and ended is not None and now < ended + config.rebalance.cooldown
