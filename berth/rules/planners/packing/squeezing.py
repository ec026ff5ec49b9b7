"""Finding room for more pods than taking them one by one has."""

from collections.abc import Callable, Sequence, Set

from berth.api.job import PodMigrationJob
from berth.api.pod import Pod
from berth.rules.moves.forecast import Forecast
from berth.rules.planners.packing.effort import Effort
from berth.rules.planners.packing.rehousing import Move, Planner
from berth.rules.planners.packing.sizes import Sizes

_SECONDS_A_POD = 0.005
_LEAST_SECONDS = 0.1


def squeeze_in(
    blocked: Sequence[Pod],
    moved: Sequence[Pod],
    forecast: Forecast,
    job_for: Callable[[Pod], PodMigrationJob],
    closed: Set[str],
) -> Sequence[Move]:
    """Moves for all that have `moved`, and for as many as it can of the `blocked`, in their order; or else none."""
    pods, nodes = [*moved, *blocked], forecast.world.nodes
    if len(pods) ** 2 >= len(nodes):
        names = {node.name for node in nodes}
    else:  # A pod with as many nodes to choose from as there are pods needs no further one.
        names = {name for pod in pods for name in forecast.consider(job_for(pod), pod, most=len(pods)).fitting}
    sizes = Sizes(list(filter(None, map(nodes.get, names - closed))), forecast.world)
    planner = Planner(forecast, sizes, job_for, effort := Effort(_LEAST_SECONDS + _SECONDS_A_POD * len(pods)))
    if best := planner.rehouse(pods, ()).moves:
        return best
    housed, hopeless = list(moved), set[int]()
    for pod in (pod for pod in blocked if len(blocked) > 1 and effort.lasts() and planner.shape(pod) not in hopeless):
        if moves := planner.rehouse([*housed, pod], ()).moves:
            best, housed = moves, [*housed, pod]
        elif not planner.is_particular(pod):
            hopeless.add(planner.shape(pod))
    return best
