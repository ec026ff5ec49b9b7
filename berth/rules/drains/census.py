"""The pods of one node that is being drained, and the jobs that have been made for them."""

from dataclasses import dataclass, replace
from datetime import datetime

from berth.api.config import Config
from berth.api.core import CORDON
from berth.api.drain import NodeDrain, NodeState, duration_in
from berth.api.job import PodMigrationJob
from berth.api.pod import Pod
from berth.api.selectors import untolerated
from berth.api.times import EPOCH, whole_second
from berth.rules.drains.cordons import node_of
from berth.rules.planners.drain import DrainOptions, Item, in_queue_order, items_on
from berth.rules.snapshot import Snapshot

CAME_LATE = "it came to the node in spite of the cordon"


@dataclass(frozen=True)
class NodePods:
    items: list[Item]
    jobs: dict[str, PodMigrationJob]
    """By the pod's UID: the one that is open, or else the last."""
    tries: dict[str, list[PodMigrationJob]]
    """Likewise: the drain's own, in the order in which they ended."""
    options: DrainOptions
    jobs_finish_until: datetime

    @classmethod
    def of(
        cls,
        drain: NodeDrain,
        state: NodeState,
        options: DrainOptions,
        snapshot: Snapshot,
        now: datetime,
        config: Config,
    ) -> "NodePods":
        start = state.start_time or now
        until = start + duration_in(drain.spec.wait_for_jobs)
        options = replace(options, lets_jobs_finish=now < until)
        exists = node_of(drain, state.name, snapshot) is not None
        items = in_queue_order(items_on(state.name, snapshot, options, config.protections)) if exists else []
        jobs: dict[str, PodMigrationJob] = {}
        tries: dict[str, list[PodMigrationJob]] = {}
        for job in sorted(snapshot.jobs_from(state.name), key=_by_end):
            own, end = job.drain_uid == drain.uid, job.status.completion_time
            if own:
                tries.setdefault(job.pod_uid, []).append(job)
            if end is None or (own and not state.reopened) or (end >= start and (own or job.move.evict_time)):
                jobs[job.pod_uid] = job
        jobs |= {item.pod.uid: moving for item in items if (moving := snapshot.open_job_for(item.pod))}
        return cls(items, jobs, tries, options, until)

    def has_come_back(self, pod: Pod, state: NodeState, snapshot: Snapshot) -> bool:
        """Whether it has taken the place of one that the drain removed. It must not be chased for ever."""
        if not _passes_cordons(pod, snapshot):
            return False
        if pod.hold_role:
            return pod.created > (state.start_time or EPOCH)
        earlier = (job.move for tries in self.tries.values() for job in tries if job.pod_uid != pod.uid)
        controller = pod.controller.uid if pod.controller else None
        times = (move.intent_time for move in earlier if move.controller.uid == controller)
        return pod.uid not in self.tries and any(time and pod.created >= whole_second(time) for time in times)


def came_late(pod: Pod, state: NodeState) -> bool:
    return state.reopened or pod.created > (state.start_time or pod.created)


def _passes_cordons(pod: Pod, snapshot: Snapshot) -> bool:
    controller = snapshot.workload(pod.namespace, pod.controller) if pod.controller else None
    bypasses = not pod.hold_role and (controller is None or controller.spec.template.spec.node_name)
    return bool(bypasses) or not untolerated([CORDON], pod.spec.tolerations)


def _by_end(job: PodMigrationJob) -> tuple[bool, datetime, bool, datetime]:
    end = job.status.completion_time
    return end is None, end or EPOCH, job.move.evict_time is not None, job.move.start_time or EPOCH
