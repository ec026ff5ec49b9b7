"""`berth make-room`."""

import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import uuid4

import click

from berth.api import outcome
from berth.api.job import ABORTED, FAILED, SUCCEEDED, PodMigrationJob
from berth.api.meta import Json
from berth.api.outcome import Outcome
from berth.api.pod import Pod
from berth.api.selectors import LabelSelector
from berth.drain.status import of_job
from berth.model.snapshot import Snapshot
from berth.move.steps.replacing import makes_progress
from berth.move.steps.reserving import without_room_since
from berth.move.verdict.eligibility import no_handover
from berth.move.verdict.limits import idle_from
from berth.plan.making_room import ENOUGH, RoomPlan, confirm_room, jobs_for, plan_room
from berth.plan.packing import Effort
from berthctl import options, planning
from berthctl.following import Follower, interrupt_once
from berthctl.planning import Planning, planning_options
from berthctl.render.outcomes import of_move, report
from berthctl.render.terminal import Progress, is_data, say
from berthctl.sources.session import Session

_MOST_PODS = 256
_MOST_IN_VAIN = 4
_FOR_A_SIBLING = "UnavailablePerWorkloadLimit"


@click.command("make-room")
@click.argument("pods", nargs=-1, metavar="[POD]...", shell_complete=options.names_of("pod"))
@options.selector_option("Make room for the Pending pods with these labels.")
@planning_options
def make_room(pods: tuple[str, ...], selector: LabelSelector | None, **flags: Any) -> None:
    """Make room for Pending pods, by moving as few other pods as possible.

    Each pod that moves gets room elsewhere first. If not all the Pending pods can get room, none moves.

    \b
    Examples:
      berth make-room train-0 -n ml --dry-run
      berth make-room -l job-name=train -n ml
    """
    options.require_names_or_selector("pods", pods, selector)
    interrupt_once()
    command = Planning(**flags)
    named = command.source.chosen(Pod, pods, selector, command.source.namespace)
    chosen = list({pod.uid: pod for pod in named}.values())
    sys.exit(not (_rehearse(command, chosen) if command.dry_run else _run(command, chosen)))


class Round(NamedTuple):
    """The result of carrying out one plan."""

    rows: list[Outcome]
    trouble: str = ""
    plan_again: bool = False
    in_vain: bool = True


def _in_rounds(next_round: Callable[[list[Outcome]], Round]) -> tuple[list[Outcome], str]:
    """Plans again while a round asks for that, but never after a pod has gone without a replacement."""
    last, rows = next_round([]), list[Outcome]()
    in_vain = int(last.in_vain)
    while last.plan_again and in_vain < _MOST_IN_VAIN and not any(row.result == outcome.FAILED for row in last.rows):
        say(". ".join(filter(None, (last.trouble, "Planning the rest again"))), aside=True)
        rows += last.rows
        try:
            last = next_round(rows)
        except planning.INTERRUPTIONS as error:
            why = f"No further plan was made: {str(error) or 'the command was interrupted'}"
            last = Round([], ". ".join(filter(None, (last.trouble, why))))
        in_vain = in_vain + 1 if last.in_vain else 0
    return rows + last.rows, last.trouble


def _waiting_among(pods: Sequence[Pod]) -> list[Pod]:
    """Pods that have a node are skipped, so that the command can be run again."""
    waiting = sorted((pod for pod in pods if not pod.node and pod.active), key=lambda pod: pod.key)
    if len(waiting) > _MOST_PODS:
        raise click.ClickException(f"{len(waiting)} pods are waiting, and the limit is {_MOST_PODS} at a time")
    return waiting


def _rehearse(command: Planning, pods: Sequence[Pod]) -> bool:
    if not (waiting := _waiting_among(pods)):
        return _report(command, [], pods, None, "", {})
    plan = _plan(command, command.read(), waiting, {}, [])
    homes = dict(zip((pod.uid for pod in waiting), plan.nodes, strict=False))
    trouble = "" if plan.nodes else "Nothing would be moved"
    return _report(command, list(map(of_move, plan.moves)), pods, plan, trouble, homes)


def _run(command: Planning, pods: Sequence[Pod]) -> bool:
    (session := options.for_acting(command.source)).require_running()
    plans, troubles, left_alone = list[RoomPlan](), list[str](), dict[str, str]()

    def next_round(rows: list[Outcome]) -> Round:
        snapshot = command.read()
        if not (waiting := _waiting_among([now for pod in pods if (now := snapshot.pod(pod.reference))])):
            return Round([])
        plans.append(plan := _plan(command, snapshot, waiting, left_alone, rows))
        if not plan.nodes:
            return Round([], f"{troubles[-1]}. No more is moved" if troubles else "Nothing is moved")
        say(f"Making room, by {planning.with_its_bound(len(plan.moves), plan.fewest_moves)}", aside=True)
        done = _carry_out(session, waiting, plan, command.replan_after, left_alone)
        troubles.append(done.trouble)
        return done

    rows, trouble = _in_rounds(next_round)
    plan = plans[-1] if plans else None
    homes = {pod.uid: now.node for pod in pods if (now := session.client.get(Pod, pod.key)) and now.uid == pod.uid}
    unplaced = [pod for pod in pods if pod.active and not homes.get(pod.uid)]
    trouble = (trouble or f"Pod {unplaced[0].key} has no node") if unplaced else ""
    return _report(command, planning.as_they_ended(rows, complete=not trouble), pods, plan, trouble, homes)


def _plan(
    command: Planning, snapshot: Snapshot, pods: Sequence[Pod], left_alone: Mapping[str, str], moved: Sequence[Outcome]
) -> RoomPlan:
    for pod in pods:
        if why := _beyond_help(pod, snapshot):
            raise click.ClickException(f"no room can be made for pod {pod.key}: {why}")
    measured, now, config = command.measure(snapshot, moved), command.source.now(), command.source.config()

    def plan(untried: Mapping[str, str], effort: Effort) -> RoomPlan:
        barred = {**untried, **left_alone}
        return plan_room(pods, snapshot, now, config, effort, barred, allow_gap=command.allow_gap, measured=measured)

    return command.admitted(snapshot, plan, lambda found: confirm_room(found, snapshot, now, config))


def _beyond_help(pod: Pod, snapshot: Snapshot) -> str:
    if job := snapshot.open_job_for(pod):
        return f"job {job.name} is making room for it already"
    return f"it has the scheduling gate {pod.other_gates[0]}" if pod.other_gates else no_handover(pod, snapshot)


def _carry_out(
    session: Session, pods: Sequence[Pod], plan: RoomPlan, patience: timedelta, left_alone: dict[str, str]
) -> Round:
    """Creates the plan's jobs and follows them. Adds the pods whose moves failed to `left_alone`."""
    busy_at, cause, plan_again = session.now(), "the command failed", False

    def troubled() -> PodMigrationJob | None:
        nonlocal busy_at
        # If no victim is moving, a job that waits for a sibling to be Ready may wait for ever.
        waiting = [job for job in follower.jobs if job.parent_uid and not job.ended]
        if not waiting or any(job.under_way or job.status.reason != _FOR_A_SIBLING for job in waiting):
            busy_at = session.now()
        elif patience and session.now() > busy_at + patience:
            return waiting[0]
        return next((job for job in follower.jobs if _is_in_trouble(job, session.now(), patience)), None)

    cache, ours = session.watch([PodMigrationJob]), set[str]()
    with Progress() as progress:
        follower = Follower(session.client, cache, progress, lambda job: job.parent_uid in ours)
        try:
            for manifest in jobs_for(pods, plan, str(uuid4())):
                ours.add(follower.create(manifest))
            follower.until(lambda: troubled() or not follower.open_jobs(), None)
            cause = culprit.status.message if (culprit := troubled()) else ""
            plan_again = bool(culprit) and not any(job.spec.abort for job in follower.jobs if not job.parent_uid)
        except KeyboardInterrupt:
            cause = "the command was interrupted"
        finally:
            follower.abort_open_jobs(cause)
    children = [job for job in follower.jobs if job.parent_uid]
    children.sort(key=lambda job: (job.move.start_time or job.created, job.name))
    for job in (job for job in children if job.status.phase == FAILED and not job.move.evict_time):
        left_alone[job.pod_uid] = f"Pod {job.spec.pod_ref.key} could not be moved: {job.status.message}"
    homes = {move.pod.uid: move.pod.node for move in plan.moves}
    return Round([of_job(job, homes[job.spec.pod_ref.uid]) for job in children], cause, plan_again)


def _is_in_trouble(job: PodMigrationJob, now: datetime, patience: timedelta) -> bool:
    """Whether the job has failed or is stuck. It would wait for its whole TTL, where another plan might work."""
    if job.ended:
        return not (job.status.phase == SUCCEEDED or (job.parent_uid and job.status.phase == ABORTED))
    if job.parent_uid:
        since = None if job.has_disturbed or makes_progress(job, now) else idle_from(job)
    else:
        since = None if job.status.preempted_pods_ref else without_room_since(job)
    return bool(patience and since and job.status.reason != "Paused" and now > since + patience)


def _report(
    command: Planning,
    rows: Sequence[Outcome],
    pods: Sequence[Pod],
    plan: RoomPlan | None,
    trouble: str,
    homes: Mapping[str, str],
) -> bool:
    output, dry_run = command.output, command.dry_run
    nodes = {pod.uid: pod.node for pod in pods} | dict(homes)
    lines = [*(plan.why if plan else ["No pod is waiting for room"]), *filter(None, [trouble])]
    data: Json = {
        "message": ". ".join(lines),
        "room": plan.room if plan else ENOUGH,
        "waiting": [{"namespace": pod.namespace, "pod": pod.name, "node": nodes[pod.uid]} for pod in pods],
        "fewestMoves": plan.fewest_moves if plan else 0,
    }
    complete = report(rows, output, dry_run=dry_run, complete=not trouble, plan=data)
    if is_data(output):
        return complete
    if plan and plan.moves:
        say(f"The plan has {planning.with_its_bound(len(plan.moves), plan.fewest_moves)}.")
    for pod in (pod for pod in pods if nodes[pod.uid]):
        say(f"Pod {pod.key} {'would get room on' if dry_run and not pod.node else 'is on'} node {nodes[pod.uid]}.")
    for line in lines:
        say(f"{line}.")
    return complete
