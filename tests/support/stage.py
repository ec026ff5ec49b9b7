"""Applies the rules' plans to a snapshot, on a clock that the test sets.

It is no API server: it validates nothing, and no scheduler, kubelet or workload controller acts unless the test does.
A rule runs only when its keys, its waits or its deadline call for it, so one that forgets to wait is caught.
"""

from datetime import timedelta
from itertools import count

import msgspec
from msgspec.structs import replace

from berth.api.config import Config
from berth.api.drain import NodeDrain
from berth.api.eviction import EvictionOutcome, EvictionResult
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.meta import to_json
from berth.api.pod import Pod
from berth.drain.controller import drain_controllers
from berth.drain.lifecycle import make_drain_plan, needs_a_drain_plan
from berth.engine.queue import Waiters
from berth.kube.compacting import compact
from berth.kube.kinds import type_fields
from berth.model import plan
from berth.model.lookups import Preview
from berth.model.plan import Evict, Verify
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Change, topics
from berth.move.controller import migration_controllers
from berth.move.steps.preempting import needs_a_preemption_plan
from berth.plan.lookups import plan_preemption
from berth.reserve.controller import room_controllers, template_preview
from berth.reserve.headroom import needs_a_template_preview, workload_for
from tests.support.objects import NOW, stored, typed


def _merged(old, changes):
    if not isinstance(changes, dict):
        return changes
    old = old if isinstance(old, dict) else {}
    return {key: v for key in old | changes if (v := _merged(old.get(key), changes.get(key, old.get(key)))) is not None}


def _admitted(manifest):
    return Preview(replacement=msgspec.convert(manifest, Pod), admitted=True)


class Stage:
    def __init__(self, config=None, plans_choose=False):
        """Unless `plans_choose`, every Reservation has a seeker, so that the test chooses its node."""
        config = config or Config()
        self.config = replace(config, holds=replace(config.holds, always_seek=not plans_choose))
        self.snapshot = Snapshot()
        self.now = NOW
        self.doubt = ""
        """What the last look before a destructive step finds."""
        self.eviction = EvictionResult.EVICTED
        """How evictions are answered."""
        self.evictions = []
        """The time of each attempt, in seconds."""
        self.events = []
        self._bodies = {}
        self._versions = count(2)
        makers = (room_controllers, migration_controllers, drain_controllers)
        self._loops = {controller: Waiters() for make in makers for controller in make(self.config)}

        self._due = {}
        self._refreshed_until = {}

    # What the test does. Each waits until the rules have nothing more to do.

    def add(self, manifest, status=None, **metadata):
        obj = self._store(stored(manifest, status, **{"creationTimestamp": self._second} | metadata))
        return self._settled(obj)

    def patch(self, obj, **changes):
        self._patch(obj, changes)
        return self._settled(obj)

    def delete(self, obj):
        self._delete(obj)
        return self._settled(obj)

    def remove(self, obj):
        self._remove(obj)
        self._settled(obj)

    def advance(self, seconds):
        end = self.now + timedelta(seconds=seconds)
        while (due := min(self._due.values(), default=end)) < end or self.now < end:
            self.now = min(due, end)
            self._settled(Pod())

    def manifests(self):
        """Of all that there is, as kubectl would print them."""
        return [body for (kind, key), body in self._bodies.items() if self.snapshot[kind].get(key)]

    def __getitem__(self, obj):
        """Its current version, or None."""
        current = self.snapshot[type(obj)].get(obj.key)
        return current if current and current.uid == obj.uid else None

    # The loops

    def _settled(self, obj):
        for _ in range(500):
            if not (ready := next((entry for entry, due in self._due.items() if due <= self.now), None)):
                return self[obj]
            del self._due[ready]
            controller, key = ready
            if controller.kind is NodeDrain:
                self._look_ahead(self.snapshot[NodeDrain].get(key))
            if controller.kind is Headroom:
                self._look_at_the_template(self.snapshot[Headroom].get(key))
            job = self.snapshot.jobs.get(key) if controller.kind is PodMigrationJob else None
            if job and needs_a_preemption_plan(job, self.snapshot, self.now):
                self.snapshot.put(plan_preemption(job, self.snapshot, lambda: self.now, self.config))
            made = controller.plan(key, self.snapshot, self.now)
            self._loops[controller].replace(key, made.waits)
            if made.due:
                self._due[ready] = made.due
            self._apply(made.actions)
            self._refresh(ready, made.actions)
        raise AssertionError(f"the rules do not come to rest: {controller.name} plans {made.actions} for {key}")

    def _refresh(self, ready, actions):
        if patches := [action.patch for action in actions if isinstance(action, plan.Refresh)]:
            if self.now < (due := self._refreshed_until.get(ready, self.now)):
                self._due[ready] = min(due, self._due.get(ready, due))
            else:
                self._refreshed_until[ready] = self.now + plan.REFRESH_EVERY
                self._apply(patches)

    def _look_ahead(self, drain):
        if drain and not drain.ended and needs_a_drain_plan(drain, self.snapshot, self.now):
            self.snapshot.put(make_drain_plan(drain, self.snapshot, self.now, self.config))

    def _look_at_the_template(self, headroom):
        workload = headroom and workload_for(headroom, self.snapshot)
        if workload and needs_a_template_preview(headroom, self.snapshot, self.now):
            body = self._bodies[type(workload), workload.key]
            self.snapshot.put(template_preview(headroom, body, _admitted, self.now))

    def _apply(self, actions):
        for action in actions:
            match action:
                case Verify() if self.doubt:
                    self._apply(action.otherwise(self.doubt))
                    return
                case plan.Create(kind, manifest):
                    self._store(stored(type_fields(kind) | manifest, creationTimestamp=self._second))
                case plan.Delete(target):
                    self._delete(target)
                case plan.Patch(target, changes):
                    self._patch(target, changes)
                case plan.SetConditions(node, new, removed):
                    kept = {c.type: c for c in (*node.status.conditions, *new) if c.type not in removed}
                    self._patch(node, {"status": {"conditions": list(kept.values())}})
                case plan.LiftGate(pod):
                    self._json_patch(pod, action.operations)
                case Evict():
                    self._evict(action)
                case plan.RecordEvent(subject, reason):
                    self.events.append((type(subject), reason))
                case _:
                    assert isinstance(
                        action, Verify | plan.Refresh | plan.Confirm | plan.CountJob | plan.CountHandover
                    ), action

    def _evict(self, action):
        self.evictions.append((self.now - NOW).total_seconds())
        if self.eviction is EvictionResult.EVICTED:
            self._delete(action.pod)
        outcome = EvictionOutcome(self.eviction, f"The answer was {self.eviction}")
        if not outcome.pod_is_leaving:
            self._apply(action.if_refused(outcome, self.snapshot, self.now))

    # The objects

    @property
    def _second(self):
        return self.now.replace(microsecond=0)

    def _patch(self, obj, changes):
        changed = self._store(_merged(self._bodies[type(obj), obj.key], to_json(changes)))
        if changed.terminating and not changed.metadata.finalizers and not isinstance(changed, Pod):
            self._remove(changed)

    def _json_patch(self, obj, operations):
        body = to_json(self._bodies[type(obj), obj.key])
        for operation in (operation for operation in operations if operation["op"] != "test"):
            *path, last = (part.replace("~1", "/") for part in operation["path"].split("/")[1:])
            parent = body
            for part in path:
                parent = parent[part]
            if operation["op"] == "add":
                parent[last] = operation["value"]
            else:
                del parent[int(last) if isinstance(parent, list) else last]
        self._store(body)

    def _delete(self, obj):
        """A bound pod stays, terminating, until the test removes it."""
        if (obj := self[obj]) and (obj.metadata.finalizers or (isinstance(obj, Pod) and obj.node)):
            grace = timedelta(seconds=obj.spec.termination_grace_period_seconds if isinstance(obj, Pod) else 0)
            self._patch(obj, {"metadata": {"deletionTimestamp": obj.metadata.deletion_timestamp or self.now + grace}})
        elif obj:
            self._remove(obj)

    def _store(self, body):
        body = body | {"metadata": body["metadata"] | {"resourceVersion": str(next(self._versions))}}
        obj = compact(typed(body), self.snapshot)
        old = self.snapshot[type(obj)].get(obj.key)
        self._bodies[type(obj), obj.key] = to_json(body)
        self.snapshot.put(obj)
        self._notice(Change(old, obj))
        return obj

    def _remove(self, obj):
        old = self[obj]
        self.snapshot[type(obj)].remove(obj.key)
        self._notice(Change(old, None))

    def _notice(self, change):
        for controller, waiters in self._loops.items():
            for key in (*controller.keys(change), *waiters.helped_by(change, topics(change))):
                self._due[controller, key] = self.now
