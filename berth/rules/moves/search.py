"""The one search for a destination: on which nodes a pod's replacement could run."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from msgspec import structs

from berth.api.core import Node
from berth.api.job import PodMigrationJob
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.rules.moves.obstacle import NO_ROOM, Obstacle
from berth.rules.moves.template import seeking_pod
from berth.rules.placement.disks import inline_disks
from berth.rules.placement.fit import AS_IT_IS, FitChecker, footprint
from berth.rules.placement.restriction import Assuming
from berth.rules.placement.shortlists import Lineup
from berth.rules.placement.volumes import volumes_not_ready
from berth.rules.reservations.ledger import beside_neighbours, ledgers_on
from berth.rules.reservations.ungated import still_stopping
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.replacement import as_recreated, replacement_of

_ANY_JOB = PodMigrationJob()


class Search:
    def __init__(
        self,
        pod: Pod,
        snapshot: Snapshot,
        job: PodMigrationJob = _ANY_JOB,
        *,
        surge: bool = False,
        assuming: Assuming = AS_IT_IS,
    ) -> None:
        """The job may confine the replacement. In a surge, the pod is still there when that arrives."""
        new = as_recreated(pod, snapshot)
        self.replacement = seeking_pod(job, new) if job.spec.reservation_options.template else replacement_of(new)
        if disks := inline_disks(new):  # No Reservation can name them.
            spec = structs.replace(self.replacement.spec, volumes=self.replacement.spec.volumes + disks)
            self.replacement = Pod(self.replacement.metadata, spec)
        self._leaving = "" if job.may_return else pod.node
        self._company = assuming.company
        self._unready = volumes_not_ready(self.replacement, snapshot)
        if surge:
            assuming = replace(assuming, overlapping=pod)
        else:
            company = (*assuming.company, *still_stopping(pod, snapshot))
            assuming = replace(assuming, gone=assuming.gone | {pod.uid}, company=company)
        self._checker = FitChecker(self.replacement, snapshot, replace(assuming, spread_like=new))
        self._reasons: Counter[str] = Counter()

    def why_not(self, node: Node) -> str:
        planned = [other for other in self._company if other.node == node.name]
        return self._unready or (self._checker(node, footprint(planned)) if planned else self._checker(node))

    def among(self, nodes: Iterable[Node]) -> Iterator[Node]:
        """Those that have room, read only as far as needed."""
        if isinstance(nodes, Lineup) and not self._company:
            nodes = nodes.sifted(self._checker, self._reasons)
        for node in () if self._unready else nodes:
            if node.name != self._leaving:
                if reason := self.why_not(node):
                    self._reasons[reason] += 1
                else:
                    yield node

    def allows_any(self, nodes: Iterable[Node]) -> bool:
        """Whether one would do if it had room."""
        return any(node.name != self._leaving and not self._checker.barred_from(node) for node in nodes)

    def no_room(self) -> Obstacle:
        """After `among` has found nothing: the three most common reasons, by the number of nodes."""
        counts = sorted(self._reasons.items(), key=lambda each: (-each[1], each[0]))[:3]
        if others := self._reasons.total() - sum(count for _, count in counts):
            counts.append(("it does not fit for other reasons", others))
        parts = (f"on {count} {'node' if count == 1 else 'nodes'} {reason}" for reason, count in counts)
        return Obstacle(NO_ROOM, self._unready or f"No room: {'; '.join(parts) or 'there is no other node'}")


def fit_error_in(
    reservation: Reservation, pod: Pod, snapshot: Snapshot, *, surge: bool, job: PodMigrationJob = _ANY_JOB
) -> str:
    """Why the replacement could not run in room that is held. A hold shows neither its labels nor its volumes."""
    joining = reservation, replacement_of(as_recreated(pod, snapshot))
    assuming = beside_neighbours(ledgers_on(reservation.node, snapshot), snapshot, joining)
    node = snapshot.nodes.get(reservation.node)
    return Search(pod, snapshot, job, surge=surge, assuming=assuming).why_not(node) if node else "that node is gone"


def crowds_itself_out(pod: Pod, snapshot: Snapshot, job: PodMigrationJob = _ANY_JOB) -> bool:
    """Whether its own affinity or spread leaves its replacement a node only once the pod itself has gone."""

    def has_a_node(*, surge: bool) -> bool:
        return Search(pod, snapshot, job, surge=surge).allows_any(snapshot.nodes)

    return (
        as_recreated(pod, snapshot).spec.depends_on_other_pods
        and not has_a_node(surge=True)
        and has_a_node(surge=False)
    )
