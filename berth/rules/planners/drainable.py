"""Which nodes a consolidation leaves too little room to drain."""

from datetime import datetime

from berth.api.config import Config
from berth.api.meta import Json
from berth.rules.moves.forecast import Forecast
from berth.rules.planners.drain import DrainOptions, as_job, items_on
from berth.rules.planners.packing.effort import Effort
from berth.rules.planners.packing.rehousing import Planner
from berth.rules.planners.packing.sizes import Sizes
from berth.rules.snapshot import Snapshot

_AMPLE_NODES = 100


def no_longer_drainable(before: Snapshot, after: Snapshot, now: datetime, config: Config) -> list[str]:
    """The open nodes whose pods all had room elsewhere, and no longer have. Each is taken alone."""
    then, since = _Drains(before, now, config), _Drains(after, now, config)
    names = sorted(node.name for node in after.nodes if not node.spec.unschedulable and before.nodes.get(node.name))
    return [name for name in names if not since.has_room(name) and then.has_room(name)]


class _Drains:
    def __init__(self, snapshot: Snapshot, now: datetime, config: Config) -> None:
        forecast = Forecast.after_open_jobs(snapshot, now, config)
        self._world, self._config, self._sizes = forecast.world, config, Sizes(list(snapshot.nodes), forecast.world)
        self._jobs: dict[str, Json] = {}
        self._planner = Planner(forecast, self._sizes, lambda p: as_job(self._jobs[p.uid]), Effort(0), cordons=True)

    def has_room(self, node: str) -> bool:
        """Pods that would stay however much room there were do not count."""
        planner, sizes = self._planner, self._sizes
        options = DrainOptions((node,), ignore_daemonsets=True, delete_emptydir_data=True)
        items = [item for item in items_on(node, self._world, options, self._config.protections) if item.pod.active]
        self._jobs = {item.pod.uid: item.job for item in items if item.job}
        pods = [item.pod for item in items if item.job and not planner.obstacle(item.pod)]
        shapes = list(map(planner.shape, pods))
        # Arithmetic settles most nodes of a large cluster, and is much quicker than a packing.
        elsewhere = sizes.free[sizes.takes_pods].sum(axis=0) - sizes.free[sizes.index_of[node]]
        if not all(map(planner.has_room_elsewhere, pods)) or (pods and (sizes.total(shapes) > elsewhere.clip(0)).any()):
            return False
        ample = all(len(sizes.targets_for(shape)) > max(len(pods), _AMPLE_NODES) for shape in set(shapes))
        return ample or not planner.rehouse(pods, [node]).homeless
