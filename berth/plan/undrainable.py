"""Which nodes a consolidation leaves without room elsewhere for their pods."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache

from berth.api.config import Config
from berth.api.pod import Pod
from berth.model.snapshot import Snapshot
from berth.move.verdict.request import MoveRequest
from berth.plan.drain_pods import DrainOptions, items_of
from berth.plan.forecast import Forecast
from berth.plan.packing import Effort
from berth.plan.packing.planner import Planner
from berth.plan.packing.sizes import Sizes
from berth.workloads.kinds import is_daemon_or_mirror

_AMPLE_NODES = 100


def no_longer_drainable(before: Snapshot, after: Snapshot, now: datetime, config: Config) -> list[str]:
    """The schedulable nodes that could each be drained alone before, and now lack room elsewhere for their pods."""
    since = _Drains(after, now, config)
    names = sorted(node.name for node in after.nodes if not node.spec.unschedulable and before.nodes.get(node.name))
    cramped = [name for name in names if not since.has_room(name)]
    return cramped and list(filter(_Drains(before, now, config).has_room, cramped))


class _Drains:
    def __init__(self, snapshot: Snapshot, now: datetime, config: Config) -> None:
        forecast = Forecast.after_open_jobs(snapshot, now, config)
        self._world, self._config, self._sizes = forecast.world, config, Sizes(list(snapshot.nodes), forecast.world)
        self._choices = cache(lambda shape: len(self._sizes.targets_for(shape)))
        self._free = self._sizes.free[self._sizes.takes_pods].sum(axis=0)
        self._requests: dict[str, MoveRequest] = {}
        self._planner = Planner(forecast, self._sizes, lambda p: self._requests[p.uid], Effort(0), cordons=True)

    def has_room(self, node: str) -> bool:
        """Pods that would stay however much room there were do not count."""
        planner, every = self._planner, [pod for pod in self._world.pods_on(node) if not is_daemon_or_mirror(pod)]
        # Verdicts cost far more than sums. Pods with so many nodes to choose from are taken to find one each.
        ample = max(len(every), _AMPLE_NODES)
        if not (scarce := {pod.uid for pod in every if self._choices(planner.shape(pod)) <= ample}):
            return True
        dependent = {pod.uid for pod in every if planner.depends_on_others(pod)}
        doubtful = [pod for pod in every if pod.uid in scarce or pod.uid in dependent]
        if self._room_abounds(doubtful, node):
            doubtful = [pod for pod in doubtful if pod.uid in dependent]
        options = DrainOptions((node,), ignore_daemonsets=True, delete_emptydir_data=True)
        items = items_of(doubtful, self._world, options, self._config.protections)
        self._requests = {item.pod.uid: item.request for item in items if item.request}
        asked = [item.pod for item in items if item.request and item.pod.active]
        if any(not planner.has_room_elsewhere(pod) and not planner.obstacle(pod) for pod in asked):
            return False
        pods = [pod for pod in asked if not planner.obstacle(pod)]
        return self._may_fit(pods, node) and not planner.rehouse(pods, [node]).homeless

    def _room_abounds(self, pods: Sequence[Pod], node: str) -> bool:
        """Whether room would be left for each of the pods, wherever the others went."""
        return self._sizes.places_for_any_of(set(map(self._planner.shape, pods)), but=node) >= len(pods)

    def _may_fit(self, pods: Sequence[Pod], node: str) -> bool:
        """Whether the other nodes' free room adds up to what the pods need."""
        sizes = self._sizes
        elsewhere = self._free - sizes.free[sizes.index_of[node]]
        return not pods or bool((sizes.total(map(self._planner.shape, pods)) <= elsewhere.clip(0)).all())
