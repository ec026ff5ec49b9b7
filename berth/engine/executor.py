"""Carrying out a plan's actions, in order, and stopping at the first that fails."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from berth.api.config import Config
from berth.api.preview import Preview
from berth.cluster.cache import Behind, Cache
from berth.cluster.client import Client
from berth.cluster.errors import Forbidden, Invalid, NotFound
from berth.cluster.events import Recorder
from berth.cluster.watch import version_of
from berth.engine import metrics
from berth.engine.evictor import Evictor
from berth.engine.preflight import doubt_about
from berth.engine.previews import has_a_preview, preview
from berth.engine.turns import Turns
from berth.rules import plan
from berth.rules.jobs.evicting import Evict, Verify, after_attempt
from berth.rules.plan import Action


class Executor:
    def __init__(
        self, client: Client, cache: Cache, recorder: Recorder, leading: Callable[[], bool], config: Config
    ) -> None:
        self._client = client
        self._cache = cache
        self._recorder = recorder
        self._leading = leading
        self._config = config
        self._evictor = Evictor(client, recorder)
        self.turns = Turns()

    @classmethod
    def for_command(cls, client: Client, name: str) -> "Executor":
        """For one that reads the cluster itself, and acts whether or not there is a leader."""
        return cls(client, Cache(client, ()), Recorder(client, name), lambda: True, Config())

    def apply(self, actions: Sequence[Action], versions: dict[str, str] | None = None) -> None:
        versions = {} if versions is None else versions
        for action in actions:
            if not self._leading() or not self._cache.fresh:
                raise Behind("this replica has lost the lead or its watches")
            if isinstance(action, Verify):
                if doubt := doubt_about(action, self._client, self._config.holds, self._preview_again(action)):
                    self.apply(action.otherwise(doubt), versions)
                    return
                continue
            try:
                self._do(action, versions)
            except (Forbidden, Invalid, NotFound) as refusal:
                if isinstance(action, plan.Create | plan.Patch):
                    self.apply(action.if_refused(str(refusal)), versions)
                raise

    def _preview_again(self, check: Verify) -> Preview | None:
        if check.pod is None or not has_a_preview(check.pod):
            return None
        fresh = preview(self._client, check.pod, check.job_uid, check.reservation.uid)
        self._cache.note(fresh)
        if not check.agrees_with(fresh):
            raise Behind(f"the replacement of pod {check.pod.key} is no longer what it was")
        return fresh

    def _do(self, action: Action, versions: dict[str, str]) -> None:
        match action:
            case plan.Create(kind, manifest):
                self._cache.absorb(self._client.create(kind, manifest))
            case plan.Delete(target):
                with suppress(NotFound):
                    self._cache.absorb(self._client.delete(target))
            case plan.Patch():
                self._patch(action, versions)
            case plan.JsonPatch(target, operations):
                self._cache.absorb(self._client.json_patch(target, operations))
            case plan.LiftGate(pod):
                self._cache.absorb(self._client.json_patch(pod, action.operations))
            case plan.Confirm(target):
                current = self._cache.refresh(type(target), target.key)
                if current is None or version_of(current) != version_of(target):
                    raise Behind(f"{type(target).__name__} {target.key} has changed")
            case Evict():
                self._evict(action)
            case plan.Announce(subject, reason, message, warning):
                self._recorder.record(subject, reason, message, warning=warning)
            case plan.CountHandover(result):
                metrics.HANDOVERS.labels(result).inc()
            case plan.CountJob(phase, reason):
                metrics.JOBS_FINISHED.labels(phase, reason).inc()
            case _:
                raise TypeError(f"no way to carry out {action!r}")

    def _patch(self, action: plan.Patch, versions: dict[str, str]) -> None:
        """`versions` lets a plan's exact patches to one object follow one another."""
        target = action.target
        version = versions.get(target.uid, target.metadata.resource_version) if action.exact else ""
        patched = self._client.patch(target, action.changes, status=action.status, version=version)
        if action.exact:
            versions[target.uid] = patched.metadata.resource_version
        self._cache.absorb(patched)

    def _evict(self, action: Evict) -> None:
        outcome = self._evictor.evict(action.pod, action.options)
        with self._cache.reading() as snapshot:
            job = snapshot.jobs.get(action.job.key)
        if job and job.uid == action.job.uid:
            self.apply(after_attempt(job, outcome, datetime.now(UTC), action.budget).actions)
