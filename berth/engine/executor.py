"""Carrying out a plan's actions, in order, and stopping at the first that fails."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from berth.api.core import Node
from berth.api.eviction import EvictionOutcome, EvictionPolicy, EvictionResult
from berth.api.meta import Object
from berth.api.pod import Pod
from berth.engine import metrics
from berth.engine.alterations import lost_from_creation, lost_from_patch
from berth.engine.evictor import evict
from berth.engine.leases import NodeLeases
from berth.engine.posts import Posts
from berth.engine.queue import Locks
from berth.kube.cache import Behind, Cache, version_of
from berth.kube.client import Client
from berth.kube.errors import Altered, ApiError, ClusterError, Conflict, NotFound
from berth.kube.events import Recorder
from berth.model import plan
from berth.model.plan import Action, Evict, Verify

_WATCH_PATIENCE_SECONDS = 2


class PutOff(ClusterError):
    """The request is valid, but cannot succeed yet. The action's own callback has reported why."""


def is_outdated(error: ClusterError, *, creating: bool = False) -> bool:
    """Whether the plan was made from a stale cache, so that reconciling again is enough."""
    if isinstance(error, ApiError) and error.by_admission:
        return False
    return isinstance(error, Conflict | Behind) or (isinstance(error, NotFound) and not creating)


class Executor:
    def __init__(
        self,
        client: Client,
        cache: Cache,
        recorder: Recorder,
        leading: Callable[[], bool] = lambda: True,
        verify: Callable[[Any, Client, Cache], str] = lambda *_: "nothing can check that here",
    ) -> None:
        """`verify` carries out a `Verify`, and returns why the plan must stop, if it must."""
        self._client = client
        self._cache = cache
        self._leading = leading
        self._doubt_about = verify
        self.recorder = recorder
        self.locks = Locks()
        self.leases = NodeLeases(client, cache)
        self.posts = Posts(client, cache)

    @classmethod
    def for_command(cls, client: Client, name: str) -> "Executor":
        """For a CLI command, which has no cache and takes no part in leader election."""
        return cls(client, Cache(client, ()), Recorder(client, name))

    def apply(self, actions: Sequence[Action], versions: dict[str, str] | None = None) -> None:
        versions = {} if versions is None else versions
        with suppress(PutOff):
            for action in actions:
                self.step(action, versions)

    def step(self, action: Action, versions: dict[str, str]) -> None:
        """`versions` carries each object's resourceVersion from one exact patch of a plan to the next."""
        if not self._leading() or not self._cache.fresh:
            raise Behind("this replica has lost the lead or its watches")
        try:
            self._do(action, versions)
        except ClusterError as error:
            creating = isinstance(action, plan.Create)
            if isinstance(action, plan.Create | plan.Patch) and not is_outdated(error, creating=creating):
                self._report(action.if_refused(str(error)), versions)
            raise

    def _report(self, actions: Sequence[Action], versions: dict[str, str]) -> None:
        """Writes the report of a failure. An error in doing so must not hide that failure."""
        with suppress(ClusterError):
            self.apply(actions, versions)

    def _verify(self, check: Verify, versions: dict[str, str]) -> None:
        if doubt := self._doubt_about(check, self._client, self._cache):
            self._report(check.otherwise(doubt), versions)
            raise PutOff(doubt)

    def _do(self, action: Action, versions: dict[str, str]) -> None:
        match action:
            case plan.Create():
                self._create(action)
            case plan.Delete(target):
                self._delete(target)
            case plan.Patch():
                self._patch(action, versions)
            case plan.JsonPatch():
                self._json_patch(action)
            case plan.SetConditions():
                self._set_conditions(action)
            case plan.LiftGate():
                self._lift_gate(action)
            case plan.Confirm(target):
                self._confirm(target)
            case Verify():
                self._verify(action, versions)
            case Evict():
                self._evict(action)
            case _:
                self._note(action)

    def _note(self, action: Action) -> None:
        match action:
            case plan.RecordEvent(subject, reason, message, warning):
                self.recorder.record(subject, reason, message, warning=warning)
            case plan.Post():
                self.posts.start(action)
            case plan.Refresh():
                pass  # The loop rate-limits and applies these.
            case plan.Acknowledge(done):
                done()
            case plan.CountHandover(result):
                metrics.HANDOVERS.labels(result).inc()
            case plan.CountJob(phase, reason, gap):
                metrics.JOBS_FINISHED.labels(phase, reason).inc()
                if gap is not None:
                    metrics.GAPS.observe(gap)
            case _:
                raise TypeError(f"no way to carry out {action!r}")

    def _create(self, action: plan.Create) -> None:
        made = self._client.create(action.kind, action.manifest)
        if not (lost := lost_from_creation(action.manifest, made)):
            self._cache.absorb(made)
            return
        with suppress(NotFound):
            self._client.delete(made, gracePeriodSeconds=0)
        # Wait for the watch to show the deletion, or the next pass could see the object and then report it lost.
        _wait_for_the_watch(lambda: self._cache.has_seen_the_end_of(made))
        raise Altered(lost)

    def _delete(self, target: Object) -> None:
        try:
            self._cache.absorb(terminating := self._client.delete(target))
        except NotFound as error:
            if error.by_admission:
                raise
        else:
            # The reply shows nothing of an object that went at once, and the next plan under this lock must know.
            if terminating is None and type(target) in self._cache.watches:
                _wait_for_the_watch(lambda: self._cache.has_seen_the_end_of(target))

    def _patch(self, action: plan.Patch, versions: dict[str, str]) -> None:
        target = action.target
        version = versions.get(target.uid, target.metadata.resource_version) if action.exact else ""
        patched = self._client.patch(target, action.changes, status=action.status, version=version)
        if action.exact:
            versions[target.uid] = patched.metadata.resource_version
        self._cache.absorb(patched)
        # Removing the last finalizer deletes the object, and the reply then shows it unpatched.
        if not patched.terminating and (lost := lost_from_patch(action.changes, patched)):
            raise Altered(lost)

    def _json_patch(self, action: plan.JsonPatch) -> None:
        patched = self._client.json_patch(action.target, action.operations)
        self._cache.absorb(patched)
        if version_of(patched) == version_of(action.target):
            raise Altered(f"{action.operations[-1]['path']} back")

    def _set_conditions(self, action: plan.SetConditions) -> None:
        node = self._client.patch_conditions(action.node, action.changes)
        self._cache.absorb(node)
        have = {condition.type: condition for condition in node.status.conditions}
        if have.keys() & action.removed or any(have.get(wanted.type) != wanted for wanted in action.conditions):
            raise Altered("status.conditions")

    def _lift_gate(self, action: plan.LiftGate) -> None:
        try:
            pod = self._client.json_patch(action.pod, action.operations)
        except ApiError as error:
            if is_outdated(error) or action.operations == action.removal:
                raise
            pod = self._client.json_patch(action.pod, action.removal)
        self._cache.absorb(pod)
        if pod.gated:
            raise Altered("spec.schedulingGates")

    def _confirm(self, target: Object) -> None:
        current = self._cache.refresh(type(target), target.key)
        if current is None or version_of(current) != version_of(target):
            raise Behind(f"{type(target).__name__} {target.key} has changed")
        if isinstance(target, Node) and self.leases.is_late(target.name):
            raise Behind(f"the Lease of node {target.name} is late")

    def _evict(self, action: Evict) -> None:
        outcome = evict(action.pod, action.options, self._client, self.recorder)
        if outcome.result is EvictionResult.EVICTED and self._is_still_there(action):
            outcome = EvictionOutcome(
                EvictionResult.ERROR, f"Pod {action.pod.key} stays: {Altered('its eviction to a dry run')}"
            )
        if outcome.pod_is_leaving:
            return
        with self._cache.reading() as snapshot:
            report = action.if_refused(outcome, snapshot, self._cache.clock.now())
        self._report(report, {})
        if action.is_a_request:
            return
        failed = outcome.result in (EvictionResult.ERROR, EvictionResult.THROTTLED)
        if failed or action.options.dry_run or not action.refusal_expected:
            error = ClusterError(outcome.message) if failed else PutOff(outcome.message)
            error.retry_after = outcome.retry_after
            raise error

    def _is_still_there(self, action: Evict) -> bool:
        """Admission can turn an eviction into a dry run. That is checked only from the second attempt on."""
        if not action.is_retry or action.options.policy is EvictionPolicy.SOFT_EVICTION:
            return False
        pod = self._client.get(Pod, action.pod.key)
        return pod is not None and pod.uid == action.pod.uid and not pod.terminating


def _wait_for_the_watch(has_shown: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _WATCH_PATIENCE_SECONDS
    while not has_shown() and time.monotonic() < deadline:
        time.sleep(0.005)
