"""What a cycle does with each candidate, within the policy's limits. The command and the controller share this."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import NamedTuple

import msgspec

from berth.api import keys
from berth.api.eviction import EvictionOptions, EvictionOutcome, EvictionResult
from berth.api.job import PodMigrationJob
from berth.api.pod import Pod
from berth.api.policy import DeschedulerPolicy
from berth.model.lookups import Preview
from berth.model.plan import Action, Create, Evict, RecordEvent
from berth.move.verdict.request import job_name
from berth.rebalance.cycle import Candidate, Cycle
from berth.workloads.previews import has_a_preview

MOVE, EVICT, NONE, ERROR = "move", "evict", "none", "error"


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


class Writes(NamedTuple):
    decision: Decision
    actions: Sequence[Action]


@dataclass
class Decisions:
    """One cycle's decisions and the writes that carry them out. A refused write is recorded in its decision."""

    policy: DeschedulerPolicy
    dry_run: bool = False
    made: list[Decision] = field(default_factory=list)

    _counts: Counter[str] = field(default_factory=Counter)

    def decide(self, cycle: Cycle, preview_of: Callable[[Pod], Preview] | None = None) -> Iterator[Writes]:
        """The caller makes each candidate's writes before asking for the next, so that a refusal spends no limit."""
        for candidate in cycle.candidates(lambda node: bool(self._limit_on(self._node_scope(node)))):
            pod = candidate.pod
            if preview_of and candidate.request and not candidate.refusal and has_a_preview(pod):
                candidate = cycle.second_look(candidate, preview_of(pod))
            names = candidate.profile, candidate.strategy, pod.namespace, pod.name, pod.node
            decision = Decision(*names, candidate.reason, NONE)
            why = candidate.refusal or self._limit_on(self._scopes(pod))
            if actions := self._refuse(decision, pod, NONE, why) if why else self._act(candidate, decision, cycle.now):
                yield Writes(decision, actions)
            self.made.append(decision)
            if not decision.refusal:
                self._counts.update(self._scopes(pod).keys())
                cycle.accept(candidate)

    def accounts(self, cycle: Cycle) -> list[Account]:
        def made_by(profile: str, strategy: str) -> list[Decision]:
            return [each for each in self.made if (each.profile, each.strategy) == (profile, strategy)]

        return [_account(*each, made_by(*each[:2])) for each in cycle.accounts()]

    def _node_scope(self, node: str) -> dict[str, int | None]:
        return {f"on node {node}": self.policy.limits.per_node}

    def _scopes(self, pod: Pod) -> dict[str, int | None]:
        """The limits that the pod counts against, by the name of their scope."""
        limits, node = self.policy.limits, self._node_scope(pod.node) if pod.node else {}
        return {"in all": limits.total, **node, f"in namespace {pod.namespace}": limits.per_namespace}

    def _limit_on(self, scopes: Mapping[str, int | None]) -> str:
        reached = (scope for scope, most in scopes.items() if most is not None and self._counts[scope] >= most)
        return next((f"The limit of {scopes[scope]} evictions {scope} is reached" for scope in reached), "")

    def _act(self, candidate: Candidate, decision: Decision, now: datetime) -> list[Action]:
        pod = candidate.pod
        if candidate.request is None or candidate.verdict is None:
            decision.action, grace = EVICT, self.policy.grace_period_seconds
            why = f"profile {candidate.profile}", candidate.strategy, candidate.reason
            delete_options = {} if grace is None else {"gracePeriodSeconds": grace}
            options = EvictionOptions(*why, dry_run=self.dry_run, delete_options=delete_options)
            return [Evict(pod, options, partial(self._refuse_eviction, decision, pod))]
        decision.action = MOVE
        decision.mode, decision.destination = candidate.verdict.mode, candidate.verdict.destination
        if self.dry_run:
            return []
        decision.job = job_name(keys.FROM_REBALANCE, pod, f"{pod.uid} {now}")
        manifest = candidate.request.manifest(pod, decision.job)
        return [Create(PodMigrationJob, manifest, partial(self._refuse, decision, pod, ERROR))]

    def _refuse_eviction(self, decision: Decision, pod: Pod, outcome: EvictionOutcome, *_: object) -> list[Action]:
        failed = outcome.result in (EvictionResult.ERROR, EvictionResult.REFUSED)
        return self._refuse(decision, pod, ERROR if failed else NONE, outcome.message)

    def _refuse(self, decision: Decision, pod: Pod, action: str, why: str) -> list[Action]:
        decision.action, decision.refusal = action, why
        decision.mode = decision.destination = decision.job = ""
        event = RecordEvent(pod, "EvictionFailed", f"{decision.strategy}: {why}", warning=True)
        return [event] if self.policy.announce_refusals and not self.dry_run else []


def _account(profile: str, strategy: str, why_idle: str, remark: str, decisions: Sequence[Decision]) -> Account:
    if moves := sum(decision.action in (MOVE, EVICT) for decision in decisions):
        message = f"{moves} of its {len(decisions)} candidates to go"
    elif decisions:
        first = decisions[0]
        message = f"all {len(decisions)} of its candidates stay, such as {first.namespace}/{first.pod}: {first.refusal}"
    else:
        message = why_idle
    return Account(profile, strategy, moves, f"{message} ({remark})" if remark else message)
