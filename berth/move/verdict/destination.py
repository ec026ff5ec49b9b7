"""The search for a node on which a pod's replacement could run, and whether that node is alive."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import islice

from msgspec.structs import replace

from berth.api import keys
from berth.api.core import Node
from berth.api.job import EVICT_DIRECTLY, SURGE
from berth.api.keys import NOT_READY_TAINTS
from berth.api.meta import oldest_first
from berth.api.pod import Pod
from berth.api.reservation import AVAILABLE, Reservation
from berth.api.selectors import untolerated
from berth.fit.assumptions import Assuming
from berth.fit.checks import AS_IT_IS, FitChecker, claims_not_ready, needed_by
from berth.fit.devices.claims import room_of
from berth.fit.ranking import Lineup
from berth.fit.volumes import inline_disks
from berth.model import wakeups
from berth.model.lookups import StaleLease
from berth.model.snapshot import Snapshot
from berth.move.verdict.obstacle import DESTINATION_LATE, NO_ROOM, Obstacle
from berth.move.verdict.request import MoveRequest, makes_its_own_reservation, reservation_of, template_for
from berth.reserve.holds import why_not_running
from berth.reserve.ledger import Ledger, beside_neighbours, ledgers_on
from berth.reserve.owners import may_use
from berth.reserve.standin import future_owner, still_stopping
from berth.reserve.status import HOLD_NOT_RUNNING
from berth.workloads.overlap import as_released
from berth.workloads.replacement import as_recreated, replacement_of

_ANYWHERE = MoveRequest()
_USUAL_START = timedelta(seconds=5)


class Search:
    def __init__(
        self,
        pod: Pod,
        snapshot: Snapshot,
        request: MoveRequest = _ANYWHERE,
        *,
        surge: bool = False,
        assuming: Assuming = AS_IT_IS,
    ) -> None:
        """The request may limit the nodes. In a surge, the pod is still there when its replacement arrives."""
        new = as_recreated(pod, snapshot)
        template = template_for(new, request.template, request.may_return) if request.template else None
        self.replacement = Pod(template.metadata, template.spec) if template else replacement_of(new)
        if disks := inline_disks(new):  # A Reservation's template cannot have inline disks.
            spec = replace(self.replacement.spec, volumes=self.replacement.spec.volumes + disks)
            self.replacement = Pod(self.replacement.metadata, spec)
        self._leaving = "" if request.may_return else pod.node
        self._future_pods = assuming.future_pods
        self._unready = claims_not_ready(self.replacement, snapshot)
        if surge:
            assuming = replace(assuming, overlapping=as_released(pod, snapshot))
        else:
            future_pods = (*assuming.future_pods, *still_stopping(pod, snapshot))
            along = (other.uid for other in map(snapshot.pod, request.moves_with) if other and other.node == pod.node)
            assuming = replace(assuming, gone=assuming.gone | {pod.uid, *along}, future_pods=future_pods)
        self._checker = FitChecker(self.replacement, snapshot, replace(assuming, spread_like=new))
        self._reasons: Counter[str] = Counter()

    def why_not(self, node: Node) -> str:
        planned = self._future_pods and [other for other in self._future_pods if other.node == node.name]
        return self._unready or (
            self._checker(node, needed_by(planned, self._checker.snapshot)) if planned else self._checker(node)
        )

    def among(self, nodes: Iterable[Node]) -> Iterator[Node]:
        """The nodes that fit the replacement, checked lazily."""
        if isinstance(nodes, Lineup) and not self._future_pods:
            nodes = nodes.without_known_failures(self._checker, self._reasons)
        for node in () if self._unready else nodes:
            if node.name != self._leaving:
                if reason := self.why_not(node):
                    self._reasons[reason] += 1
                else:
                    yield node

    def first_among(self, nodes: Iterable[Node], most: int) -> tuple[list[str], Obstacle | None]:
        """The names of the first nodes that fit, or why none does."""
        fitting = [node.name for node in islice(self.among(nodes), most)]
        return fitting, None if fitting else self.no_room()

    def allows_any(self, nodes: Iterable[Node]) -> bool:
        """Whether the replacement could run on one of the nodes, if it had room."""
        return any(node.name != self._leaving and not self._checker.barred_from(node) for node in nodes)

    def no_room(self) -> Obstacle:
        """After `among` has found nothing."""
        why = self._checker.summary_of(self._reasons) or "there is no other node"
        return Obstacle(NO_ROOM, self._unready or f"No room: {why}")


def fit_error_in(
    reservation: Reservation, pod: Pod, snapshot: Snapshot, *, surge: bool, request: MoveRequest = _ANYWHERE
) -> str:
    """Why the replacement could not run in the held room. Holds lack its labels and volumes, so this is not implied."""
    joining = reservation, replacement_of(as_recreated(pod, snapshot))
    assuming = beside_neighbours(ledgers_on(reservation.node, snapshot), snapshot, joining)
    if request.moves_with:
        assuming = replace(assuming, future_pods=list(_companions_to_come(request, snapshot)))
    node = snapshot.nodes.get(reservation.node)
    return Search(pod, snapshot, request, surge=surge, assuming=assuming).why_not(node) if node else "that node is gone"


def _companions_to_come(request: MoveRequest, snapshot: Snapshot) -> Iterator[Pod]:
    """They count for affinity. Their room is counted with their Reservations, so here they have no size."""
    jobs = (job for each in request.moves_with for job in snapshot.jobs_naming(each.key) if job.under_way)
    for reservation in filter(None, (reservation_of(job, snapshot) for job in jobs)):
        if owner := future_owner(reservation):
            yield replace(owner, spec=replace(owner.spec, containers=(), resource_claims=()))


def crowds_itself_out(pod: Pod, snapshot: Snapshot, request: MoveRequest) -> bool:
    """Whether the pod's affinity or spread lets its replacement be scheduled only once the pod itself is gone."""

    def has_a_node(*, surge: bool) -> bool:
        return Search(pod, snapshot, request, surge=surge).allows_any(snapshot.nodes)

    depends_on_pods = as_recreated(pod, snapshot).spec.depends_on_other_pods
    return depends_on_pods and not has_a_node(surge=True) and has_a_node(surge=False)


def spare_for(request: MoveRequest, pod: Pod, mode: str, snapshot: Snapshot) -> Reservation | None:
    """A spare Reservation that the move may borrow. Rebalancing gets none: the workload's next replica matters more."""
    job, optional = request.job, request.origin == keys.FROM_REBALANCE
    if (
        optional
        or mode == EVICT_DIRECTLY
        or request.moves_with
        or job.move.in_place
        or not makes_its_own_reservation(job)
    ):
        return None
    free = (spare for spare in spares_for(pod, snapshot) if not snapshot.job_using(spare))
    return next((spare for spare in free if spare_fits(spare, request, pod, mode, snapshot)), None)


def spares_for(pod: Pod, snapshot: Snapshot) -> list[Reservation]:
    nearby = snapshot.spares_in(pod.namespace) if pod.node else ()
    return sorted((spare for spare in nearby if may_use(pod, spare, snapshot)), key=oldest_first)


def spare_fits(spare: Reservation, request: MoveRequest, pod: Pod, mode: str, snapshot: Snapshot) -> bool:
    held = spare.node and spare.status.phase == AVAILABLE and not snapshot.allocated_pods(spare.uid)
    if not held or (spare.node == pod.node and not request.may_return):
        return False
    large_enough = room_of(as_recreated(pod, snapshot), snapshot) <= spare.room
    return large_enough and not fit_error_in(spare, pod, snapshot, surge=mode == SURGE, request=request)


def kubelet_obstacle(reservation: Reservation, snapshot: Snapshot, now: datetime) -> Obstacle | None:
    """Waits for the keeper to run, which proves that the kubelet starts pods. In mid-pull it could not even be stopped.

    The obstacle has a `due` only while the wait is still normal, and need not be reported.
    """
    if late := stale_lease_of(reservation.node, snapshot):
        return late
    for keeper in Ledger.of(reservation, snapshot).keepers:
        if keeper.not_running:
            due = keeper.created + _USUAL_START
            message, waits = f"The pod stays for now: {why_not_running(keeper)}", [wakeups.on_members(reservation.uid)]
            return Obstacle(HOLD_NOT_RUNNING, message, waits=waits, due=None if keeper.trouble or now >= due else due)
    return None


def stale_lease_of(node: str, snapshot: Snapshot) -> Obstacle | None:
    if not snapshot[StaleLease].get(node):
        return None
    message = f"The pod stays for now: node {node} has not renewed its Lease in time"
    return Obstacle(DESTINATION_LATE, message, waits=[wakeups.on(Node, node)])


def why_node_is_dead(name: str, snapshot: Snapshot) -> str:
    node, stale = snapshot.nodes.get(name), snapshot[StaleLease].get(name)
    if node is None:
        return f"node {name} is gone"
    if stale and stale.silent:
        return f"node {name} has stopped renewing its Lease"
    return next((f"node {name} has the taint {taint}" for taint in node.taints if taint.key in NOT_READY_TAINTS), "")


def why_node_rejects(pod: Pod, snapshot: Snapshot) -> str:
    """Why the pod's node would not take it any more."""
    node = snapshot.nodes.get(pod.node)
    taint = untolerated(node.taints if node else (), pod.spec.tolerations)
    if taint and node:
        return f"node {node.name} is cordoned" if node.spec.unschedulable else f"node {node.name} has the taint {taint}"
    return ""
