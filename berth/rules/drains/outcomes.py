"""What has become of each pod of one node, so far or in the end."""

from collections.abc import Mapping

from msgspec.structs import replace

from berth.api import outcome
from berth.api.drain import NodeState
from berth.api.job import ABORTED, PodMigrationJob
from berth.api.outcome import Outcome
from berth.api.outlook import DrainPlan
from berth.api.times import FAR_FUTURE
from berth.rules.drains.census import NodePods
from berth.rules.drains.rows import of_job
from berth.rules.drains.stopping import GAVE_UP, WAITED_IN_VAIN
from berth.rules.jobs.gap import SERVICE_DOWN
from berth.rules.planners.drain import Treatment
from berth.rules.snapshot import Snapshot

WAITS_ITS_TURN = "it has not had its turn"

_LATE = {"Timeout": "it took longer than its job's TTL", SERVICE_DOWN: "its Service was slow to get another pod"}


def rows_on(
    state: NodeState, node_pods: NodePods, reasons: Mapping[str, str], drain_plan: DrainPlan, *, final: bool
) -> list[Outcome]:
    """In the order of moving. `reasons` are for the pods that are still there and have no open job, by UID."""
    rows = []
    for uid, job in sorted(node_pods.jobs.items(), key=lambda entry: entry[1].move.start_time or FAR_FUTURE):
        row = of_job(job, state.name)
        row.mode = row.mode or drain_plan.modes.get(uid, "")
        if uid in reasons and job.move.evict_time:
            row.result, row.reason = outcome.UNFINISHED, reasons[uid]
        elif uid in reasons:
            row.result = outcome.STAYED if final else outcome.UNFINISHED
            row.reason = _why_it_stayed(state, drain_plan.obstacles.get(uid, ""), job) if final else reasons[uid]
        elif row.result == outcome.STAYED:
            row.result, row.reason = outcome.STOPPED, "it was removed by somebody else"
        rows.append(row)
    for item in (item for item in node_pods.items if item.pod.uid not in node_pods.jobs):
        pod, why = item.pod, reasons.get(item.pod.uid, "")
        if item.treatment is Treatment.IGNORE:
            rows += [] if state.reopened else [Outcome.of(pod.reference, state.name, outcome.IGNORED, item.why)]
            continue
        if final and why == WAITS_ITS_TURN:
            why = (state.message in WAITED_IN_VAIN and drain_plan.obstacles.get(pod.uid)) or state.message
        rows.append(Outcome.of(pod.reference, state.name, outcome.STAYED if final else outcome.UNFINISHED, why))
        rows[-1].mode = drain_plan.modes.get(pod.uid, "")
    listed = {row.key for row in rows}
    return rows + [row for row in state.leaving if row.key not in listed]


def with_its_late_success(row: Outcome, snapshot: Snapshot) -> Outcome:
    """For a node that is drained, so that what a job has waited for in vain has come after all."""
    job = snapshot.jobs.get(row.job)
    if row.result != outcome.FAILED or job is None or job.status.reason not in _LATE:
        return row
    new = snapshot.pod(job.status.pod_ref) if job.status.pod_ref else None
    if new is None or not new.ready:
        return row
    return replace(row, result=outcome.MOVED, destination=new.node, reason=_LATE[job.status.reason])


def _why_it_stayed(state: NodeState, obstacle: str, job: PodMigrationJob) -> str:
    """The drain's own end is the reason, unless that only ended the wait for an obstacle."""
    message = job.status.message
    if job.status.phase != ABORTED or state.message not in message:
        return message
    last_words = message.partition("; last: ")[2] if job.move.start_time else ""
    if obstacle and state.message in WAITED_IN_VAIN:
        return obstacle
    return (
        f"{state.message}; last: {last_words}"
        if last_words and state.message != GAVE_UP
        else last_words or state.message
    )
