"""Why a pod, Reservation, Headroom, job, drain or node waits, and what would unblock it."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

from berth.api import keys, outcome
from berth.api.config import Config
from berth.api.consolidation import READY, Consolidation
from berth.api.core import Node
from berth.api.drain import DRAINED, NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PENDING, SURGE, PodMigrationJob
from berth.api.meta import Object, find_condition, oldest_first
from berth.api.move_policy import MovePolicy
from berth.api.pod import Pod
from berth.api.reasons import naming, remedies, remedies_for_moves
from berth.api.reservation import AVAILABLE, Reservation
from berth.api.times import format_duration, format_second
from berth.drain.safety import berths_conditions, unused_attachments
from berth.fit.assumptions import Assuming
from berth.fit.checks import FitChecker
from berth.fit.devices.claims import room_of
from berth.model.lookups import WRITES_ACCEPTED
from berth.model.snapshot import Snapshot
from berth.move.policy_status import fault_in, pods_under
from berth.move.steps.machine import step_of
from berth.move.steps.reserving import without_room_since
from berth.move.verdict.judge import Verdict, judge, judge_eviction
from berth.move.verdict.obstacle import BUDGET
from berth.move.verdict.request import MoveRequest, reservation_of
from berth.plan.drain_plan import foresee
from berth.plan.drain_pods import DrainOptions, Treatment, items_on
from berth.plan.forecast import Forecast
from berth.reserve.ledger import Ledger
from berth.reserve.offers import offer
from berth.reserve.owners import candidates
from berth.reserve.standin import stand_in_for
from berth.reserve.status import NO_SCHEDULER, UNSCHEDULABLE
from berth.workloads.overlap import no_surge
from berth.workloads.pods import profile_of
from berthctl.render.rolling import DrainReport, report_of
from berthctl.render.terminal import by_hour_and_month, count_of, some_of

PAUSED = "Berth is paused. Run `berth resume` to let it go on."
# For these two, an explanation has better advice, which names the node that is needed or the object that is paused.
ADVICE = {reason: remedy for reason, remedy in remedies_for_moves().items() if reason not in (UNSCHEDULABLE, "Paused")}

_AWAITING_HAND_BACK = "AwaitingHandBack"
_MOST_PODS = 20


class Explanation(msgspec.Struct):
    subject: str
    state: str
    why: list[str] = []
    unblock: list[str] = []
    report: DrainReport | msgspec.UnsetType = msgspec.UNSET

    def advise(self, lines: Iterable[str]) -> None:
        """Adds the advice that has not been given before."""
        self.unblock += [line for line in lines if line and line not in self.unblock]


def _remedy(subject: Object, reason: str, node: str = "") -> str:
    remedy = remedies(type(subject).__name__).get(reason, "")
    return naming(remedy, name=subject.name, namespace=subject.namespace, node=node)


def explain_pod(pod: Pod, snapshot: Snapshot, now: datetime, config: Config) -> Explanation:
    told = Explanation(f"Pod {pod.key}", f"{pod.status.phase} on node {pod.node}" if pod.node else "Not scheduled")
    reservation = snapshot.reservation_by_uid(pod.allocation.reservation if pod.allocation else pod.holds_for)
    if reservation:
        verb = "is a placeholder pod that holds" if pod.hold_role else "uses" if pod.node else "is being given"
        told.why.append(f"It {verb} the room of Reservation {reservation.name}.")
    if profile := profile_of(pod, snapshot):
        told.why.append(f"The workload profile {profile.name} applies to it, with the behavior {profile.behavior}.")
    told.why += [f"MovePolicy {policy.name} applies to it." for policy in snapshot.move_policies_of(pod)]
    if job := snapshot.open_job_for(pod):
        _include(told, explain_job(job, snapshot, config))
    elif pod.node and pod.active and not pod.hold_role:
        _if_it_moved(told, pod, snapshot, now, config)
    if pod.trouble:
        told.why.append(f"It is not running: {pod.trouble}.")
    if pod.unheard:
        told.why.append(f"It is not being placed: {pod.unheard}.")
        told.unblock.append(ADVICE[NO_SCHEDULER])
    if pod.unscheduled and not pod.destination:
        _why_unscheduled(told, pod, snapshot, now, config)
    return told


def _why_unscheduled(told: Explanation, pod: Pod, snapshot: Snapshot, now: datetime, config: Config) -> None:
    if pod.other_gates:
        told.why.append(f"It has scheduling gates of other controllers: {', '.join(pod.other_gates)}.")
        told.unblock.append(f"Find out why those controllers have not removed their gates from pod {pod.key}.")
    if pod.waiting:
        told.why.append(pod.waiting.reason)
    for option in (offer(candidate, pod, snapshot, now) for candidate in candidates(pod, snapshot)[:3]):
        if option.reason and not pod.waiting:
            told.why.append(f"Reservation {option.reservation.name}: {option.reason}")
        if option.reservation.status.phase != AVAILABLE:
            _include(told, explain_reservation(option.reservation, snapshot))
    if pod.demand:
        told.unblock.append(
            f"Create a Reservation for pod {pod.key} with {room_of(pod, snapshot)}, "
            f"or remove the pod's annotation {keys.AFFINITY}."
        )
    elif pod.gated:
        told.unblock.append(
            f"Wait for Berth to remove its scheduling gate; gateTimeout is {format_duration(config.gate_timeout)}. "
            "To remove that gate from all pods now, run `berth pause`."
        )
    if pod.unschedulable_message:
        told.why.append(f"The scheduler says: {pod.unschedulable_message}")
        _nodes(told, pod, snapshot, Assuming())


def explain_reservation(reservation: Reservation, snapshot: Snapshot) -> Explanation:
    status, ledger = reservation.status, Ledger.of(reservation, snapshot)
    state = f"{status.phase} on node {status.node_name}" if status.node_name else status.phase
    told = Explanation(f"Reservation {reservation.name}", state)
    for condition in (c for c in status.conditions if c.status == "False"):
        told.why.append(condition.message)
        told.unblock += filter(None, [ADVICE.get(condition.reason)])
    if status.phase == AVAILABLE:
        told.why.append(
            f"It keeps {ledger.remainder(ledger.allocated_pods) or 'nothing more'} for the pods in spec.owners."
        )
        told.why += [f"Pod {pod.key} has {room_of(pod, ledger.snapshot)}." for pod in ledger.allocated_pods]
    if reservation.headroom:
        told.why.append(f"It holds room for a spare replica of Headroom {reservation.headroom}.")
    if reservation.live and reservation.spec.unschedulable:
        told.unblock.append(
            f"Set spec.unschedulable of Reservation {reservation.name} to false, so that pods can use it."
        )
    if reservation.live and not reservation.node:
        stand_in = stand_in_for(ledger, snapshot)
        _nodes(told, stand_in.pod, snapshot, stand_in.assuming)
    return told


def explain_headroom(headroom: Headroom, snapshot: Snapshot) -> Explanation:
    status, spares = headroom.status, [spare for spare in snapshot.spares_of(headroom.key) if spare.live]
    held = f"Room is held for {status.held} of {count_of(status.wanted or 0, 'spare replica')}"
    state = "Berth has not looked at it yet" if status.wanted is None else held
    told = Explanation(f"Headroom {headroom.key}", state, [status.message] if status.message else [])
    told.advise(_remedy(headroom, condition.reason) for condition in status.conditions)
    for spare in (spare for spare in spares if spare.status.phase == AVAILABLE):
        user = f", which PodMigrationJob {job.name} is taking" if (job := snapshot.job_using(spare)) else ""
        told.why.append(f"Reservation {spare.name} holds {spare.room} on node {spare.node}{user}.")
    if lacking := next((spare for spare in spares if spare.status.phase != AVAILABLE), None):
        _include(told, explain_reservation(lacking, snapshot))
    return told


def explain_move_policy(policy: MovePolicy, snapshot: Snapshot, now: datetime) -> Explanation:
    pods = pods_under(policy, snapshot)
    told = Explanation(f"MovePolicy {policy.key}", f"Selects {some_of([pod.name for pod in pods], 3) or 'no pod'}")
    if fault := fault_in(policy, pods):
        told.why.append(fault[1])
        told.unblock.append(_remedy(policy, fault[0]))
    if policy.spec.window:
        start, end = policy.spec.window.next_span(now)
        change = f"is open until {format_second(end)}" if start <= now else f"opens at {format_second(start)}"
        told.why.append(f"Its window {change}.")
    told.why += [f"PodMigrationJob {move.job}: {move.message}" for move in policy.status.waiting]
    told.advise(filter(None, (ADVICE.get(move.reason) for move in policy.status.waiting)))
    return told


def explain_consolidation(consolidation: Consolidation) -> Explanation:
    status = consolidation.status
    told = Explanation(
        f"Consolidation {consolidation.name}", status.phase or PENDING, [status.message] * bool(status.message)
    )
    freed = f"It has freed {count_of(status.freed, 'node')} by {count_of(status.moves, 'move')}"
    told.why += [f"{freed}, and {status.handed_back} went back into service."] * bool(status.freed or status.moves)
    told.why += [f"That saves {by_hour_and_month(status.saving)}."] * bool(status.saving)
    told.why += [f"Its plan frees {some_of(status.plan.nodes)}."] * bool(status.plan.nodes)
    pins = ((each.node, reason) for each in status.pinned for reason in each.reasons[:3])
    untold = ((node, why) for node, why in pins if not (f"Node {node} " in status.message and why in status.message))
    told.why += [f"Node {node} cannot be emptied: {why}" for node, why in untold]
    told.advise([_remedy(consolidation, find_condition(status.conditions, READY).reason)])
    return told


def explain_job(job: PodMigrationJob, snapshot: Snapshot, config: Config) -> Explanation:
    status = job.status
    told = Explanation(f"PodMigrationJob {job.name}", status.phase or PENDING)
    told.why += filter(None, [status.message])
    told.why += [f"Its step is {step_of(status)}."] * job.under_way
    told.why += [f"The workload profile {job.move.profile} applies to its pod."] * bool(job.move.profile)
    # The advice for a budget depends on whose it is, so it comes from the verdict.
    pod = snapshot.target_of(job)
    refusal = judge_eviction(pod, snapshot, as_it_is=True) if pod and status.reason == BUDGET else None
    advice = ADVICE | ({BUDGET: refusal.remedy} if refusal else {})
    names = {"namespace": job.spec.pod_ref.namespace, "new_pod": status.pod_ref.name if status.pod_ref else ""}
    for reason in (status.reason, job.condition(WRITES_ACCEPTED).reason):
        told.advise([naming(advice.get(reason, ""), **names)])
    if job.spec.paused and not job.ended:
        told.unblock.append(f"Set spec.paused of PodMigrationJob {job.name} to false.")
    if job.under_way and without_room_since(job) and (reservation := reservation_of(job, snapshot)):
        _include(told, explain_reservation(reservation, snapshot))
    if not job.ended and not job.move.release_time and pod and pod.active:
        # The job's status names only the obstacle at its current step.
        nodes = None if job.status.node_name else snapshot.nodes
        verdict = judge(MoveRequest.of(job), pod, snapshot, datetime.now(UTC), config, among=nodes, or_spare=True)
        _add_obstacles(told, verdict)
        if verdict.mode != SURGE and (verdict.budget or verdict.limit) and not no_surge(pod, snapshot):
            told.unblock.append(f"Or move pod {pod.key} in the mode Surge, which starts its replacement first.")
    return told


def _if_it_moved(told: Explanation, pod: Pod, snapshot: Snapshot, now: datetime, config: Config) -> None:
    """What `berth migrate --dry-run` would say."""
    verdict = Forecast.after_open_jobs(snapshot, now, config).consider(MoveRequest(), pod)
    way = f"move {_how(verdict)}, probably to node {verdict.destination}"
    way += f", into the spare replica's Reservation {verdict.spare}" * bool(verdict.spare)
    told.why.append(f"Asked to move, it would {'stay' if verdict.obstacle else way}.")
    _add_obstacles(told, verdict)
    if snapshot.paused:
        told.unblock.append(PAUSED)


def _how(verdict: Verdict) -> str:
    return f"in the mode {verdict.mode}, {'with' if verdict.gap else 'without'} downtime"


def _add_obstacles(told: Explanation, verdict: Verdict) -> None:
    told.why += [obstacle.message for obstacle in verdict.obstacles if obstacle.message not in told.why]
    told.why += [f"Not checked: {what}." for what in verdict.unchecked]
    told.advise(obstacle.remedy for obstacle in verdict.obstacles)


def _include(told: Explanation, other: Explanation) -> None:
    told.why += [f"{other.subject}: {line}" for line in other.why if line not in told.why]
    told.advise(other.unblock)


def _nodes(told: Explanation, pod: Pod, snapshot: Snapshot, assuming: Assuming) -> None:
    why_not = FitChecker(pod, snapshot, assuming)
    reasons = {node.name: why_not(node) for node in sorted(snapshot.nodes, key=lambda node: node.name)}
    for reason, _ in Counter(filter(None, reasons.values())).most_common(5):
        names = [name for name in reasons if reasons[name] == reason]
        told.why.append(f"On {some_of(names, 3)}, {reason}.")
    if all(reasons.values()):
        told.unblock.append(f"Add a node that can take {room_of(pod, snapshot)}, or remove one of the obstacles above.")


def explain_drain(drain: NodeDrain, snapshot: Snapshot, config: Config) -> Explanation:
    status = drain.status
    progress = f", {status.nodes_drained} nodes drained" if status.nodes else ""
    told = Explanation(f"NodeDrain {drain.name}", f"{status.phase or PENDING}{progress}")
    told.why += filter(None, [status.message])
    told.report = report_of(drain) if status.start_time else msgspec.UNSET
    untold = (state for state in status.nodes if state.message.lower() not in status.message.lower())
    told.why += [f"Node {s.name}{' is put off until later' * (s.phase == PENDING)}: {s.message}" for s in untold]
    if (reason := find_condition(status.conditions, DRAINED).reason) != "Paused":
        away = reason == _AWAITING_HAND_BACK
        nodes = (state.name for state in status.nodes if state.reason == reason or (away and state.phase == DRAINED))
        told.advise([_remedy(drain, reason, next(nodes, ""))])
    if drain.spec.paused and not drain.ended:
        told.unblock.append(f"Run `berth resume drain/{drain.name}` to let the drain go on.")
    rows = [row for row in status.pods if row.result in outcome.SHORTFALLS]
    for row in rows[:_MOST_PODS]:
        job = snapshot.jobs.get(row.job)
        of_job = explain_job(job, snapshot, config) if job and not drain.ended else Explanation("", "")
        lines = [row.reason] if job is None or job.ended else of_job.why
        told.why += [f"Pod {row.key} on node {row.node}: {line}" for line in lines]
        told.advise(of_job.unblock)
    if (more := sum(status.counts.get(result, 0) for result in outcome.SHORTFALLS) - _MOST_PODS) > 0:
        told.why.append(f"Not listed here: {count_of(more, 'more pod')} that did not move.")
    return told


def explain_node(node: Node, snapshot: Snapshot, now: datetime, config: Config) -> Explanation:
    drained = find_condition(berths_conditions(node), DRAINED).status == "True"
    state = "Drained, and safe to power off" if drained else "Cordoned" if node.spec.unschedulable else "In service"
    told = Explanation(f"Node {node.name}", state if drained else f"{state}, and not drained")
    for drain in sorted(snapshot.drains(), key=oldest_first):
        if (entry := drain.states.get(node.name)) and (entry.cordon or not drain.ended):
            reason = f" ({drain.spec.reason})" if drain.spec.reason else ""
            message = f": {entry.message}" if entry.message else ""
            told.why.append(f"In NodeDrain {drain.name}{reason} it is {entry.phase}{message}.")
            if drained and drain.rolls and not drain.spec.maintenance and entry.phase == DRAINED:
                told.unblock.append(_remedy(drain, _AWAITING_HAND_BACK, node.name))
    told.why += [f"The volume {volume} is still attached." for volume in unused_attachments(node, snapshot)]
    _if_it_were_drained(told, node, snapshot, now, config)
    return told


def _if_it_were_drained(told: Explanation, node: Node, snapshot: Snapshot, now: datetime, config: Config) -> None:
    """What `berth drain --ignore-daemonsets --dry-run` would say."""
    options = DrainOptions((node.name,), ignore_daemonsets=True)
    moves = foresee(snapshot, options, config, now)
    for item in items_on(node.name, snapshot, options, config.protections):
        pod, job = item.pod, snapshot.open_job_for(item.pod)
        verdict = moves[pod.uid].verdict if pod.uid in moves else None
        if verdict and verdict.obstacle:
            told.why.append(f"Pod {pod.key} cannot move: {verdict.obstacle.message}")
            told.advise([verdict.obstacle.remedy])
        elif job:
            told.why.append(
                f"Pod {pod.key} is being moved by PodMigrationJob {job.name}: {job.status.message or PENDING}"
            )
        elif verdict:
            by_profile = f" (profile {profile.name})" if (profile := profile_of(pod, snapshot)) else ""
            told.why.append(f"Pod {pod.key}{by_profile} would move {_how(verdict)}.")
        elif item.treatment is not Treatment.IGNORE or keys.DRAIN_BEHAVIOUR in pod.labels:
            told.why.append(f"Pod {pod.key}: {item.why}.")
