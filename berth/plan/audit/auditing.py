"""Judging nodes: each as if it alone were drained, or several as leaving at once."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Node
from berth.api.job import EVICT_DIRECTLY, SURGE
from berth.api.pod import Pod
from berth.api.times import later
from berth.fit.checks import percent_requested, unchecked_placement
from berth.model.snapshot import Snapshot
from berth.move.steps.replacing import makes_progress
from berth.move.verdict.budgets import left_to_its_operator
from berth.move.verdict.eligibility import tied_to_its_node
from berth.move.verdict.judge import Verdict
from berth.move.verdict.obstacle import NO_ROOM
from berth.plan.audit import findings
from berth.plan.audit.findings import Audit, NodeFinding, PodFinding, Uncertainty
from berth.plan.audit.fixes import Fixer, Trouble, beyond_quotas
from berth.plan.audit.kubectl import Evictions, Fate, Fates, account_of
from berth.plan.drain_plan import foresee_on
from berth.plan.drain_pods import DrainOptions, Item, Treatment, items_on
from berth.plan.forecast import Forecast
from berth.reserve.offers import STUCK_AFTER
from berth.workloads.kinds import is_daemon_or_mirror
from berth.workloads.overlap import no_surge
from berth.workloads.pods import workload_of
from berth.workloads.protections import local_data

_UNREACHABLE = "node.kubernetes.io/unreachable"


def audit_nodes(
    snapshot: Snapshot, nodes: Sequence[str], now: datetime, config: Config, *, together: bool = False
) -> Audit:
    auditor = _Auditor(snapshot, now, config)
    for group in [nodes] if together else ([node] for node in nodes):
        auditor.judge(group)
    return Audit(now, together, auditor.nodes, auditor.uncertainties)


class _Auditor:
    def __init__(self, snapshot: Snapshot, now: datetime, config: Config) -> None:
        self._snapshot, self._now, self._config = snapshot, now, config
        self._shared = Forecast.after_open_jobs(snapshot, now, config)
        self._shared.expect_many_trials()
        open_jobs = (*snapshot.jobs_under_way(), *snapshot.jobs_not_started())
        self._busy = {pod.node for job in open_jobs if (pod := snapshot.target_of(job))}
        self._weaker_than = cache(self._below)
        self.nodes: list[NodeFinding] = []
        self.uncertainties: list[Uncertainty] = []

    def _below(self, priority: int) -> frozenset[str]:
        return frozenset(pod.uid for pod in self._snapshot.pods if pod.node and pod.spec.priority < priority)

    def judge(self, nodes: Sequence[str]) -> None:
        forecast = self._shared
        if len(nodes) > 1 or not self._busy.isdisjoint(nodes):
            forecast = Forecast.after_open_jobs(self._snapshot, self._now, self._config, nodes)
        # Without --force, since evicting a pod that nothing recreates is not a move.
        options = DrainOptions(tuple(nodes), ignore_daemonsets=True, delete_emptydir_data=True)
        items = {node: items_on(node, self._snapshot, options, self._config.protections) for node in nodes}
        every = [item for on_node in items.values() for item in on_node]
        pods = [item.pod for item in every if _is_evicted(item.pod)]
        with forecast.trial(nodes):
            with forecast.trial():
                moves = foresee_on(forecast, self._snapshot, options, items.__getitem__)
            verdicts = {uid: move.verdict for uid, move in moves.items()}
            orders = Evictions(forecast, set(nodes), self._now, self._weaker_than).in_several_orders(pods)
            room_is_lost = any(item.pod.hold_role and item.pod.uid in verdicts for item in every)
            deaths = self._deaths(forecast, nodes, pods, orders)
            survives = not room_is_lost and all(map(_survives, (fate for fates in deaths for fate in fates.values())))
            is_roomy = all(fate.destination and not fate.depends_on_order for fate in orders[0].values())
            fixer = Fixer(forecast, {pod.uid: pod for pod in pods}, is_roomy, self._now, self._config)
            for node in filter(None, map(self._snapshot.nodes.get, nodes)):
                rows = [self._finding(item, verdicts, orders, deaths, fixer) for item in items[node.name]]
                self.nodes.append(NodeFinding(node.name, rows, survives, node.spec.unschedulable, self._fullness(node)))
        if any(_depends_on_order(pod, orders) for pod in pods):
            counts = [sum(fate.outcome == findings.STRANDED for fate in fates.values()) for fates in orders]
            self.uncertainties.append(Uncertainty(list(nodes), min(counts), max(counts)))

    def _deaths(self, forecast: Forecast, nodes: Sequence[str], pods: list[Pod], orders: list[Fates]) -> list[Fates]:
        """The pods' fates if the nodes died. Only budgets and cordons make that differ from a drain."""
        leaving = set(nodes)
        if any(f.outcome == findings.BLOCKS or f.destination in leaving for fates in orders for f in fates.values()):
            return Evictions(forecast, leaving, self._now, self._weaker_than, by_death=True).in_several_orders(pods)
        return orders

    def _fullness(self, node: Node) -> dict[str, int]:
        shares = percent_requested([node], self._snapshot).items()
        return {name: round(share) for name, share in shares if share or name in ("cpu", "memory", "pods")}

    def _finding(
        self, item: Item, verdicts: dict[str, Verdict], orders: list[Fates], deaths: list[Fates], fixer: Fixer
    ) -> PodFinding:
        pod, fate = item.pod, orders[0].get(item.pod.uid, Fate(findings.FINE))
        workload = workload_of(pod, self._snapshot)
        is_owned = workload.kind and keys.MIRROR not in pod.annotations
        name = f"{workload.kind}/{workload.name}" if is_owned else f"Pod/{pod.name}"
        row = PodFinding(pod.namespace, pod.name, name, fate.outcome, findings.NO_GAP)
        verdict, world = verdicts.get(pod.uid), fixer.forecast.world
        why = account_of(pod, fate, world) if pod.uid in orders[0] else ""
        worst = _worst(pod, orders)
        if _severity(worst) > _severity(Fate(findings.FINE)) or (verdict and (verdict.obstacle or verdict.gap)):
            row.fix = fixer.fix_for(Trouble(pod, worst, _worst(pod, deaths), item.request, verdict))
        if pod.hold_role and pod.uid in verdicts:
            row.kubectl = findings.STRANDED
        if stuck := self._never_stops(pod):
            row.kubectl, row.never_stops, why, row.fix = findings.BLOCKS, True, *stuck
        row.depends_on_order, row.preempts = _depends_on_order(pod, orders), fate.preempts
        with_berth = self._with_berth(row, item, verdict)
        if pod.uid in orders[0] and not row.unchecked:
            row.unchecked = left_to_its_operator(pod, world)
        if pod.uid in orders[0]:
            notes = [note for note in unchecked_placement(pod, self._snapshot) if note not in row.unchecked]
            row.unchecked = "; ".join(filter(None, (row.unchecked, *notes)))
        data = local_data(pod, self._config.protections) if _is_evicted(pod) else []
        row.comes_back, row.loses_data = fate.destination == pod.node, bool(data)
        loss = f"The local data in {', '.join(data)} would be lost" if data else ""
        sentences = (why, "" if with_berth == why or fate.outcome == findings.LOST else with_berth, loss)
        row.reason = ". ".join(sentence.rstrip(".") for sentence in sentences if sentence)
        return row

    def _never_stops(self, pod: Pod) -> tuple[str, str] | None:
        """The reason and the fix, if the pod's object would never go. `kubectl drain` waits for that."""
        if not (_is_evicted(pod) or pod.terminating) or is_daemon_or_mirror(pod):
            return None
        if any(taint.key == _UNREACHABLE for taint in (self._snapshot.nodes.get(pod.node) or Node()).taints):
            return (
                "Its node is unreachable, so no kubelet would confirm its end",
                f"Bring node {pod.node} back, or delete it.",
            )
        overdue = later(pod.metadata.deletion_timestamp or self._now, STUCK_AFTER.total_seconds()) < self._now
        if overdue and (finalizers := ", ".join(pod.metadata.finalizers)):
            return (
                f"It is stuck terminating, with the finalizers {finalizers}",
                "Mend the controller that should remove those finalizers.",
            )
        return (
            ("It is stuck terminating", f"Look at the kubelet of node {pod.node}, and at the pod's volumes.")
            if overdue
            else None
        )

    def _with_berth(self, row: PodFinding, item: Item, verdict: Verdict | None) -> str:
        """Fills in the row's outcome under `berth drain`, and returns the reason for it."""
        job = self._snapshot.open_job_for(item.pod)
        if verdict and verdict.obstacle:
            row.berth, row.mode = findings.STAYS, verdict.mode
            tied = bool(verdict.refusal and tied_to_its_node(item.pod, self._snapshot, may_return=False))
            same = row.kubectl == findings.STRANDED and (verdict.obstacle.reason == NO_ROOM or tied)
            return "" if same else verdict.obstacle.message
        if verdict:
            row.berth, row.mode = findings.GAP if verdict.gap else findings.NO_GAP, verdict.mode
            row.destination, row.unchecked = verdict.destination, "; ".join(verdict.unchecked)
            if verdict.mode == EVICT_DIRECTLY:
                return f"Berth would evict it without reserving room: {item.why}"
            return self._why_no_surge(item.pod) if verdict.gap and verdict.mode != SURGE else ""
        if job and item.treatment is Treatment.MOVE:
            moves = makes_progress(job, self._now)
            row.berth = findings.STAYS if not moves else findings.GAP if job.move.gap else findings.NO_GAP
            row.mode, row.destination = job.move.mode, job.status.node_name
            return f"Job {job.name} is moving it: {job.status.message}"
        stays = item.treatment in (Treatment.REFUSE, Treatment.LET_FINISH) or row.kubectl == findings.BLOCKS
        row.berth = findings.STAYS if stays and item.treatment is not Treatment.IGNORE else findings.NO_GAP
        return item.why[:1].upper() + item.why[1:]

    def _why_no_surge(self, pod: Pod) -> str:
        full = beyond_quotas(pod, self._snapshot, copies=2)
        why = no_surge(pod, self._snapshot) or next((f"ResourceQuota {name} is too full" for name in full), "")
        return why and f"Berth cannot start its replacement first: {why}"


def _survives(fate: Fate) -> bool:
    return bool(fate.belongs or (fate.destination and not fate.preempts))


def _worst(pod: Pod, orders: list[Fates]) -> Fate:
    return max((fates.get(pod.uid, Fate(findings.FINE)) for fates in orders), key=_severity)


def _severity(fate: Fate) -> tuple[int, bool]:
    return findings.KUBECTL_OUTCOMES.index(fate.outcome), fate.preempts


def _is_evicted(pod: Pod) -> bool:
    """Whether `kubectl drain` would evict the pod and thereby disturb a workload."""
    return pod.active and not (is_daemon_or_mirror(pod) or pod.hold_role or pod.released)


def _depends_on_order(pod: Pod, orders: list[Fates]) -> bool:
    return pod.uid in orders[0] and len({fates[pod.uid].outcome for fates in orders}) > 1
