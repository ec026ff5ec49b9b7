"""The size of pods that lack requests, by their measured use."""

from collections.abc import Iterable, Mapping

from berth.api.pod import Pod
from berth.api.podspec import Resources
from berth.api.resources import Amounts, Room, parse_quantity
from berth.model.snapshot import Snapshot
from berth.workloads.replacement import as_recreated

_MEASURED = ("cpu", "memory")
_NOTHING = Room()


class MeasuredUse:
    def __init__(self, figures: Mapping[str, Amounts] | None = None) -> None:
        """The figures are by the pod's key."""
        self.figures = figures or {}

    def beyond_requests(self, pod: Pod) -> Room:
        """What the pod uses beyond its requests, which the scheduler does not count."""
        use = self.figures.get(pod.key)
        lacking = _not_requested(pod) if use else ()
        return Room.of({name: use.get(name, 0) - pod.room[name] for name in lacking}) if use and lacking else _NOTHING

    def of_all(self, pods: Iterable[Pod]) -> Room:
        return Room.total(map(self.beyond_requests, pods)) if self.figures else _NOTHING

    def unknown_size(self, pod: Pod, snapshot: Snapshot) -> str:
        """Why the size of the pod's replacement is unknown; empty if it is known."""
        if pod.key in self.figures or _has_requests(pod) or _has_requests(as_recreated(pod, snapshot)):
            return ""
        return f"Pod {pod.key} has a container with no requests and no measured use, so its size is unknown"


def highest_use(
    earlier: Mapping[str, Amounts], latest: Mapping[str, Amounts], predecessors: Mapping[str, str]
) -> dict[str, Amounts]:
    """All by pod key. A replacement is not warm yet, so it inherits its predecessor's use."""
    highest = dict(earlier)
    inherited = {new: earlier[old] for new, old in predecessors.items() if old in earlier}
    for key, use in (*inherited.items(), *latest.items()):
        highest[key] = (Room.of(highest.get(key, {})) | Room.of(use)).amounts
    return highest


def needs_measuring(snapshot: Snapshot) -> bool:
    return any(pod.node and pod.active and not pod.hold_role and _not_requested(pod) for pod in snapshot.pods)


def _has_requests(pod: Pod) -> bool:
    """Every container must have requests, since a sidecar's say nothing about the container beside it."""

    def asks(resources: Resources) -> bool:
        given = resources.limits | resources.requests
        return any(parse_quantity(name, amount) for name, amount in given.items() if name != "ephemeral-storage")

    return asks(pod.spec.resources) or all(asks(container.resources) for container in pod.spec.containers)


def _not_requested(pod: Pod) -> list[str]:
    spec, room = pod.spec, pod.room
    lasting = [each.resources for each in (*spec.containers, *(c for c in spec.init_containers if c.is_sidecar))]

    def is_requested(name: str) -> bool:
        by_each = all(name in each.requests or name in each.limits for each in lasting)
        return bool(room[name]) and (by_each or name in spec.resources.requests or name in spec.resources.limits)

    return [name for name in _MEASURED if not is_requested(name)]
