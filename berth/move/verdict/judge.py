"""The one answer to "what happens if this pod is asked to move?"."""

from collections.abc import Iterable, Sequence, Set
from datetime import datetime
from itertools import tee

from msgspec import Struct
from msgspec.structs import replace

from berth.api.config import Config
from berth.api.core import CORDON, Node
from berth.api.eviction import EvictionPolicy
from berth.api.job import A_RESTART, AUTO, EVICT_DIRECTLY, RESERVATION_FIRST, SURGE
from berth.api.move_policy import MovePolicy
from berth.api.pod import Pod
from berth.api.profiles import MOVES_ITSELF
from berth.api.reservation import Reservation
from berth.api.selectors import untolerated
from berth.fit.assumptions import Assuming
from berth.model import wakeups
from berth.model.snapshot import Snapshot
from berth.move.verdict.budgets import budget_obstacle, left_to_its_operator
from berth.move.verdict.callers import is_being_emptied
from berth.move.verdict.destination import Search, fit_error_in, kubelet_obstacle, spare_for
from berth.move.verdict.eligibility import (
    admission_obstacle,
    mode_for,
    policy_for,
    refusal_to_move,
    unchecked,
    write_obstacle,
)
from berth.move.verdict.flights import MoveInFlight
from berth.move.verdict.limits import over_a_limit
from berth.move.verdict.obstacle import HOLD_UNFIT, NO_REPLACEMENT, WOULD_RETURN, Obstacle, most_lasting
from berth.move.verdict.policies import (
    binding_policies,
    left_to_the_application,
    policy_obstacle,
    prepares_to_leave_its_budget,
)
from berth.move.verdict.quota import hold_over_quota, quota_locks, quota_obstacle
from berth.move.verdict.request import MoveRequest, makes_its_own_reservation
from berth.move.verdict.returning import obstacle_while_it_is_away
from berth.move.verdict.unavailability import unavailability
from berth.reserve.standin import gets_no_gate
from berth.workloads.behavior import Removal
from berth.workloads.deregistration import deregistration_of, out_of_service
from berth.workloads.kinds import behavior_of, belongs_to_its_node, lack_of_successor, named_node
from berth.workloads.pods import services_of, workload_of
from berth.workloads.replacement import as_recreated

_UNSTEERED = MoveRequest(may_return=True)


class Verdict(Struct, frozen=True):
    mode: str
    refusal: Obstacle | None = None
    """The pod must not be moved in this way. If set, nothing else was checked."""
    limit: Obstacle | None = None
    """It is not the pod's turn. If set, none of the fields below was checked."""
    successor: Obstacle | None = None
    """The pod's controller would not replace it, or the replacement would be refused or return to the same node."""
    budget: Obstacle | None = None
    quota: Obstacle | None = None
    room: Obstacle | None = None
    fitting: Sequence[str] = ()
    """Some of the nodes that have room, the likeliest first."""
    gap: bool = False
    """Whether its workload, or a Service that selects it, would be without a Ready pod for a time."""
    locks: Sequence[str] = ()
    """Lock keys for acting on it, so that two moves do not count on the same quota, or on a Job's last retry."""
    unchecked: Sequence[str] = ()
    """What Berth could not check."""
    spare: str = ""
    """The spare Reservation of a Headroom that the move would borrow, if there is no other room."""

    @property
    def obstacles(self) -> list[Obstacle]:
        return [each for each in (self.refusal, self.limit, self.successor, self.budget, self.quota, self.room) if each]

    @property
    def obstacle(self) -> Obstacle | None:
        """The obstacle to report."""
        return most_lasting(*self.obstacles)

    @property
    def lasting(self) -> Obstacle | None:
        return next((obstacle for obstacle in self.obstacles if not obstacle.passes), None)

    @property
    def no_room(self) -> bool:
        """Whether all that is lacking is room, on the nodes or in a quota."""
        return bool(self.quota or self.room) and not (self.successor or self.budget)

    @property
    def destination(self) -> str:
        """An estimate: the scheduler has the last word."""
        return self.fitting[0] if self.fitting and self.mode != EVICT_DIRECTLY else ""


def judge(
    request: MoveRequest,
    pod: Pod,
    snapshot: Snapshot,
    now: datetime,
    config: Config,
    *,
    beside: Sequence[MoveInFlight] = (),
    among: Iterable[Node] | Reservation | None = None,
    most: int = 1,
    or_spare: bool = False,
) -> Verdict:
    """`beside` are the other moves that come before it.

    `among` is the nodes to search until `most` of them fit, or the Reservation to check, or None to ignore room.
    `or_spare` falls back on a spare Reservation, and is for callers that offer all the nodes.
    """
    job, pod = request.job, pod.with_withheld_labels()
    move = MoveInFlight.of(job) if job.under_way else asked_by(request, pod, snapshot)
    if refusal := refusal_to_move(request, pod, snapshot, now, config.protections):
        return Verdict(move.mode, refusal)
    if over := policy_obstacle(move, pod, snapshot, now, config) or hold_over_quota(job, pod, beside, snapshot):
        return Verdict(move.mode, limit=over) if over.passes else Verdict(move.mode, over)
    # A running job has its slot, so only a sibling that has become unavailable can make it wait.
    if limit := (unavailability if job.under_way else over_a_limit)(move, beside, snapshot, config.limits, now):
        return Verdict(move.mode, limit=limit)

    replaced = not request.evicts_unchecked and bool(pod.node) and not (job.move.release_time and pod.release)
    second_copy = replaced and move.mode == SURGE
    heeds_budgets = policy_for(request, pod, config.migration) is EvictionPolicy.EVICTION
    fitting, no_room = _room(move, pod, snapshot, None if request.returns else among, most)
    if spare := spare_for(request, pod, move.mode, snapshot) if no_room and or_spare else None:
        fitting, no_room = [spare.node], None
    if isinstance(among, Reservation):
        no_room = no_room or kubelet_obstacle(among, snapshot, now)
    policies = [] if job.under_way else binding_policies(request, pod, snapshot, now, config)
    budget, on_trust = _budget(move, pod, policies, snapshot, second_copy=second_copy) if heeds_budgets else (None, [])
    successor = _successor(move, pod, snapshot, Removal(now, heeds_budgets)) if replaced else None
    if replaced and not successor:
        away = (
            obstacle_while_it_is_away(move, pod, beside, snapshot, heeds_budgets=heeds_budgets)
            if request.returns
            else None
        )
        successor = away or _of_its_group(request, pod, snapshot, now, config)
    notes = unchecked(pod, snapshot, second_copy=second_copy) if replaced else _return_warning(request, pod, snapshot)
    if second_copy and config.migration.deregistration_delay and (why := deregistration_of(pod, snapshot).why_not):
        notes.append(f"whether requests fail as it stops, since {why}")
    quotas = quota_locks(pod, snapshot, second_copy=second_copy) if replaced else []
    retries = [move.workload.uid] if behavior_of(move.workload).runs_to_completion else []
    return Verdict(
        move.mode,
        successor=successor,
        budget=budget,
        quota=quota_obstacle(pod, snapshot, second_copy=second_copy) if replaced else None,
        room=None if request.evicts_unchecked else no_room,
        fitting=fitting,
        gap=request.left_without_a_pod(pod, move.mode, snapshot) is not None,
        locks=[*quotas, *retries, *_gap_locks(move, pod, snapshot)],
        unchecked=[*left_to_the_application(pod, policies), *on_trust, *notes],
        spare=spare.name if spare else "",
    )


def judge_after_other_moves(
    earlier: Verdict,
    request: MoveRequest,
    pod: Pod,
    snapshot: Snapshot,
    now: datetime,
    config: Config,
    among: Iterable[Node],
    most: int,
) -> Verdict:
    """`judge`, if only other pods' moves have come since the `earlier` verdict. They leave most surges as they were."""
    is_clear = earlier.mode == SURGE and not (earlier.obstacle or earlier.locks or request.job.uid or request.no_gap)
    if is_clear and not (pod.release or pod.may_get_devices or gets_no_gate(pod.namespace, snapshot)):
        among, tried = tee(among)
        fitting, no_room = Search(pod, snapshot, request, surge=True).first_among(tried, most)
        if fitting or mode_for(request, pod, snapshot) == SURGE:
            gap = request.left_without_a_pod(pod, SURGE, snapshot) is not None
            return replace(earlier, fitting=fitting, room=no_room, gap=gap)
    return judge(request, pod, snapshot, now, config, among=among, most=most)


def judge_eviction(pod: Pod, snapshot: Snapshot, *, as_it_is: bool = False) -> Obstacle | None:
    """What the API server would say to an eviction: as it is, or once the pod's operator has done its part."""
    expected = not as_it_is and left_to_its_operator(pod, snapshot)
    return None if expected else budget_obstacle(pod, snapshot, second_copy=False)


def _budget(
    move: MoveInFlight, pod: Pod, policies: Sequence[MovePolicy], snapshot: Snapshot, *, second_copy: bool
) -> tuple[Obstacle | None, list[str]]:
    """Also what is taken on trust. A forecast expects what the pod's operator will do, where a job waits for it."""
    request = move.request
    if request.awaits == A_RESTART:
        return None, []
    # A surge does not wait for the replacement of an unready pod, so that one cannot be counted for the budget.
    frees_budget = second_copy and (pod.ready or request.mode == SURGE)
    along = [] if move.mode == SURGE else list(filter(None, map(snapshot.pod, request.moves_with)))
    # A budget cannot guard a pod whose labels are withheld, and its status may or may not count it still.
    uncounted = bool(pod.withheld) and not snapshot.budgets_of(snapshot.pod(pod.reference) or pod)
    if pod.released and not pod.withheld:
        along = [other.with_withheld_labels() for other in out_of_service(pod.namespace, snapshot)]
    obstacle = budget_obstacle(pod, snapshot, second_copy=frees_budget or uncounted, along=along)
    if move.job.under_way:
        return None if move.job.move.behavior == MOVES_ITSELF else obstacle, []
    if obstacle and obstacle.passes and prepares_to_leave_its_budget(pod, policies, snapshot):
        return None, ["whether its disruption budget then lets it go"]
    expected = left_to_its_operator(pod, snapshot)
    return (None, [expected]) if expected else (obstacle, [])


def _of_its_group(request: MoveRequest, pod: Pod, snapshot: Snapshot, now: datetime, config: Config) -> Obstacle | None:
    """Why another member could not be restarted, room aside. Once the job runs, each member's own job says that."""
    if request.job.under_way or request.awaits == A_RESTART:
        return None
    for other in (other for other in request.companions_of(pod, snapshot) if not snapshot.open_job_for(other)):
        if obstacle := judge(for_a_member(request, other, snapshot), other, snapshot, now, config).obstacle:
            return obstacle.to_a_companion(other.key)
    return None


def for_a_member(request: MoveRequest, member: Pod, snapshot: Snapshot) -> MoveRequest:
    """The request for another member of the group of the pod that is asked to move. It stays on its node if it can."""
    stays = not is_being_emptied(member, snapshot) and not snapshot.drains_cordoning(member.node)
    return MoveRequest(request.origin, RESERVATION_FIRST, waived=request.waived, may_return=stays, awaits=A_RESTART)


def judge_plain_removal(
    pod: Pod, snapshot: Snapshot, removal: Removal, among: Iterable[Node], most: int, gone: Set[str]
) -> Verdict:
    """The verdict if another tool removes the pod and the pods that are `gone`, and nothing steers the replacement."""
    fitting, no_room = Search(pod, snapshot, _UNSTEERED, assuming=Assuming(gone)).first_among(among, most)
    return Verdict(
        EVICT_DIRECTLY,
        successor=most_lasting(_no_replacement(pod, snapshot, removal), admission_obstacle(pod, snapshot, removal.now)),
        quota=quota_obstacle(pod, snapshot, second_copy=False),
        room=no_room,
        fitting=fitting,
    )


def asked_by(request: MoveRequest, pod: Pod, snapshot: Snapshot) -> MoveInFlight:
    """The move as it would be if it started now."""
    move = MoveInFlight(pod.reference, pod.node, workload_of(pod, snapshot), mode_for(request, pod, snapshot), request)
    if move.mode == SURGE and request.mode == AUTO:
        quota = quota_obstacle(pod, snapshot, second_copy=True)
        if quota and not quota.passes:
            return move._replace(mode=RESERVATION_FIRST)
    return move


def _successor(move: MoveInFlight, pod: Pod, snapshot: Snapshot, removal: Removal) -> Obstacle | None:
    """These need no `waits` for the workload or its pods: a running job always watches those."""
    lack, refusal = _no_replacement(pod, snapshot, removal), admission_obstacle(pod, snapshot, removal.now)
    direct, surge = move.mode == EVICT_DIRECTLY, move.mode == SURGE
    unwritable = None if direct else write_obstacle(pod, snapshot, removal.now, second_copy=surge)
    return most_lasting(lack, refusal, _would_return(move, pod, snapshot), unwritable)


def _no_replacement(pod: Pod, snapshot: Snapshot, removal: Removal) -> Obstacle | None:
    if (lack := lack_of_successor(pod, snapshot, removal)) is None:
        return None
    return Obstacle(NO_REPLACEMENT, f"Pod {pod.key} would not be replaced: {lack.why}", lack.passes, due=lack.until)


def _would_return(move: MoveInFlight, pod: Pod, snapshot: Snapshot) -> Obstacle | None:
    """Only a gate lets Berth steer the replacement. Without one, it would take the room on the pod's own node."""
    why = "no room is held for it" if move.mode == EVICT_DIRECTLY else gets_no_gate(pod.namespace, snapshot)
    if not why or move.request.may_return or move.request.returns or (node := snapshot.nodes.get(pod.node)) is None:
        return None
    new = as_recreated(pod, snapshot)
    if untolerated(node.taints, new.spec.tolerations):
        return None
    heeds_cordons = bool(untolerated([CORDON], new.spec.tolerations))
    if move.mode == SURGE:
        # A surge can be undone, so refuse it only if the node is being emptied, and so would be the scheduler's choice.
        fits_beside = not Search(pod, snapshot, _UNSTEERED, surge=True).why_not(node)
        if not (node.spec.unschedulable and fits_beside):
            return None
    state = "is not cordoned" if heeds_cordons else "has no taint that keeps it away"
    message = f"The replacement of pod {pod.key} would return to node {node.name}, which {state}: {why}"
    return Obstacle(WOULD_RETURN, message, heeds_cordons, [wakeups.on(Node, node.name)])


def _return_warning(request: MoveRequest, pod: Pod, snapshot: Snapshot) -> list[str]:
    """For an unchecked eviction, a warning if the replacement could come back to the cordoned node."""
    node = snapshot.nodes.get(pod.node)
    if node is None or not (node.spec.unschedulable and pod.active and pod.controller):
        return []
    if request.returns or belongs_to_its_node(pod, snapshot):
        return []
    named = named_node(pod, snapshot) == node.name
    if not named and untolerated(node.taints, as_recreated(pod, snapshot).spec.tolerations):
        return []
    why = "the cordon does not keep it off, and Berth cannot"
    return [f"whether its replacement comes back to node {node.name}: {why}"]


def _gap_locks(move: MoveInFlight, pod: Pod, snapshot: Snapshot) -> list[str]:
    """Without these locks, two moves could each count on the other's pod to keep a workload or a Service up."""
    no_gap = move.request.no_gap
    if not move.job.under_way or (move.mode == SURGE and not no_gap):
        return []
    return [*([move.workload.uid] if no_gap else []), *(service.uid for service in services_of(pod, snapshot))]


def _room(
    move: MoveInFlight, pod: Pod, snapshot: Snapshot, among: Iterable[Node] | Reservation | None, most: int
) -> tuple[list[str], Obstacle | None]:
    if among is None:
        return [], None
    if not isinstance(among, Reservation) and not makes_its_own_reservation(move.job):
        among = snapshot.reservations.get(move.job.reservation_name)  # The job's creator chose its Reservation.
        if among is None or not among.node:
            return [], None
    if isinstance(among, Reservation):
        along = MoveRequest(moves_with=move.request.moves_with)
        if why := fit_error_in(among, pod, snapshot, surge=move.mode == SURGE, request=along):
            message = f"The pod stays for now: its replacement could not run on node {among.node}, as {why}"
            return [], Obstacle(HOLD_UNFIT, message)
        return [among.node], None
    return Search(pod, snapshot, move.request, surge=move.mode == SURGE).first_among(among, most)
