"""What a drain does with each pod on a node."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import msgspec

from berth.api import keys
from berth.api.config import PROTECTION_NAMES, Protections
from berth.api.core import CORDON
from berth.api.drain import PlannedMove
from berth.api.job import AUTO, EVICT_DIRECTLY, PodMigrationJob
from berth.api.meta import Json, object_key
from berth.api.pod import Pod
from berth.api.selectors import LabelSelector, NodeSelector, intersect, untolerated
from berth.api.workloads import Job
from berth.rules.moves.asking import job_for
from berth.rules.moves.eligibility import no_handover
from berth.rules.planners.reserved_room import is_seeking, is_spare, keeps_reserved_room, name_of_reservation
from berth.rules.reservations.ungated import gets_no_gate
from berth.rules.snapshot import Snapshot, workload_kind
from berth.rules.workloads.protections import importance, local_data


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
    """Those that a rolling drain has yet to empty."""
    group: str = ""
    """Names the moves that `parallel` counts together."""
    planned: tuple[PlannedMove, ...] = ()
    only_planned: bool = False

    @cached_property
    def plan(self) -> dict[str, PlannedMove]:
        """By the pod's key."""
        return {object_key(move.namespace, move.pod): move for move in self.planned}


class Treatment(Enum):
    MOVE = auto()
    """By a job, even if the job only evicts."""
    IGNORE = auto()
    AWAIT = auto()
    """It is on its way out already."""
    RELEASE = auto()
    """A hold: it goes last, to give its Reservation time to find another node."""
    RELOCATE = auto()
    """A hold that stands until its Reservation has room on another node."""
    REFUSE = auto()
    """As with kubectl, one such pod stops the drain before anything is touched."""
    LET_FINISH = auto()


@dataclass(frozen=True)
class Item:
    pod: Pod
    treatment: Treatment
    why: str = ""
    job: Json | None = None
    ungated: bool = False

    @property
    def unheld(self) -> bool:
        """Whether it will have a replacement, and no room can be held for that."""
        return bool(self.job and self.why) and self.pod.active and self.pod.controller is not None


def items_on(node: str, snapshot: Snapshot, options: DrainOptions, config: Protections) -> list[Item]:
    pods = (
        pod
        for pod in snapshot.all_pods_on(node)
        if not options.pod_selector or options.pod_selector.matches(pod.labels)
    )
    return [_item(pod, snapshot, options, config) for pod in sorted(pods, key=lambda pod: pod.key)]


def to_be_replaced(nodes: Iterable[str], snapshot: Snapshot, options: DrainOptions) -> list[Pod]:
    """The pods that need a preview."""
    pods = (pod for node in nodes for pod in snapshot.pods_on(node) if options.mode != EVICT_DIRECTLY)
    return [pod for pod in pods if not options.pod_selector or options.pod_selector.matches(pod.labels)]


def _item(pod: Pod, snapshot: Snapshot, options: DrainOptions, config: Protections) -> Item:
    if keys.MIRROR in pod.annotations:
        return Item(pod, Treatment.IGNORE, "a static pod")
    if pod.labels.get(keys.DRAIN_BEHAVIOUR) == "skip":
        return Item(pod, Treatment.IGNORE, f"it is labelled {keys.DRAIN_BEHAVIOUR}=skip")
    if pod.controller and pod.controller.kind == "DaemonSet" and not pod.finished:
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
    why = "" if options.mode == EVICT_DIRECTLY else no_handover(pod, snapshot)
    return Item(pod, Treatment.MOVE, why, _job(pod, EVICT_DIRECTLY if why else options.mode, options, ungated), ungated)


def may_give_up(hold: Pod, snapshot: Snapshot, options: DrainOptions) -> bool:
    """If no other node has its room. A spare place is held again when a rolling drain hands the node back."""
    return options.force or (options.rolls and is_spare(hold, snapshot))


def _hold(pod: Pod, snapshot: Snapshot, options: DrainOptions) -> Item:
    why, dispensable = f"a hold of Reservation {name_of_reservation(pod)}", may_give_up(pod, snapshot, options)
    stands = is_seeking(pod, snapshot) if dispensable else keeps_reserved_room(pod, snapshot)
    if dispensable and keeps_reserved_room(pod, snapshot):
        why += ", given up if no other node has the room"
    return Item(pod, Treatment.RELOCATE if stands else Treatment.RELEASE, why)


def job_with_room(item: Item, options: DrainOptions, rather: str = "") -> Json:
    """Its job in the drain's own mode, perhaps with a node to prefer."""
    return _job(item.pod, options.mode, options, item.ungated, rather)


def as_job(manifest: Json) -> PodMigrationJob:
    """Berth's own need no checking, which would take as long as their verdict."""
    return msgspec.convert(manifest, PodMigrationJob)


def in_queue_order(items: list[Item]) -> list[Item]:
    return sorted(items, key=lambda item: importance(item.pod))


def _left_to_finish(pod: Pod, options: DrainOptions) -> str:
    if pod.finished:
        return ""
    if pod.labels.get(keys.DRAIN_BEHAVIOUR) == "wait-completed":
        return f"it is left to finish, being labelled {keys.DRAIN_BEHAVIOUR}=wait-completed"
    if options.only_planned and pod.key not in options.plan:
        return "it has come since the moves were planned"
    of_a_job = pod.controller is not None and workload_kind(pod.controller) is Job
    return "it is left to finish, within waitForJobs" if of_a_job and options.lets_jobs_finish else ""


def _needs_consent(pod: Pod, options: DrainOptions, config: Protections) -> list[str]:
    data = local_data(pod, config)
    scratch = [volume.name for volume in pod.spec.volumes if volume.empty_dir and volume.name in data]
    objections = []
    if pod.controller is None and not pod.finished and not pod.release and not options.force:
        objections.append("it has no controller; use --force")
    if scratch and not options.delete_emptydir_data:
        objections.append(f"it would lose the data in emptyDir {', '.join(scratch)}; use --delete-emptydir-data")
    return objections


def _job(pod: Pod, mode: str, options: DrainOptions, ungated: bool, rather: str = "") -> Json:
    # What kubectl would evict with these flags is not protected from this drain. What somebody has asked to keep is.
    annotations = {keys.WAIVE: "barePods,daemonSetPods,localStorage,systemCriticalPods"}
    if pod.finished:
        annotations[keys.WAIVE] = ",".join(PROTECTION_NAMES)
    elif mode == EVICT_DIRECTLY != options.mode and pod.controller and not options.force:
        annotations[keys.CHECK_REPLACEMENT] = "true"
    if options.parallel:
        annotations |= {
            keys.GROUP: options.group or f"drain of {options.nodes[0]}",
            keys.PARALLEL: str(options.parallel),
        }
    passes_cordons = mode != EVICT_DIRECTLY and not untolerated([CORDON], pod.spec.tolerations)
    grace = {"gracePeriodSeconds": options.grace_period} if options.grace_period >= 0 else None
    elsewhere = NodeSelector.named("NotIn", *options.nodes, *options.closed) if passes_cordons else None
    if mode != EVICT_DIRECTLY and (planned := options.plan.get(pod.key)):
        # The scheduler places a replacement without a gate, perhaps on the node that was planned for the next one.
        mode, rather = planned.mode or mode, planned.destination if ungated else ""
        annotations |= {keys.NO_GAP: "true"} if planned.no_gap else {}
        elsewhere = intersect((elsewhere, None if ungated else NodeSelector.named("In", planned.destination)))
        annotations[keys.PLANNED_NODE] = planned.destination
    spec = {"mode": mode, "deleteOptions": grace, "ttl": options.ttl or None}
    return job_for(pod, keys.FROM_DRAIN, spec, annotations, to=elsewhere, rather=rather)
