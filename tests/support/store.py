"""A stand-in for the client, which keeps objects in memory and reports each change to a cache at once.

It is no API server: it honours UIDs, resource versions and finalizers, and validates and defaults nothing.
"""

from datetime import timedelta
from itertools import count

import msgspec

from berth.api import keys
from berth.api.eviction import EvictionResult
from berth.api.job import PodMigrationJob
from berth.api.meta import Metadata, to_json
from berth.api.pod import Pod
from berth.api.selectors import LabelSelector, parse_selector
from berth.api.times import whole_second
from berth.kube.cache import Cache
from berth.kube.client import Page
from berth.kube.errors import error_from
from berth.kube.kinds import _RESOURCES, decode, type_fields
from berth.move.steps.machine import TRANSITIONS, JobStep
from tests.support.objects import NOW, stored, typed

_BY_PLURAL = {plural: kind for kind, (_, plural) in _RESOURCES.items()}
_BUDGET = {"reason": "DisruptionBudget", "message": "The disruption budget of the test allows none"}
_EVICTION_REFUSALS = {
    EvictionResult.BLOCKED_BY_BUDGET: (429, "it would violate the pod's disruption budget", _BUDGET),
    EvictionResult.THROTTLED: (429, "too many requests"),
    EvictionResult.REFUSED: (422, "the eviction is invalid"),
}


def _error(code, message, *causes):
    return error_from(msgspec.json.encode({"code": code, "message": message, "details": {"causes": causes}}))


def _merged(old, changes):
    if not isinstance(changes, dict):
        return changes
    old = old if isinstance(old, dict) else {}
    after = old | {key: _merged(old.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in after.items() if value is not None}


def assert_step_follows(before, job):
    """The step that a write stores is where the transitions lead from the step that was stored before."""
    path = [JobStep(before.move.step or JobStep.QUEUED)]
    while following := [to for to, holds in TRANSITIONS[path[-1]] if holds(job.status)]:
        assert following[0] not in path, f"the transitions go round in a circle: {path}"
        path.append(following[0])
    assert job.move.step == path[-1], f"job {job.name} stores {job.move.step!r}, but the transitions give {path}"


class Store:
    def __init__(self, clock, profiles=()):
        self.cache = Cache(self, _RESOURCES, clock, profiles)
        for watch in self.cache.watches.values():
            watch.connected = True
        self.bodies = {}
        self.doubt = ""
        """Why Berth's webhook says, on a dry-run pod, that it is not ready."""
        self.eviction = EvictionResult.EVICTED
        """How evictions are answered."""
        self.evictions = []
        """The time of each attempt, in seconds."""
        self.admission = {}
        """By the UID of a pod's controller, the answer to a dry run: a manifest, or a refusal's code and message."""
        self.custom = {}
        """By plural name, the custom resources that can be listed."""
        self.refusals = {}
        """By kind, the code and the message with which Berth's creations and merge patches are refused."""
        self._clock = clock
        self._objects = {}
        self._versions = count(2)

    # Changes that nothing refuses

    def add(self, manifest, status=None, **metadata):
        return self._put(stored(manifest, status, **{"creationTimestamp": whole_second(self._clock.now())} | metadata))

    def change(self, obj, changes):
        changed = self._put(_merged(self.bodies[type(obj), obj.key], to_json(changes)))
        if changed.terminating and not changed.metadata.finalizers and not isinstance(changed, Pod):
            self.remove(changed)
        return changed

    def terminate(self, obj):
        """A bound pod stays, terminating, until the test removes it."""
        if obj.metadata.finalizers or (isinstance(obj, Pod) and obj.node):
            grace = timedelta(seconds=obj.spec.termination_grace_period_seconds if isinstance(obj, Pod) else 0)
            deadline = obj.metadata.deletion_timestamp or self._clock.now() + grace
            self.change(obj, {"metadata": {"deletionTimestamp": deadline}})
        else:
            self.remove(obj)

    def remove(self, obj):
        del self.bodies[type(obj), obj.key]
        self.cache.watches[type(obj)].version = next(self._versions)
        self.cache.drop(self._objects.pop((type(obj), obj.key)))

    def _put(self, body):
        version = next(self._versions)
        body = to_json(body | {"metadata": body["metadata"] | {"resourceVersion": str(version)}})
        obj = typed(body)
        self.bodies[type(obj), obj.key], self._objects[type(obj), obj.key] = body, obj
        self.cache.put(obj)
        self.cache.watches[type(obj)].version = version
        return obj

    # The client's methods

    def retrying(self, _):
        return self

    def username(self):
        return "system:serviceaccount:berth-system:berth-controllers"

    def get(self, kind, key):
        return self._objects.get((kind, key))

    def list(self, kind, namespace="", **query):
        selector = LabelSelector(match_expressions=parse_selector(query.get("labelSelector", "")))
        nearby = (obj for obj in self._objects.values() if type(obj) is kind and namespace in ("", obj.namespace))
        return [obj for obj in nearby if selector.matches(obj.labels)]

    each = list

    def pages(self, path, query):
        """Only for the list that stands in for reading one workload. There is no metrics API."""
        if "metrics.k8s.io" in path:
            raise _error(404, "not found")
        *_, namespace, plural = path.split("/")
        if plural not in _BY_PLURAL:
            if plural not in self.custom:
                raise _error(404, "not found")
            return [msgspec.json.decode(msgspec.json.encode({"metadata": {}, "items": self.custom[plural]}), type=Page)]
        body = self.bodies.get((_BY_PLURAL[plural], f"{namespace}/{query['fieldSelector'].partition('=')[2]}"))
        found = [body | {"metadata": {"generation": Metadata().generation} | body["metadata"]}] if body else []
        return [msgspec.json.decode(msgspec.json.encode({"metadata": {}, "items": found}), type=Page)]

    def create(self, kind, manifest, *, dry_run=False):
        if dry_run:
            return self._admit(manifest)
        self._refuse(kind)
        metadata = manifest["metadata"]
        if self.get(kind, "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))):
            raise _error(409, f"{metadata['name']} already exists")
        return self.add(type_fields(kind) | manifest)

    def patch(self, target, changes, *, status=False, version="", dry_run=False):
        current = self._current(target, version)
        if dry_run:
            return typed(_merged(self.bodies[type(target), target.key], changes))
        self._refuse(type(target))
        changed = self.change(current, changes)
        if status and isinstance(changed, PodMigrationJob):
            assert_step_follows(current, changed)
        return changed

    def patch_conditions(self, target, conditions):
        old = self.bodies[type(target), self._current(target).key].get("status", {}).get("conditions", ())
        by_type = {each["type"]: each for each in (*old, *conditions)}
        return self.change(target, {"status": {"conditions": [c for c in by_type.values() if "$patch" not in c]}})

    def json_patch(self, target, operations):
        body = to_json(self.bodies[type(target), self._current(target).key])
        for operation in operations:
            *path, last = (int(p) if p.isdecimal() else p.replace("~1", "/") for p in operation["path"].split("/")[1:])
            parent = body
            for part in path:
                parent = parent[part]
            if operation["op"] == "remove":
                del parent[last]
            elif operation["op"] != "test":
                parent[last] = operation["value"]
            elif parent[last] != operation["value"]:
                raise _error(422, f"testing {operation['path']} failed")
        return self._put(body)

    def delete(self, target, **_):
        self.terminate(self._current(target))
        return self.get(type(target), target.key)

    def request(self, method, path, body=None):
        """Only for reading a whole pod, and for the evictor."""
        key = "/".join(path.split("/")[4:7:2])
        if (pod := self.get(Pod, key)) is None:
            raise _error(404, f"pod {key} not found")
        if method == "GET":
            return msgspec.json.encode(self.bodies[Pod, key])
        if not (dry_run := body.get("deleteOptions", body).get("dryRun")):
            self.evictions.append((self._clock.now() - NOW).total_seconds())
        if self.eviction is not EvictionResult.EVICTED:
            raise _error(*_EVICTION_REFUSALS[self.eviction])
        if body.get("deleteOptions", body)["preconditions"]["uid"] != pod.uid:
            raise _error(409, "the UID in the precondition does not match")
        if not dry_run:
            self.terminate(pod)
        return b"{}"

    def _current(self, target, version=""):
        if (current := self.get(type(target), target.key)) is None:
            raise _error(404, f"{target.key} not found")
        if current.uid != target.uid or version not in ("", current.metadata.resource_version):
            raise _error(409, f"{target.key} has been modified")
        return current

    def _refuse(self, kind):
        if kind in self.refusals:
            raise _error(*self.refusals[kind])

    def _admit(self, manifest):
        owner, *_ = manifest["metadata"].get("ownerReferences") or [{}]
        if isinstance(answer := self.admission.get(owner.get("uid"), manifest), tuple):
            raise _error(*answer)
        mark = {"metadata": {"annotations": {keys.PROBE_ANSWER: self.doubt or keys.PROBE_OK}}}
        return decode(Pod, msgspec.json.encode(_merged(answer, mark)))
