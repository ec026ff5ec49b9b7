"""Pods that move as one: which keep together on a node, and a forecast of them all or of none."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from msgspec import structs

from berth.api import keys
from berth.api.job import SURGE
from berth.api.pod import Pod
from berth.fit.assumptions import Assuming
from berth.fit.checks import AS_IT_IS, needed_by
from berth.fit.topology import selected_by
from berth.fit.volumes import sharing_an_attachment
from berth.model.snapshot import Snapshot
from berth.move.verdict.destination import Search
from berth.move.verdict.judge import Verdict, asked_by, for_a_member
from berth.move.verdict.obstacle import NO_ROOM, Obstacle
from berth.move.verdict.request import MoveRequest
from berth.plan.forecast import Forecast
from berth.workloads.replacement import as_recreated

Requests = Sequence[tuple[MoveRequest, Pod]]


def keeping_together(pods: Sequence[Pod], snapshot: Snapshot) -> Iterator[list[Pod]]:
    """Divides a node's pods into those that must share a node. In each list, a pod comes after those that it needs."""
    running = {pod.uid: pod for pod in pods if pod.active}
    needs = {
        uid: {other.uid for other in _needed_beside(pod, snapshot)} & running.keys() for uid, pod in running.items()
    }
    sets = {pod.uid: [pod] for pod in pods}
    for uid, other in ((uid, other) for uid, others in needs.items() for other in sorted(others)):
        if sets[uid] is not sets[other]:
            merged = sets[uid] + sets[other]
            sets |= {pod.uid: merged for pod in merged}
    for members in {id(each): each for each in sets.values()}.values():
        yield members if len(members) == 1 else _needed_first(members, needs)


def _needed_beside(pod: Pod, snapshot: Snapshot) -> Iterator[Pod]:
    """Affinity ties a pod to its neighbours only if no other node has such a pod."""
    yield from (other for other, _ in sharing_an_attachment(pod, snapshot)) if pod.spec.volumes else ()
    for term in (term for term in pod.spec.required_affinity if term.topology_key == keys.HOSTNAME):
        selected = [other for other in selected_by(term, pod, snapshot, AS_IT_IS) if other.active]
        yield from selected if all(other.node == pod.node for other in selected) else ()


def _needed_first(members: list[Pod], needs: Mapping[str, Set[str]]) -> list[Pod]:
    """A pod needs, directly or not, all that those which it needs do. So it needs at least as many."""

    def needed_by(pod: Pod) -> set[str]:
        found, new = set[str](), {pod.uid}
        while new:
            found |= new
            new = {other for uid in new for other in needs[uid]} - found
        return found

    return sorted(members, key=lambda pod: (len(needed_by(pod)), pod.key))


def leaving_with_its_group(request: MoveRequest, pod: Pod, snapshot: Snapshot) -> Requests:
    """The other members that need room on another node."""
    requests = ((for_a_member(request, member, snapshot), member) for member in request.companions_of(pod, snapshot))
    return [(each, member) for each, member in requests if not each.may_return and not snapshot.open_job_for(member)]


def play_together(forecast: Forecast, requests: Requests) -> list[Verdict]:
    """Applies all the moves or none. If the first has `moves_with`, they all go to one node."""
    among: list[str] | None = None
    # Each job chooses its mode before any of the pods has moved.
    requests = [
        (replace(each, mode=asked_by(each, pod, forecast.world).mode, for_auto=each.leaves_the_mode_open), pod)
        for each, pod in requests
    ]
    if requests[0][0].moves_with:
        among, no_room = _node_for_all(forecast, requests)
        if not among:
            return _all_or_none(requests, [_without_room(forecast.room_aside(*each), no_room) for each in requests])
    with forecast.trial():
        verdicts = [forecast.play(request, pod, among) for request, pod in requests]
    if any(verdict.obstacle for verdict in verdicts):
        return _all_or_none(requests, verdicts)
    return [forecast.play(request, pod, among) for request, pod in requests]


def _without_room(verdict: Verdict, no_room: Obstacle) -> Verdict:
    return structs.replace(verdict, room=no_room)


def _node_for_all(forecast: Forecast, requests: Requests) -> tuple[list[str], Obstacle]:
    (request, first), world = requests[0], forecast.world
    others = needed_by((as_recreated(pod, world) for _, pod in requests[1:]), world)
    search = Search(first, world, request, surge=request.mode == SURGE, assuming=Assuming(beside=others))
    names = ", ".join(pod.key for _, pod in requests)
    no_room = Obstacle(NO_ROOM, f"No room: pods {names} must share a node, and no other node can take them all")
    for node in search.among(list(forecast.lineup(first))):
        with forecast.trial():
            verdicts = (forecast.play(each, pod, [node.name]) for each, pod in requests)
            blocked = next((verdict for verdict in verdicts if verdict.obstacle), None)
        if blocked is None or not blocked.room:
            return [node.name], no_room
    return [], no_room


def _all_or_none(requests: Requests, verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Each gets the obstacle of the first that is blocked. A later one may lack room only for want of that one."""
    blocked = [(pod, verdict) for (_, pod), verdict in zip(requests, verdicts, strict=True) if verdict.obstacle]
    culprit, worst = min(blocked, key=lambda each: each[1].obstacle is each[1].room)
    shared = (worst.obstacle or Obstacle("", "")).to_a_companion(culprit.key)

    def blocked_too(verdict: Verdict) -> Verdict:
        if verdict.obstacle and (verdict.obstacle is not verdict.room or worst.obstacle is worst.room):
            return verdict
        return (
            structs.replace(verdict, room=shared)
            if worst.obstacle is worst.room
            else structs.replace(verdict, successor=shared)
        )

    return list(map(blocked_too, verdicts))
