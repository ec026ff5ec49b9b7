"""What keeps a pod on a drained node on account of another pod there. The forecast and the run both ask."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from berth.api.config import Config
from berth.api.pod import Pod
from berth.fit.volumes import sharing_an_attachment
from berth.model.snapshot import Snapshot
from berth.move.verdict.judge import Verdict, judge
from berth.move.verdict.obstacle import INVALID_POLICY, OUTSIDE_WINDOW, Obstacle
from berth.plan.drain_pods import DrainOptions, Item, Treatment, Turn, needs_room_before_the_cordon
from berth.workloads.kinds import reuses_names


def in_their_turns(items: Sequence[Item]) -> list[Item]:
    """Keeps the order within the first turn, but for the pods that get their room before the cordon."""
    returning = sorted((item for item in items if item.turn is Turn.RETURNING), key=_ordinal, reverse=True)
    others = sorted(
        (item for item in items if item.turn is not Turn.RETURNING), key=lambda item: not item.before_cordon
    )
    return sorted((*others, *returning), key=lambda item: item.turn)


def _ordinal(item: Item) -> tuple[int, str]:
    return len(item.pod.name), item.pod.name


def goes_after(item: Item, other: Item, snapshot: Snapshot) -> bool:
    """Whether the other pod must have left first. For one that belongs to the node, it must have stopped too."""
    pod, earlier = item.pod, other.pod
    there = not earlier.finished if item.turn is Turn.LAST else earlier.active
    if not there or earlier.node != pod.node or other.treatment is Treatment.IGNORE or earlier.hold_role:
        return False
    if other.treatment is Treatment.LET_FINISH and item.turn is Turn.FIRST:
        return any(sharer.uid == earlier.uid for sharer, _ in sharing_an_attachment(pod, snapshot))
    if item.turn is other.turn is Turn.RETURNING:
        # A StatefulSet may replace a pod only while those of lower ordinals are available.
        return pod.controller == earlier.controller and reuses_names(pod, snapshot) and _ordinal(other) > _ordinal(item)
    return other.turn < item.turn


def obstacle_to_returning(items: Sequence[Item], snapshot: Snapshot, now: datetime, config: Config) -> Obstacle | None:
    """Why none of a node's pods that return should go: one would stay, so the node would never be handed back."""
    returning = [item for item in items if item.turn is Turn.RETURNING and item.pod.active]
    for item in returning if len(returning) > 1 else ():
        if item.request:
            others = tuple(other.pod.reference for other in returning if other is not item)
            if obstacle := judge(replace(item.request, moves_with=others), item.pod, snapshot, now, config).obstacle:
                return replace(
                    obstacle,
                    message=f"Pods that return to this node are evicted only if all can be. {obstacle.message}",
                )
    return None


def left_to_the_cordon(node: str, items: Sequence[Item], snapshot: Snapshot, options: DrainOptions) -> Pod | None:
    """A pod that an operator would delete at the cordon, and that gets no room, since the drain does not move it."""
    moved = {item.pod.uid for item in items if item.treatment is Treatment.MOVE}
    exposed = (pod for pod in snapshot.pods_on(node) if needs_room_before_the_cordon(pod, snapshot, options))
    return next((pod for pod in exposed if pod.uid not in moved), None)


def why_not_cordoned(pod: Pod) -> str:
    return (
        f"node {pod.node} is not cordoned, since an operator would then delete pod {pod.key}, for which no room is held"
    )


def not_cordoned_because_of(pod: Pod) -> str:
    return f"node {pod.node} is not cordoned, since pod {pod.key} cannot leave it"


def keeps_the_node_open(verdict: Verdict, *, room_first: bool) -> bool:
    """Whether a rolling drain does not even cordon the pod's node. It does for a budget, which may open then."""
    waits_in_the_queue = verdict.limit is not None and verdict.limit.reason in (OUTSIDE_WINDOW, INVALID_POLICY)
    return verdict.lasting is not None or (room_first and (verdict.room is not None or waits_in_the_queue))
