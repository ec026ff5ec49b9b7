"""Waking the pods that the extender turned away. A fence that drops is no event to the scheduler."""

from datetime import datetime, timedelta
from functools import partial

from berth.api import keys
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.rules import wakeups
from berth.rules.handover.fence import CLOSED, RESERVED, fence_on, refusals
from berth.rules.placement.fit import FitChecker, fit_error
from berth.rules.placement.restriction import Assuming
from berth.rules.plan import Plan
from berth.rules.reservations import podwrites
from berth.rules.snapshot import Snapshot

_LEAST_PAUSE = timedelta(seconds=1)


def was_fenced(pod: Pod) -> bool:
    return keys.FENCE_MARKER in pod.unschedulable_message and not pod.destination


def plan_fenced_pod(key: str, snapshot: Snapshot, now: datetime) -> Plan:
    """Nudges the pod once there is a node on which it fits and from which no fence keeps it."""
    pod = snapshot.pods.get(key)
    if pod is None or not was_fenced(pod):
        return Plan()
    refused = refusals(pod, [node.name for node in snapshot.nodes], snapshot, partial(fence_on, snapshot=snapshot))
    waits = [wakeups.on(Reservation), *(wakeups.on_room(n) for n, why in refused.items() if why in (CLOSED, RESERVED))]
    why_not = FitChecker(pod, snapshot)
    if all(node.name in refused or why_not(node) for node in snapshot.nodes):
        return Plan(waits=waits)
    # The scheduler may have a reason that Berth does not know, so the pauses grow with the pod's age.
    nudged = podwrites.nudged_at(pod)
    due = nudged + max(_LEAST_PAUSE, (nudged - pod.created) / 10) if nudged and nudged <= now else now
    return Plan([podwrites.nudge(pod, now)], waits) if now >= due else Plan(waits=waits, due=due)


def plan_vetoed_preemptors(node: str, snapshot: Snapshot, now: datetime) -> Plan:
    """After a handover, nudges the pods that could preempt on the node. A veto leaves no marker to find them by."""

    def could_preempt(pod: Pod) -> bool:
        victims = {other.uid for other in snapshot.pods_on(node) if other.spec.priority < pod.spec.priority}
        return bool(victims) and not fit_error(pod, node, snapshot, Assuming(gone=victims))

    waiting = (pod for pod in snapshot.unschedulable_pods() if not pod.status.nominated_node_name)
    return Plan([podwrites.nudge(p, now) for p in waiting if p.spec.preemption_policy != "Never" and could_preempt(p)])
