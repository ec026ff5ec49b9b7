"""What a rule returns: the writes to make, in order, and when to look again."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, cast

import msgspec

from berth.api import keys
from berth.api.consolidation import Consolidation
from berth.api.core import Node
from berth.api.drain import NodeDrain
from berth.api.eviction import EvictionOptions, EvictionOutcome
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.meta import Condition, Json, Object, Struct, find_condition, to_json
from berth.api.move_policy import HttpPost, MovePolicy
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.times import Span, format_time, whole_second
from berth.model.lookups import PostAnswer
from berth.model.wakeups import Wait

REFRESH_EVERY = timedelta(seconds=30)

_LONGEST_MESSAGE = 1024
_FIGURE = re.compile(r"(?<![\w.-])\d[\d.:TZ-]*[a-zA-Z]{0,2}\b")


@dataclass(frozen=True)
class Action:
    pass


@dataclass(frozen=True)
class Create(Action):
    kind: type[Object]
    manifest: Json
    if_refused: Callable[[str], Sequence[Action]] = field(compare=False)
    """Turns the API server's reason into the writes that report it."""
    independent: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Delete(Action):
    target: Object


@dataclass(frozen=True)
class Patch(Action):
    """A merge patch, which never reaches a later object of the same name."""

    target: Object
    changes: Json
    status: bool = False
    exact: bool = False
    """Fail if the object has changed at all since the decision."""
    if_refused: Callable[[str], Sequence[Action]] = field(default=lambda _: (), compare=False)
    independent: bool = field(default=False, compare=False)
    """If it fails, the plan still writes to other objects and lifts gates."""


@dataclass(frozen=True)
class Refresh(Action):
    """A patch that changes only the figures in a message. These can change with every pod, so it is rate-limited."""

    patch: Patch


@dataclass(frozen=True)
class JsonPatch(Action):
    target: Object
    operations: Sequence[Json]


@dataclass(frozen=True)
class SetConditions(Action):
    """Leaves the node's other conditions alone."""

    node: Node
    conditions: Sequence[Condition]
    removed: Sequence[str] = ()

    @property
    def changes(self) -> list[Json]:
        return [*map(to_json, self.conditions), *({"type": type_, "$patch": "delete"} for type_ in self.removed)]


@dataclass(frozen=True)
class LiftGate(Action):
    pod: Pod
    stamp: datetime | None = None
    """Recorded on the pod in the same write, to start a deadline."""

    @property
    def removal(self) -> list[Json]:
        """Removes Berth's gate and no other, even if the list has shifted since it was read."""
        path = f"/spec/schedulingGates/{[gate.name for gate in self.pod.spec.scheduling_gates].index(keys.GATE)}"
        return [{"op": "test", "path": f"{path}/name", "value": keys.GATE}, {"op": "remove", "path": path}]

    @property
    def operations(self) -> list[Json]:
        """The removal, plus the annotation changes that go with it where admission allows them."""
        operations = self.removal
        if keys.WAITING_FOR in self.pod.annotations:
            operations.append({"op": "remove", "path": annotation_path(keys.WAITING_FOR)})
        if self.stamp:
            operations.append({"op": "add", "path": annotation_path(keys.NUDGED_AT), "value": format_time(self.stamp)})
        return operations


@dataclass(frozen=True)
class Confirm(Action):
    """Ends the plan unless the API server has this resourceVersion. A stalled watch takes time to notice."""

    target: Object


@dataclass(frozen=True)
class Verify(Action):
    """A last check at the API server, by the executor's `verify`. Subclasses say what to check."""

    target: Object
    otherwise: Callable[[str], Sequence[Action]] = field(compare=False)
    """Given why the check failed, returns the writes that replace the rest of the plan."""


@dataclass(frozen=True)
class Evict(Action):
    pod: Pod
    options: EvictionOptions
    if_refused: Callable[[EvictionOutcome, Any, datetime], Sequence[Action]] = field(compare=False)
    """Given the refusal, a new snapshot and the time, the writes that report it."""
    is_retry: bool = False
    refusal_expected: bool = False
    """The rule itself waits for the pod's PodDisruptionBudget, so a refusal by the budget needs no backoff."""
    is_a_request: bool = False
    """The pod's operator refuses until it has moved the pod, so no refusal is a failure."""
    independent: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Post(Action):
    """Starts an HTTP request to a pod's own address. The snapshot gets `answer` at once, and its result later."""

    pod: Pod
    request: HttpPost
    timeout: timedelta
    answer: PostAnswer


@dataclass(frozen=True)
class RecordEvent(Action):
    subject: Object
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True)
class Acknowledge(Action):
    """Tells a controller that the writes before this one have been made."""

    done: Callable[[], object]


@dataclass(frozen=True)
class CountHandover(Action):
    result: str


@dataclass(frozen=True)
class CountJob(Action):
    phase: str
    reason: str
    gap_seconds: float | None = None
    """None if the job never disrupted its pod."""


@dataclass(frozen=True)
class Plan:
    actions: Sequence[Action] = ()
    waits: Sequence[Wait] = ()
    due: datetime | None = None
    locks: frozenset[str] = frozenset()
    """Until this plan's writes are in the cache, no other plan with one of these lock keys is carried out."""

    @classmethod
    def of(cls, *plans: "Plan") -> "Plan":
        actions = [action for plan in plans for action in plan.actions]
        waits = [wait for plan in plans for wait in plan.waits]
        due = min((plan.due for plan in plans if plan.due), default=None)
        return cls(actions, waits, due, frozenset[str]().union(*(plan.locks for plan in plans)))

    def __add__(self, other: "Plan") -> "Plan":
        return Plan.of(self, other)


def locking(*locks: str) -> Plan:
    """A lock key is any string: a node's name for its room, or a Reservation's UID for its allocations."""
    return Plan(locks=frozenset(filter(None, locks)))


def independently(*actions: Action) -> list[Action]:
    return [replace(action, independent=True) if isinstance(action, Patch | Create) else action for action in actions]


def annotate(target: Object, annotations: dict[str, str | None], *, exact: bool = False) -> Patch:
    return Patch(target, {"metadata": {"annotations": annotations}}, exact=exact)


def annotation_path(key: str) -> str:
    """The annotation's path in a JSON patch."""
    return f"/metadata/annotations/{key.replace('/', '~1')}"


def write_status(
    target: Reservation | PodMigrationJob | NodeDrain | Headroom | MovePolicy | Consolidation, status: Struct
) -> list[Action]:
    """Writes only what differs, so fields that Berth does not know survive."""
    if status == target.status:
        return []
    old, new = to_json(target.status), to_json(status)
    if old == new:
        return []
    patch = Patch(target, {"status": _difference(old, new)}, status=True, exact=True)
    return [Refresh(patch) if _gist_of_status(old) == _gist_of_status(new) else patch]


def is_news(writes: Sequence[Action]) -> bool:
    """Whether the writes change more than figures, and so deserve their events."""
    return not all(isinstance(write, Refresh) for write in writes)


def without_figures(message: str) -> str:
    """The message with its counts, amounts and times masked."""
    return _FIGURE.sub("#", message)


def _gist_of_status(status: Json) -> Json:
    conditions = [_gist_of_status(condition) for condition in status.get("conditions", ())]
    return status | {"message": without_figures(status.get("message", "")), "conditions": conditions}


def _difference(old: Json, new: Json) -> Json:
    changes: dict[str, Any] = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if value != old.get(key):
            both_maps = isinstance(value, dict) and isinstance(old.get(key), dict)
            changes[key] = _difference(old[key], value) if both_maps else value
    return changes


def with_condition(
    conditions: tuple[Condition, ...], type_: str, holds: bool, reason: str, message: str, now: datetime
) -> tuple[Condition, ...]:
    """Conditions stay in order of first appearance, and keep their time until their status changes."""
    old = find_condition(conditions, type_)
    new = Condition(type_, str(holds), reason, message[:_LONGEST_MESSAGE], whole_second(now))
    if old.status == new.status:
        new = msgspec.structs.replace(new, last_transition_time=old.last_transition_time)
    return tuple(new if c.type == type_ else c for c in conditions) if old.type else (*conditions, new)


def backoff(failures: int, first: Span, longest: Span, factor: int = 2) -> Span:
    """The delay after this many consecutive failures."""
    return min(first * cast(int, factor ** min(max(failures - 1, 0), 16)), longest)
