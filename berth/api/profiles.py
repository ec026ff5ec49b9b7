"""Profiles: how an operator treats its pods, as data. docs/reference/operators.md explains each key."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files

import msgspec

from berth.api.meta import Object, Reference, Struct

REPLACED = "Replaced"
BELONGS_TO_NODE = "BelongsToNode"
RETURNS_TO_NODE = "ReturnsToNode"
MOVES_ITSELF = "MovesItself"
GROUP = "Group"
RUNS_TO_COMPLETION = "RunsToCompletion"
BEHAVIORS = (REPLACED, BELONGS_TO_NODE, RETURNS_TO_NODE, MOVES_ITSELF, GROUP, RUNS_TO_COMPLETION)
MAY_RECREATE_THE_CONTROLLER = (GROUP, MOVES_ITSELF)
"""With these, the replacement's controller may be a new object with the old name."""

# The values of WorkloadProfile.budget.
MANAGED = "Managed"
OPENS_ON_CORDON = "OpensOnCordon"

ANY_VALUE = "*"


class PodMatch(Struct, frozen=True):
    """A pod must match every part that is given."""

    owner_group: str = ""
    """The API group of the pod's controller, or of that controller's own controller, for example
    `storage.example.com`."""
    owner_kind: str = ""
    """The kind of the pod's controller, or of that controller's own controller."""
    labels: dict[str, str] = {}
    """Labels that the pod must have. The value `"*"` stands for any value."""
    annotations: dict[str, str] = {}
    """Annotations that the pod must have. The value `"*"` stands for any value."""

    def matches(self, pod: Object, owners: Iterable[Reference]) -> bool:
        owned = not (self.owner_group or self.owner_kind) or any(map(self._names, owners))
        return owned and _has(pod.labels, self.labels) and _has(pod.annotations, self.annotations)

    def _names(self, owner: Reference) -> bool:
        return self.owner_kind in ("", owner.kind) and self.owner_group in ("", owner.api_version.rpartition("/")[0])


def _has(given: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return all(key in given and value in (ANY_VALUE, given[key]) for key, value in wanted.items())


class OwnerFields(Struct, frozen=True):
    """Where a custom resource keeps what a Deployment has. Each path is a list of keys, joined by dots."""

    resource: str
    """The plural name of the custom resource, for example `rollouts`. Berth's controllers need the right to `list` it,
    which their role already has for the shipped profiles."""
    template: str = "spec.template"
    """The path of the pod template in that resource."""
    replicas: str = "spec.replicas"
    """The path of the number of replicas."""
    selector: str = "spec.selector"
    """The path of the pod selector."""
    rolling_update: str = ""
    """The path of the object that has `maxSurge` and `maxUnavailable`."""
    no_surge_with: tuple[str, ...] = ()
    """The paths of fields that rule out a surge when they are set."""


class WorkloadProfile(Struct, frozen=True):
    name: str
    """The name of the profile, which `berth explain pod` shows."""
    match: PodMatch
    """The pods that the profile applies to. A pod must match every key that is set."""
    behavior: str
    """What happens when such a pod is evicted. `Replaced`: the operator creates another pod. `BelongsToNode`: the pod
    serves only its node, like a DaemonSet's. `ReturnsToNode`: its replacement can run only on the same node.
    `MovesItself`: the operator refuses the eviction and moves the pod. `Group`: the operator restarts the pod's whole
    group. `RunsToCompletion`: the pod's work is lost."""
    reuses_names: bool = False
    """Whether the replacement has the same name as the pod. With `MovesItself`, it also means that the pod stops before
    its replacement starts."""
    may_not_replace: bool = False
    """With `Replaced`, whether the operator may want no replacement. Berth then waits only 30 seconds for one to
    appear."""
    may_retry: bool = False
    """With `RunsToCompletion`, whether the operator may start the work again. The audit then reports the pod as `down`,
    and not as `lost`."""
    acts_on_cordon: bool = False
    """Whether the operator may delete the pod when its node is cordoned. Berth then reserves the pod's room before it
    cordons the node."""
    budget: str = ""
    """`Managed` means that the operator changes the pod's PodDisruptionBudget. `OpensOnCordon` means that it also
    allows the eviction once the pod's node is cordoned."""
    group_by: tuple[str, ...] = ()
    """With `Group`, the keys of the labels whose values all members of a group share. By default a group is the pods of
    one controller."""
    release_label: str = ""
    """With `Replaced`, the label whose removal makes the controller let go of the pod and start another, which allows a
    surge. `"*"` stands for any label in the controller's selector that nothing else selects by."""
    owner: OwnerFields | None = None
    """The custom resource that owns the pods, for Berth to read their template from. Each path in it is a list of keys,
    joined by dots."""

    def __bool__(self) -> bool:
        return bool(self.name)

    @property
    def live_migrates(self) -> bool:
        """Whether the operator starts the replacement while the pod still runs, which one name would not allow."""
        return self.behavior == MOVES_ITSELF and not self.reuses_names


NO_PROFILE = WorkloadProfile("", PodMatch(), "")


class Profiles:
    """An administrator's profiles, and then those that Berth ships. The first that matches a pod applies."""

    def __init__(self, own: Sequence[WorkloadProfile] = ()) -> None:
        names = {profile.name for profile in own}
        self.all = (*own, *(profile for profile in _shipped() if profile.name not in names))
        matches = [profile.match for profile in self.all]
        pairs = [pair for match in matches for pair in match.annotations.items()]
        self.annotations = {key: {value for other, value in pairs if other == key} for key, _ in pairs}
        labels = [pair for match in matches for pair in match.labels.items()]
        self._labels, self._label_keys = (
            frozenset(labels),
            frozenset(key for key, value in labels if value == ANY_VALUE),
        )
        self._kinds = frozenset(match.owner_kind for match in matches)
        self._any_kind = any(match.owner_group and not match.owner_kind for match in matches)

    def of(self, pod: Object, owners: Sequence[Reference]) -> WorkloadProfile:
        plain = self._labels.isdisjoint(pod.labels.items()) and self._label_keys.isdisjoint(pod.labels)
        plain = plain and self.annotations.keys().isdisjoint(pod.annotations)
        if plain and not self._any_kind and self._kinds.isdisjoint([owner.kind for owner in owners]):
            return NO_PROFILE  # A fast path for nearly every pod.
        return next((profile for profile in self.all if profile.match.matches(pod, owners)), NO_PROFILE)

    def named(self, name: str) -> WorkloadProfile:
        return next((profile for profile in self.all if profile.name == name), NO_PROFILE)


@cache
def _shipped() -> tuple[WorkloadProfile, ...]:
    text = files(__package__).joinpath("profiles.yaml").read_bytes()
    return msgspec.yaml.decode(text, type=dict[str, tuple[WorkloadProfile, ...]])["workloads"]
