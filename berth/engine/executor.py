"""Carrying out a plan's actions, in order, and stopping at the first that fails."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from berth.api.core import Node
from berth.api.eviction import EvictionOutcome, EvictionPolicy, EvictionResult
from berth.api.job import PodMigrationJob
from berth.api.meta import Json, Object, to_json
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.engine import metrics
from berth.engine.evictor import evict
from berth.engine.leases import NodeLeases
from berth.engine.queue import Locks
from berth.kube.cache import Behind, Cache, version_of
from berth.kube.client import Client
from berth.kube.errors import Altered, ApiError, ClusterError, Conflict, NotFound
from berth.kube.events import Recorder
from berth.model import plan
from berth.model.plan import Action, Evict, Verify

_WATCH_PATIENCE_SECONDS = 2

_OURS = "berth.dev/"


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
        failed = outcome.result in (EvictionResult.ERROR, EvictionResult.THROTTLED)
        if failed or not action.refusal_expected:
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


def lost_from_patch(changes: Json, reply: Object) -> str:
    """The first field of a merge patch that the reply does not show, as Berth reads it; empty if there is none."""
    stored = to_json(reply)
    touched = {part: stored.get(part, {}) for part in changes}
    actual, wanted = (msgspec.convert(each, type(reply)) for each in (touched, _merged(touched, changes)))
    return "" if actual == wanted else _first_difference(to_json(actual), to_json(wanted))


def lost_from_creation(manifest: Json, reply: Object) -> str:
    return next(_losses(msgspec.convert(manifest, type(reply)), reply), "")


def _merged(old: object, changes: object) -> object:
    if not isinstance(changes, dict):
        return changes
    before = old if isinstance(old, dict) else {}
    after = before | {key: _merged(before.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in after.items() if value is not None}


def _first_difference(actual: object, wanted: object) -> str:
    if not (isinstance(actual or {}, dict) and isinstance(wanted or {}, dict)):
        return ""
    have, want = (each if isinstance(each, dict) else {} for each in (actual, wanted))
    key = min((key for key in have | want if have.get(key) != want.get(key)), default="")
    return f"{key}.{_first_difference(have.get(key), want.get(key))}".rstrip(".") if key else ""


def _losses(asked: Object, made: Object) -> Iterator[str]:
    for field in ("labels", "annotations"):
        have, want = getattr(made, field), getattr(asked, field)
        yield from (f"metadata.{field}.{key}" for key in want if _OURS in key and have.get(key) != want[key])
    if asked.controller and asked.controller != made.controller:
        yield "metadata.ownerReferences"
    kept: dict[str, bool] = {}
    if isinstance(asked, Pod) and isinstance(made, Pod):
        kept = {
            "containers, to ask for less": asked.room <= made.room,
            "schedulingGates": asked.gated == made.gated,
            "priorityClassName": asked.spec.priority_class_name in ("", made.spec.priority_class_name),
            "nodeName": not made.node,
        }
    elif isinstance(asked, Reservation) and isinstance(made, Reservation):
        kept = {
            "template, to ask for less": asked.room <= made.room,
            "owners": asked.spec.owners == made.spec.owners,
            "allocateOnce": asked.spec.allocate_once == made.spec.allocate_once,
        }
    elif isinstance(asked, PodMigrationJob) and isinstance(made, PodMigrationJob):
        kept = {"podRef": asked.spec.pod_ref == made.spec.pod_ref, "mode": asked.spec.mode == made.spec.mode}
    yield from (f"spec.{field}" for field, intact in kept.items() if not intact)
