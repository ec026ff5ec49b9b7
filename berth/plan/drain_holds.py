"""What becomes of the room that is reserved on a node that is drained."""

from collections.abc import Container, Iterable

from msgspec.structs import replace

from berth.api.pod import KEEPER, Pod
from berth.api.podspec import Affinity
from berth.api.reservation import Reservation
from berth.api.resources import Room
from berth.fit.assumptions import Assuming
from berth.fit.devices.claims import claimed_by
from berth.model.snapshot import Snapshot
from berth.move.verdict.destination import Search
from berth.move.verdict.obstacle import RESERVED_ROOM, Obstacle
from berth.plan.forecast import Forecast
from berth.reserve.ledger import Ledger, share
from berth.reserve.standin import StandIn, stand_in_for
from berth.reserve.status import TRANSIENT, unmet_condition
from berth.workloads.replacement import replacement_of, resized


def keeps_reserved_room(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether the pod is a hold that must stay until its room is held elsewhere. A job looks after its own holds."""
    if pod.hold_role != KEEPER or not pod.active:
        return False
    reservation = snapshot.reservation_by_uid(pod.holds_for)
    return reservation is None or (reservation.live and not (reservation.maker_uid or snapshot.job_using(reservation)))


def is_seeking(hold: Pod, snapshot: Snapshot) -> bool:
    """For a hold on a cordoned node: whether its Reservation is still looking for another node."""
    reservation = snapshot.reservation_by_uid(hold.holds_for) if keeps_reserved_room(hold, snapshot) else None
    if reservation is None or snapshot.allocated_pods(reservation.uid):
        return False
    return (cause := unmet_condition(reservation)) is None or cause.reason in TRANSIENT


def name_of_reservation(hold: Pod) -> str:
    return hold.controller.name if hold.controller else hold.holds_for


def relocate(forecast: Forecast, nodes: Iterable[str], closed: Container[str]) -> list[tuple[Pod, Obstacle]]:
    """Moves the nodes' reserved room to nodes that are not `closed`. Gives the holds that stay, and why."""
    world, staying = forecast.world, list[tuple[Pod, Obstacle]]()
    holds = (pod for node in nodes for pod in world.pods_on(node) if keeps_reserved_room(pod, world))
    for hold in sorted({hold.holds_for: hold for hold in holds}.values(), key=name_of_reservation):
        if why := _relocate(hold, forecast, closed):
            message = f"Reservation {name_of_reservation(hold)} {why}. --force gives its room up"
            staying += ((each, Obstacle(RESERVED_ROOM, message)) for each in world.holds(hold.holds_for))
    return staying


def _relocate(hold: Pod, forecast: Forecast, closed: Container[str]) -> str:
    """Returns why the hold must stay; empty if its room has moved."""
    world, reservation = forecast.world, forecast.world.reservation_by_uid(hold.holds_for)
    if any(other.active and other.node and other.node not in closed for other in world.holds(hold.holds_for)):
        return ""  # It has found another node already.
    if reservation and (owners := Ledger.of(reservation, world).owners):
        return f"is in use by pod {owners[0].key}"
    stand_in = _stand_in(hold, reservation, world)
    search = Search(stand_in.pod, world, assuming=stand_in.assuming)
    open_nodes = (node for node in forecast.emptiest_first.for_pod(stand_in.pod) if node.name not in closed)
    if (node := next(search.among(open_nodes), None)) is None:
        return f"can be held on no other node. {search.no_room().message}"
    spec = replace(hold.spec, node_name=node.name, containers=stand_in.pod.spec.containers, affinity=Affinity())
    moved = Pod(hold.metadata, spec, hold.status.as_of_a_new_pod())
    forecast.exchange(world.holds(hold.holds_for), moved)
    if reservation:
        world.put(replace(reservation, status=replace(reservation.status, node_name=node.name, current_owners=())))
    return ""


def _stand_in(hold: Pod, reservation: Reservation | None, snapshot: Snapshot) -> StandIn:
    """If the Reservation was not read, only the hold's size and tolerations are known."""
    if reservation is None:
        return StandIn(
            _sized(replace(hold, spec=replace(hold.spec, affinity=Affinity())), share(hold), snapshot), Assuming()
        )
    stand_in = stand_in_for(Ledger.of(reservation, snapshot), snapshot)
    return StandIn(_sized(stand_in.pod, reservation.room, snapshot), stand_in.assuming)


def _sized(pod: Pod, room: Room, snapshot: Snapshot) -> Pod:
    needs = replacement_of(pod)
    return Pod(needs.metadata, resized(needs.spec, room - claimed_by([needs], snapshot)))
