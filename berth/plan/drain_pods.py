"""What a drain does with each pod and each hold on a node."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from functools import cached_property

from msgspec import Struct, structs

from berth.api import keys
from berth.api.config import PROTECTION_NAMES, Protections
from berth.api.core import CORDON, Node
from berth.api.drain import PlannedMove
from berth.api.job import AUTO, EVICT_DIRECTLY
from berth.api.meta import object_key
from berth.api.move_policy import WAIVER, MovePolicy
from berth.api.pod import Pod
from berth.api.selectors import LabelSelector, NodeSelector, intersect, untolerated
from berth.model.snapshot import Snapshot
from berth.move.verdict.destination import Search
from berth.move.verdict.eligibility import no_handover, tied_to_its_node
from berth.move.verdict.judge import judge_eviction
from berth.move.verdict.policies import asks_its_application
from berth.move.verdict.request import MoveRequest
from berth.move.verdict.returning import why_it_cannot_return
from berth.plan.drain_holds import is_seeking, keeps_reserved_room, name_of_reservation
from berth.plan.together import keeping_together
from berth.reserve.standin import gets_no_gate
from berth.workloads.kinds import behavior_of, belongs_to_its_node, is_daemon_or_mirror, must_finish, runs_to_completion
from berth.workloads.pods import profile_of, workload_of
from berth.workloads.protections import importance, local_data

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
    uncordoned: tuple[str, ...] = ()
    """The nodes, of any drain, whose cordon is deferred."""
    stay_cordoned: frozenset[str] = frozenset()
    """The nodes that nobody will uncordon after their maintenance, so that no pod can return there."""
    last_resort: frozenset[str] = frozenset()
    """The nodes that a rolling drain has yet to empty."""
    group: str = ""
    """Names the moves that `parallel` counts together."""
    planned: tuple[PlannedMove, ...] = ()
    only_planned: bool = False
    ignore_move_policies: bool = False

    @cached_property
    def plan(self) -> dict[str, PlannedMove]:
        """By the pod's key."""
        return {object_key(move.namespace, move.pod): move for move in self.planned}

    def without(self, nodes: Collection[str]) -> "DrainOptions":
        """As if no drain had these nodes."""
        closed, uncordoned = (tuple(n for n in each if n not in nodes) for each in (self.closed, self.uncordoned))
        return replace(self, closed=closed, uncordoned=uncordoned, last_resort=self.last_resort.difference(nodes))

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


class Turn(IntEnum):
    """A pod goes only once those of the earlier turns have left its node."""

    FIRST = auto()
    RETURNING = auto()
    """It is down until the node is handed back, which may be never if another pod stays."""
    LAST = auto()
    """It belongs to the node, and the other pods may need it until they have stopped."""


class Item(Struct, frozen=True):
    pod: Pod
    treatment: Treatment
    why: str = ""
    request: MoveRequest | None = None
    ungated: bool = False
    turn: Turn = Turn.FIRST
    leader: Pod | None = None
    """The pod that it keeps together with, and whose job starts its own."""
    before_cordon: bool = False
    """Whether the node may be cordoned only once this pod has room."""
    policies: Sequence[MovePolicy] = ()
    """Its MovePolicies, unless the drain ignores them."""

    @property
    def agrees_first(self) -> bool:
        """Whether its application must agree before any pod that returns is evicted, or that would be down in vain."""
        return self.turn is Turn.RETURNING and self.pod.active and asks_its_application(self.pod, self.policies)

    @property
    def unheld(self) -> bool:
        """Whether the pod will have a replacement for which no room can be held."""
        return bool(self.request and self.why) and self.pod.active and self.pod.controller is not None


def items_on(node: str, snapshot: Snapshot, options: DrainOptions, config: Protections) -> list[Item]:
    return items_of(filter(options.selects, snapshot.all_pods_on(node)), snapshot, options, config)


def items_of(pods: Iterable[Pod], snapshot: Snapshot, options: DrainOptions, config: Protections) -> list[Item]:
    """For pods of one node, among which are all that they keep together with."""
    items = {pod.uid: _item(pod, snapshot, options, config) for pod in sorted(pods, key=lambda pod: pod.key)}
    leaving = (item for item in items.values() if item.treatment in (Treatment.MOVE, Treatment.AWAIT))
    replaced = [item.pod for item in leaving if item.turn is Turn.FIRST and _is_replaced(item.pod, snapshot)]
    for members in keeping_together(replaced, snapshot):
        together = _as_one([items[pod.uid] for pod in members], snapshot, options)
        items |= {item.pod.uid: item for item in _minding_the_cordon(together, snapshot, options)}
    return [
        structs.replace(item, policies=policies) if (policies := _policies_of(item.pod, snapshot, options)) else item
        for item in items.values()
    ]


def _policies_of(pod: Pod, snapshot: Snapshot, options: DrainOptions) -> list[MovePolicy]:
    return [] if options.ignore_move_policies else snapshot.move_policies_of(pod)


def _is_replaced(pod: Pod, snapshot: Snapshot) -> bool:
    return not pod.finished and behavior_of(pod.controller).replaces_elsewhere and not must_finish(pod, snapshot)


def _as_one(items: list[Item], snapshot: Snapshot, options: DrainOptions) -> list[Item]:
    """For pods that keep together, or for one that is alone."""
    comes_back = options.rolls and items[0].pod.node not in options.stay_cordoned
    if comes_back and (why := _why_they_return(items, snapshot, options)):
        return [_returning(item, why, options) for item in items]
    if len(items) == 1 or options.planned or options.mode == EVICT_DIRECTLY or any(item.unheld for item in items):
        return items
    pods = [item.pod for item in items]

    def with_the_others(item: Item) -> Item:
        others = tuple(pod.reference for pod in pods if pod is not item.pod)
        request = item.request and replace(item.request, moves_with=others)
        return structs.replace(item, request=request, leader=None if item.pod is pods[0] else pods[0])

    return list(map(with_the_others, items))


def _why_they_return(items: list[Item], snapshot: Snapshot, options: DrainOptions) -> str:
    first, pods = items[0].pod, [item.pod for item in items]
    if job := snapshot.open_job_for(first):
        return job.annotations.get(keys.DRAIN_NOTE, "it returns") if job.returns else ""
    neighbours = snapshot.pods_on(first.node) if first.spec.volumes else ()
    leaving = {pod.uid for pod in (*pods, *(each for each in neighbours if _left_to_finish(each, snapshot, options)))}
    ties = (tied_to_its_node(pod, snapshot, False, leaving) for pod in pods)
    if why := next(filter(None, ties), ""):
        return f"it returns to its node: {why}"
    # A pod that could not be evicted to wait for its node does better with a hold, for which an autoscaler adds one.
    covered = snapshot.budgets_of(first) and not judge_eviction(first, snapshot)
    several = behavior_of(workload := workload_of(first, snapshot)).replicas(workload, snapshot) > 1
    if not (options.force or options.mode == EVICT_DIRECTLY or several or covered):
        return ""
    search = Search(first, snapshot, MoveRequest(moves_with=tuple(pod.reference for pod in pods[1:])))
    closed = {*options.nodes, *options.closed}
    if search.allows_any(node for node in snapshot.nodes if node.name not in closed):
        return ""
    return "" if why_it_cannot_return(first, snapshot) else "it returns to its node: its rules allow no other"


def _returning(item: Item, why: str, options: DrainOptions) -> Item:
    if item.request is None:
        return structs.replace(item, turn=Turn.RETURNING)
    checked = options.mode != EVICT_DIRECTLY
    request = _request(item.pod, EVICT_DIRECTLY, options, item.ungated)
    request = replace(request, returns=True, checks_replacement=checked, no_gap=checked and not options.force)
    return structs.replace(item, why=why, request=request, turn=Turn.RETURNING)


def _minding_the_cordon(items: list[Item], snapshot: Snapshot, options: DrainOptions) -> list[Item]:
    """The job that comes first gets room for all that move with it, so only that one waits for the cordon."""
    if not any(needs_room_before_the_cordon(item.pod, snapshot, options) for item in items):
        return items
    return [item if item.leader else structs.replace(item, before_cordon=True) for item in items]


def needs_room_before_the_cordon(pod: Pod, snapshot: Snapshot, options: DrainOptions) -> bool:
    open_ = pod.node in options.uncordoned or not (snapshot.nodes.get(pod.node) or Node()).spec.unschedulable
    minded = options.mode != EVICT_DIRECTLY or bool(_policies_of(pod, snapshot, options))
    return open_ and pod.active and minded and profile_of(pod, snapshot).acts_on_cordon


def gets_room_first(item: Item, options: DrainOptions) -> bool:
    """For a pod without a job: whether a rolling drain holds its room before it cordons the node."""
    held = item.request is not None and item.request.mode != EVICT_DIRECTLY and item.pod.active
    return held and options.rolls and item.pod.node in options.uncordoned


def to_be_replaced(nodes: Iterable[str], snapshot: Snapshot, options: DrainOptions) -> list[Pod]:
    """The pods that need a preview."""
    pods = (pod for node in nodes for pod in snapshot.pods_on(node) if options.mode != EVICT_DIRECTLY)
    return list(filter(options.selects, pods))


def _item(pod: Pod, snapshot: Snapshot, options: DrainOptions, config: Protections) -> Item:
    if keys.MIRROR in pod.annotations:
        return Item(pod, Treatment.IGNORE, "a static pod")
    if pod.labels.get(keys.DRAIN_BEHAVIOUR) == "skip":
        return Item(pod, Treatment.IGNORE, f"it is labelled {keys.DRAIN_BEHAVIOUR}=skip")
    if is_daemon_or_mirror(pod) and not pod.finished:
        if options.ignore_daemonsets:
            return Item(pod, Treatment.IGNORE, "a DaemonSet's pod")
        return Item(pod, Treatment.REFUSE, "it belongs to a DaemonSet; use --ignore-daemonsets")
    if pod.hold_role:
        return _hold(pod, snapshot, options)
    turn = Turn.LAST if not pod.finished and belongs_to_its_node(pod, snapshot) else Turn.FIRST
    if snapshot.open_job_for(pod):
        return Item(pod, Treatment.MOVE, turn=turn)
    if pod.terminating:
        return Item(pod, Treatment.AWAIT, "it was already terminating", turn=turn)
    if why := "" if turn is Turn.LAST else _left_to_finish(pod, snapshot, options):
        return Item(pod, Treatment.LET_FINISH, why)
    if objections := _needs_consent(pod, options, config):
        return Item(pod, Treatment.REFUSE, "; ".join(objections))
    return _to_be_moved(pod, turn, snapshot, options)


def _to_be_moved(pod: Pod, turn: Turn, snapshot: Snapshot, options: DrainOptions) -> Item:
    ungated = bool(gets_no_gate(pod.namespace, snapshot))
    if turn is Turn.LAST:
        why = f"it belongs to its node (profile {profile_of(pod, snapshot).name})"
    elif options.force and pod.active and must_finish(pod, snapshot):
        why = f"it runs to completion (profile {profile_of(pod, snapshot).name}), and --force was given"
    else:
        why = "" if options.mode == EVICT_DIRECTLY else no_handover(pod, snapshot)
    request = _request(pod, EVICT_DIRECTLY if why else options.mode, options, ungated)
    if turn is Turn.LAST:
        request = replace(request, checks_replacement=False)
    return Item(pod, Treatment.MOVE, why, request, ungated, turn)


def may_give_up(hold: Pod, snapshot: Snapshot, options: DrainOptions) -> bool:
    """Whether the hold may go if no other node has room. A spare Reservation returns after a rolling drain."""
    reservation = snapshot.reservation_by_uid(hold.holds_for)
    return options.force or (options.rolls and reservation is not None and bool(reservation.headroom))


def _hold(pod: Pod, snapshot: Snapshot, options: DrainOptions) -> Item:
    why, dispensable = (
        f"the placeholder pod of Reservation {name_of_reservation(pod)}",
        may_give_up(pod, snapshot, options),
    )
    stays = is_seeking(pod, snapshot) if dispensable else keeps_reserved_room(pod, snapshot)
    if dispensable and keeps_reserved_room(pod, snapshot):
        why += ", given up if no other node has the room"
    return Item(pod, Treatment.RELOCATE if stays else Treatment.RELEASE, why)


def preferring(node: str, item: Item, options: DrainOptions) -> MoveRequest:
    """The item's request, with a preferred node. One that had a job when it was looked at gets the drain's mode."""
    if item.request and not options.planned:
        return replace(item.request, preferred_node=node)
    return _request(item.pod, options.mode, options, item.ungated, node)


def in_queue_order(items: list[Item]) -> list[Item]:
    return sorted(items, key=lambda item: importance(item.pod))


def _left_to_finish(pod: Pod, snapshot: Snapshot, options: DrainOptions) -> str:
    if pod.finished:
        return ""
    if pod.labels.get(keys.DRAIN_BEHAVIOUR) == "wait-completed":
        return f"it is left to finish, being labelled {keys.DRAIN_BEHAVIOUR}=wait-completed"
    if options.only_planned and pod.key not in options.plan:
        return "it came to the node after the moves were planned"
    finishes = options.lets_jobs_finish and runs_to_completion(pod, snapshot)
    return "it is left to finish, within waitForJobs" if finishes else ""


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
    avoided = (*options.nodes, *options.closed) if passes_cordons else options.uncordoned
    elsewhere = NodeSelector.named("NotIn", *avoided) if avoided and mode != EVICT_DIRECTLY else None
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
        for_auto=options.mode == AUTO != mode,
        waived=(*(PROTECTION_NAMES if pod.finished else _AS_KUBECTL), *[WAIVER] * options.ignore_move_policies),
        no_gap=bool(planned and planned.no_gap),
        checks_replacement=falls_back and not options.force,
        ttl=options.ttl,
        grace_seconds=options.grace_period if options.grace_period >= 0 else None,
        annotations=annotations,
    )
