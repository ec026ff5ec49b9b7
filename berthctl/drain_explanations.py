"""Why a drain waits, whether a node is safe to power off, and what a drain would leave on it."""

from datetime import datetime

from berth.api import keys, outcome
from berth.api.config import Config
from berth.api.core import Node
from berth.api.drain import DRAINED, NodeDrain
from berth.api.job import FAILED, PENDING
from berth.api.meta import find_condition, oldest_first
from berth.rules.drains.conditions import berths_conditions
from berth.rules.drains.safety import attached_to
from berth.rules.planners.drain import DrainOptions, Treatment, items_on
from berth.rules.planners.drain_course import foresee
from berth.rules.snapshot import Snapshot
from berthctl.explanations import ADVICE, Explanation, explain_job

_MOST_PODS = 20
_ADVICE = {
    "OutsideWindow": "Wait, or change spec.window.",
    "AwaitingHandBack": "Reboot the node that is Drained, or uncordon it.",
    "Settling": "Wait for the volume to be detached, or see `berth explain pod` on the replacement.",
    "NeedsConsent": "Create a new drain with the flag, or the field of the spec, that the pod needs.",
    "NoNodes": "Create a new drain that names nodes or labels which exist.",
    "WriteRefused": ADVICE["WriteRefused"],
    "Invalid": ADVICE["Invalid"],
    "PodsStayed": "Remove the cause, and create a new drain. `berth explain pod` tells what stands in a pod's way now.",
    "Timeout": "Remove the cause, and create a new drain. `berth explain pod` tells what stands in a pod's way now.",
    "PodsRemain": "Create a new drain for that node.",
}


def explain_drain(drain: NodeDrain, snapshot: Snapshot, config: Config) -> Explanation:
    status = drain.status
    progress = f", {status.nodes_drained} nodes drained" if status.nodes else ""
    told = Explanation(f"NodeDrain {drain.name}", f"{status.phase or PENDING}{progress}")
    told.why += filter(None, [status.message])
    told.why += [f"Node {s.name}: {s.message}" for s in status.nodes if s.message and (s.working or s.phase == FAILED)]
    told.unblock += filter(None, [_ADVICE.get(find_condition(status.conditions, DRAINED).reason)])
    if drain.spec.paused and not drain.ended:
        told.unblock.append(f"`berth resume drain/{drain.name}`.")
    rows = [row for row in status.pods if row.result in outcome.SHORTFALLS]
    for row in rows[:_MOST_PODS]:
        job = snapshot.jobs.get(row.job)
        of_job = explain_job(job, snapshot, config) if job and not drain.ended else Explanation("", "")
        lines = [row.reason] if job is None or job.ended else of_job.why
        told.why += [f"Pod {row.key} on node {row.node}: {line}" for line in lines]
        told.unblock += [line for line in of_job.unblock if line not in told.unblock]
    if (more := sum(status.counts.get(result, 0) for result in outcome.SHORTFALLS) - _MOST_PODS) > 0:
        told.why.append(f"And {more} more pods.")
    return told


def explain_node(node: Node, snapshot: Snapshot, now: datetime, config: Config) -> Explanation:
    drained = find_condition(berths_conditions(node), DRAINED).status == "True"
    state = "Drained, and safe to power off" if drained else "Cordoned" if node.spec.unschedulable else "In service"
    told = Explanation(f"Node {node.name}", state if drained else f"{state}, and not drained")
    for drain in sorted(snapshot.drains(), key=oldest_first):
        if (entry := drain.states.get(node.name)) and (entry.cordon or not drain.ended):
            reason = f" ({drain.spec.reason})" if drain.spec.reason else ""
            told.why.append(
                f"In NodeDrain {drain.name}{reason} it is {entry.phase}{': ' * bool(entry.message)}{entry.message}."
            )
            if drained and drain.rolls and entry.phase == DRAINED:
                told.unblock.append(_ADVICE["AwaitingHandBack"])
    told.why += [f"The volume {volume} is still attached." for volume in attached_to(node, snapshot)]
    _if_it_were_drained(told, node, snapshot, now, config)
    return told


def _if_it_were_drained(told: Explanation, node: Node, snapshot: Snapshot, now: datetime, config: Config) -> None:
    """What `berth drain --ignore-daemonsets --dry-run` would say."""
    options = DrainOptions((node.name,), ignore_daemonsets=True)
    verdicts = foresee(snapshot, options, config, now)
    for item in items_on(node.name, snapshot, options, config.protections):
        pod, verdict, job = item.pod, verdicts.get(item.pod.uid), snapshot.open_job_for(item.pod)
        if verdict and verdict.obstacle:
            told.why.append(f"Pod {pod.key} cannot move: {verdict.obstacle.message}")
            told.unblock += [remedy for remedy in [verdict.obstacle.remedy] if remedy not in told.unblock]
        elif job:
            told.why.append(f"Pod {pod.key} is being moved by job {job.name}: {job.status.message or PENDING}")
        elif verdict:
            told.why.append(
                f"Pod {pod.key} would go by {verdict.mode}, {'with a gap' if verdict.gap else 'with no gap'}."
            )
        elif item.treatment is not Treatment.IGNORE or keys.DRAIN_BEHAVIOUR in pod.labels:
            told.why.append(f"Pod {pod.key}: {item.why}.")
