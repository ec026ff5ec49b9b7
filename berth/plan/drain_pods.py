"""What a drain does with each pod and each hold on a node."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import PROTECTION_NAMES, Protections
from berth.api.core import CORDON
from berth.api.drain import PlannedMove
from berth.api.job import AUTO, EVICT_DIRECTLY
from berth.api.meta import object_key
from berth.api.pod import KEEPER, Pod
from berth.api.podspec import Affinity
from berth.api.reservation import Reservation
from berth.api.resources import Room
from berth.api.selectors import LabelSelector, NodeSelector, intersect, untolerated
from berth.fit.assumptions import Assuming
from berth.model.snapshot import Snapshot
from berth.move.verdict.destination import Search
from berth.move.verdict.eligibility import no_handover
from berth.move.verdict.obstacle import RESERVED_ROOM, Obstacle
from berth.move.verdict.request import MoveRequest
from berth.plan.forecast import Forecast
from berth.reserve.ledger import Ledger, share
from berth.reserve.standin import StandIn, gets_no_gate, stand_in_for
from berth.reserve.status import TRANSIENT, unmet_condition
from berth.workloads.kinds import behavior_of, belongs_to_its_node
from berth.workloads.protections import importance, local_data
from berth.workloads.replacement import container_for, replacement_of

USE_FORCE = "; use --force"

# A drain waives what kubectl would evict, and nothing that somebody has asked to keep.
_AS_KUBECTL = ("barePods", "daemonSetPods", "localStorage", "systemCriticalPods")


@dataclass(frozen=True)
class DrainOptions:
    nodes: tuple[str, ...]
    mode: str = AUTO
    ignore_daemonsets: bool = False
    delete_emptydir_data: bool = False
    force: bool = False
    grace_period: int = -1
    pod_selector: LabelSelector | None = None
    parallel: int | None = None
    rolls: bool = False
    ttl: str = ""
    lets_jobs_finish: bool = False
    closed: tuple[str, ...] = ()
    """The nodes of other drains."""
    last_resort: frozenset[str] = frozenset()
    """The nodes that a rolling drain has yet to empty."""
    group: str = ""
    """Names the moves that `parallel` counts together."""
    planned: tuple[PlannedMove, ...] = ()
    only_planned: bool = False

    @cached_property
    def plan(self) -> dict[str, PlannedMove]:
        """By the pod's key."""
        return {object_key(move.namespace, move.pod): move for move in self.planned}

    def selects(self, pod: Pod) -> bool:
        return not self.pod_selector or self.pod_selector.matches(pod.labels)


class Treatment(Enum):
    MOVE = auto()
    """It gets a job, even if the job only evicts."""
    IGNORE = auto()
    AWAIT = auto()
    """It is terminating already."""
    RELEASE = auto()
    """A hold that is deleted last, to give its Reservation time to find another node."""
    RELOCATE = auto()
    """A hold that stays until its Reservation has room on another node."""
    REFUSE = auto()
    """As with kubectl, one such pod stops the drain before anything is touched."""
    LET_FINISH = auto()


@dataclass(frozen=True)
class Item:
    pod: Pod
    treatment: Treatment
    why: str = ""
    request: MoveRequest | None = None
    ungated: bool = False

    @property
    def unheld(self) -> bool:
        """Whether the pod will have a replacement for which no room can be held."""
        return bool(self.request and self.why) and self.pod.active and self.pod.controller is not None


def items_on(node: str, snapshot: Snapshot, options: DrainOptions, config: Protections) -> list[Item]:
    pods = filter(options.selects, snapshot.all_pods_on(node))
    return [_item(pod, snapshot, options, config) for pod in sorted(pods, key=lambda pod: pod.key)]


def to_be_replaced(nodes: Iterable[str], snapshot: Snapshot, options: DrainOptions) -> list[Pod]:
    """The pods that need a preview."""
    pods = (pod for node in nodes for pod in snapshot.pods_on(node) if options.mode != EVICT_DIRECTLY)
    return list(filter(options.selects, pods))


def _item(pod: Pod, snapshot: Snapshot, options: DrainOptions, config: Protections) -> Item:
    if keys.MIRROR in pod.annotations:
        return Item(pod, Treatment.IGNORE, "a static pod")
    if pod.labels.get(keys.DRAIN_BEHAVIOUR) == "skip":
        return Item(pod, Treatment.IGNORE, f"it is labelled {keys.DRAIN_BEHAVIOUR}=skip")
    if belongs_to_its_node(pod) and not pod.finished:
        if options.ignore_daemonsets:
            return Item(pod, Treatment.IGNORE, "a DaemonSet's pod")
        return Item(pod, Treatment.REFUSE, "it belongs to a DaemonSet; use --ignore-daemonsets")
    if pod.hold_role:
        return _hold(pod, snapshot, options)
    if snapshot.open_job_for(pod):
        return Item(pod, Treatment.MOVE)
    if pod.terminating:
        return Item(pod, Treatment.AWAIT, "it was already terminating")
    if why := _left_to_finish(pod, options):
        return Item(pod, Treatment.LET_FINISH, why)
    if objections := _needs_consent(pod, options, config):
        return Item(pod, Treatment.REFUSE, "; ".join(objections))
    ungated = bool(gets_no_gate(pod.namespace, snapshot))
    why = "" if options.mode == EVICT_DIRECTLY else no_handover(pod)
    request = _request(pod, EVICT_DIRECTLY if why else options.mode, options, ungated)
    return Item(pod, Treatment.MOVE, why, request, ungated)


def may_give_up(hold: Pod, snapshot: Snapshot, options: DrainOptions) -> bool:
    """Whether the hold may go if no other node has room. A spare Reservation returns after a rolling drain."""
    reservation = snapshot.reservation_by_uid(hold.holds_for)
    return options.force or (options.rolls and reservation is not None and bool(reservation.headroom))


def _hold(pod: Pod, snapshot: Snapshot, options: DrainOptions) -> Item:
    why, dispensable = f"a hold of Reservation {name_of_reservation(pod)}", may_give_up(pod, snapshot, options)
    stays = is_seeking(pod, snapshot) if dispensable else keeps_reserved_room(pod, snapshot)
    if dispensable and keeps_reserved_room(pod, snapshot):
        why += ", given up if no other node has the room"
    return Item(pod, Treatment.RELOCATE if stays else Treatment.RELEASE, why)


def preferring(node: str, item: Item, options: DrainOptions) -> MoveRequest:
    """The item's request in the drain's own mode, with a preferred node."""
    return _request(item.pod, options.mode, options, item.ungated, node)


def in_queue_order(items: list[Item]) -> list[Item]:
    return sorted(items, key=lambda item: importance(item.pod))


def _left_to_finish(pod: Pod, options: DrainOptions) -> str:
    if pod.finished:
        return ""
    if pod.labels.get(keys.DRAIN_BEHAVIOUR) == "wait-completed":
        return f"it is left to finish, being labelled {keys.DRAIN_BEHAVIOUR}=wait-completed"
    if options.only_planned and pod.key not in options.plan:
        return "it has come since the moves were planned"
    of_a_job = behavior_of(pod.controller).runs_to_completion
    return "it is left to finish, within waitForJobs" if of_a_job and options.lets_jobs_finish else ""


def _needs_consent(pod: Pod, options: DrainOptions, config: Protections) -> list[str]:
    data = local_data(pod, config)
    scratch = [volume.name for volume in pod.spec.volumes if volume.empty_dir and volume.name in data]
    objections = []
    if pod.controller is None and not pod.finished and not pod.release and not options.force:
        objections.append(f"it has no controller{USE_FORCE}")
    if scratch and not options.delete_emptydir_data:
        objections.append(f"it would lose the data in emptyDir {', '.join(scratch)}; use --delete-emptydir-data")
    return objections


def _request(pod: Pod, mode: str, options: DrainOptions, ungated: bool, preferred: str = "") -> MoveRequest:
    passes_cordons = mode != EVICT_DIRECTLY and not untolerated([CORDON], pod.spec.tolerations)
    elsewhere = NodeSelector.named("NotIn", *options.nodes, *options.closed) if passes_cordons else None
    falls_back = mode == EVICT_DIRECTLY != options.mode and pod.controller is not None and not pod.finished
    group = {keys.GROUP: options.group or f"drain of {options.nodes[0]}"} if options.parallel else {}
    annotations = group | {keys.PARALLEL: str(options.parallel or "")}
    if planned := options.plan.get(pod.key) if mode != EVICT_DIRECTLY else None:
        # The scheduler places a replacement without a gate, perhaps on the node that was planned for the next one.
        mode, preferred = planned.mode or mode, planned.destination if ungated else ""
        elsewhere = intersect((elsewhere, None if ungated else NodeSelector.named("In", planned.destination)))
        annotations[keys.PLANNED_NODE] = planned.destination
    return MoveRequest(
        keys.FROM_DRAIN,
        mode,
        elsewhere,
        preferred,
        PROTECTION_NAMES if pod.finished else _AS_KUBECTL,
        no_gap=bool(planned and planned.no_gap),
        checks_replacement=falls_back and not options.force,
        ttl=options.ttl,
        grace_seconds=options.grace_period if options.grace_period >= 0 else None,
        annotations=annotations,
    )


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
        return f"stays with its owner {owners[0].key}"
    stand_in = _stand_in(hold, reservation, world)
    search = Search(stand_in.pod, world, assuming=stand_in.assuming)
    open_nodes = (node for node in forecast.emptiest_first.for_pod(stand_in.pod) if node.name not in closed)
    if (node := next(search.among(open_nodes), None)) is None:
        return f"can be held on no other node. {search.no_room().message}"
    spec = replace(hold.spec, node_name=node.name, containers=stand_in.pod.spec.containers, affinity=Affinity())
    moved = Pod(hold.metadata, spec, replace(hold.status, container_statuses=()))
    forecast.exchange(world.holds(hold.holds_for), moved)
    if reservation:
        world.put(replace(reservation, status=replace(reservation.status, node_name=node.name, current_owners=())))
    return ""


def _stand_in(hold: Pod, reservation: Reservation | None, snapshot: Snapshot) -> StandIn:
    """If the Reservation was not read, only the hold's size and tolerations are known."""
    if reservation is None:
        return StandIn(_sized(replace(hold, spec=replace(hold.spec, affinity=Affinity())), share(hold)), Assuming())
    stand_in = stand_in_for(Ledger.of(reservation, snapshot), snapshot)
    return StandIn(_sized(stand_in.pod, reservation.room), stand_in.assuming)


def _sized(pod: Pod, room: Room) -> Pod:
    needs = replacement_of(pod)
    return Pod(needs.metadata, replace(needs.spec, containers=(container_for(room, "room"),)))
