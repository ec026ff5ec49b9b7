"""`berth make-room`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import click

from berth.api import outcome
from berth.api.job import ABORTED, SUCCEEDED, PodMigrationJob
from berth.api.meta import Json
from berth.api.outcome import Outcome
from berth.api.pod import Pod
from berth.api.resources import Amounts
from berth.api.selectors import LabelSelector
from berth.drain.jobs import makes_headway
from berth.drain.status import of_job
from berth.model.snapshot import Snapshot
from berth.move.steps.reserving import without_room_since
from berth.move.verdict.eligibility import no_handover
from berth.move.verdict.limits import idle_from
from berth.plan.making_room import ENOUGH, RoomPlan, jobs_for, judged_again, plan_room
from berthctl import planning
from berthctl.following import Follower, interrupt_once
from berthctl.options import SelectorType, for_acting, names_of, open_source
from berthctl.planning import planning_options
from berthctl.render.outcomes import report
from berthctl.render.terminal import Progress, is_data, say
from berthctl.sources.session import Session
from berthctl.sources.source import Source

_MOST_PODS = 256
_FOR_A_SIBLING = "UnavailablePerWorkloadLimit"


@click.command("make-room")
@click.argument("pods", nargs=-1, metavar="[POD]...", shell_complete=names_of("pod"))
@click.option("-l", "--selector", type=SelectorType(), help="Make room for the Pending pods with these labels.")
@planning_options
def make_room(
    pods: tuple[str, ...],
    selector: "LabelSelector | None",
    plan_for: timedelta | None,
    replan_after: timedelta,
    dry_run: bool,
    files: tuple[Path, ...],
    output: str | None,
    allow_gap: bool,
) -> None:
    """Let Pending pods run, by the fewest moves of others. Each is rehoused first, and it is all or nothing.

    \b
    Examples:
      berth make-room train-0 -n ml --dry-run
      berth make-room -l job-name=train -n ml
    """
    if bool(pods) == bool(selector):
        raise click.UsageError("name the pods, or give --selector, but not both")
    interrupt_once()

    cluster = open_source(files, dry_run=dry_run)
    chosen = list({pod.uid: pod for pod in cluster.chosen(Pod, pods, selector, cluster.namespace)}.values())
    if dry_run:
        sys.exit(not rehearse(cluster, chosen, plan_for, output, allow_gap=allow_gap))
    sys.exit(not run(for_acting(cluster), chosen, plan_for, replan_after, output, allow_gap=allow_gap))


class _Round(NamedTuple):
    rows: list[Outcome]
    trouble: str = ""
    may_try_again: bool = False


def _waiting_among(pods: Sequence[Pod]) -> list[Pod]:
    """Those that have a node need nothing, so that the command can be run again."""
    waiting = sorted((pod for pod in pods if not pod.node and pod.active), key=lambda pod: pod.key)
    if len(waiting) > _MOST_PODS:
        raise click.ClickException(f"{len(waiting)} pods are waiting, and the limit is {_MOST_PODS} at a time")
    return waiting


def rehearse(
    source: Source, pods: Sequence[Pod], plan_for: timedelta | None, output: str | None, *, allow_gap: bool
) -> bool:
    if not (waiting := _waiting_among(pods)):
        return _report([], pods, None, output, "", dry_run=True)
    snapshot = planning.look_at(source)
    plan = _plan(source, snapshot, waiting, plan_for, {}, planning.Measuring(source).take(snapshot), allow_gap)
    homes = dict(zip((pod.uid for pod in waiting), plan.nodes, strict=False))
    trouble = "" if plan.nodes else "Nothing would be moved"
    return _report(planning.rows_of(plan.moves), pods, plan, output, trouble, homes, dry_run=True)


def run(
    session: Session,
    pods: Sequence[Pod],
    plan_for: timedelta | None,
    patience: timedelta,
    output: str | None,
    *,
    allow_gap: bool,
) -> bool:
    session.require_running()
    rows, left_alone, trouble, plan = list[Outcome](), dict[str, str](), "", None
    measuring = planning.Measuring(session)
    for attempt in range(planning.MOST_TRIES_IN_VAIN + 1):
        try:
            snapshot = planning.look_at(session)
            if not (waiting := _waiting_among([now for pod in pods if (now := snapshot.pod(pod.reference))])):
                break
            plan = _plan(session, snapshot, waiting, plan_for, left_alone, measuring.take(snapshot, rows), allow_gap)
        except planning.INTERRUPTIONS as error:
            if not attempt:
                raise
            trouble = f"{trouble}. {planning.cut_short_by(error)}"
            break
        if not plan.nodes:
            trouble = f"{trouble}. No more is moved" if attempt else "Nothing is moved"
            break
        say(f"Making room, by {planning.with_its_bound(len(plan.moves), plan.fewest_moves)}", aside=True)
        its_rows, trouble, may_try_again = _carry_out(session, waiting, plan, patience)
        rows += its_rows
        if not may_try_again or planning.did_harm(its_rows):
            break
        say(f"{trouble}. Planning again", aside=True)
        stayed = {row.key: row.reason for row in its_rows if row.result == outcome.STAYED and row.reason in trouble}
        left_alone |= {p.uid: f"Pod {p.key} has stayed: {stayed[p.key]}" for p in snapshot.pods if p.key in stayed}
    homes = {pod.uid: now.node for pod in pods if (now := session.client.get(Pod, pod.key)) and now.uid == pod.uid}
    unplaced = [pod for pod in pods if pod.active and not homes.get(pod.uid)]
    trouble = (trouble or f"Pod {unplaced[0].key} has no node") if unplaced else ""
    return _report(
        planning.as_they_ended(rows, complete=not trouble), pods, plan, output, trouble, homes, dry_run=False
    )


def _plan(
    source: Source,
    snapshot: Snapshot,
    pods: Sequence[Pod],
    plan_for: timedelta | None,
    left_alone: Mapping[str, str],
    measured: Mapping[str, Amounts],
    allow_gap: bool,
) -> RoomPlan:
    for pod in pods:
        if why := _beyond_help(pod, snapshot):
            raise click.ClickException(f"no room can be made for pod {pod.key}: {why}")
    now, config, effort = source.now(), source.config(), planning.effort_for(plan_for)

    def plan(untried: Mapping[str, str]) -> RoomPlan:
        afresh, barred = replace(effort, spent=0), {**untried, **left_alone}
        return plan_room(pods, snapshot, now, config, afresh, barred, allow_gap=allow_gap, measured=measured)

    return planning.admitted(source, snapshot, plan, lambda found: judged_again(found, snapshot, now, config))


def _beyond_help(pod: Pod, snapshot: Snapshot) -> str:
    if job := snapshot.open_job_for(pod):
        return f"job {job.name} is at it already"
    return f"it waits behind the gate {pod.other_gates[0]}" if pod.other_gates else no_handover(pod, snapshot)


def _carry_out(session: Session, pods: Sequence[Pod], plan: RoomPlan, patience: timedelta) -> _Round:
    cache, jobs, children = session.watch([PodMigrationJob]), list[PodMigrationJob](), dict[str, PodMigrationJob]()
    with Progress() as progress:
        follower = Follower(session.client, cache, progress)

        busy_at = session.now()

        def trouble() -> str:
            nonlocal busy_at
            with cache.reading() as snapshot:
                born = [child for job in jobs for child in snapshot.jobs_started_by(job) if child.uid not in children]
            for child in born:
                children[child.uid] = child
                follower.add(child)
            every = [follower.latest(job) for job in (*jobs, *children.values())]
            # With none of them moving, one that waits for a sibling to be Ready may well wait for ever.
            waiting = [job for job in every if job.parent_uid and not job.ended]
            if not waiting or any(job.under_way or job.status.reason != _FOR_A_SIBLING for job in waiting):
                busy_at = session.now()
            elif patience and session.now() > busy_at + patience:
                return waiting[0].status.message
            return next(filter(None, (_trouble_of(job, session, patience) for job in every)), "")

        cause, may_try_again = "the command failed", False
        try:
            for manifest in jobs_for(pods, plan, str(uuid4())):
                jobs.append(session.client.create(PodMigrationJob, manifest))
                follower.add(jobs[-1])
            follower.until(lambda: bool(trouble()) or not follower.open_jobs(), None)
            cause = trouble()
            may_try_again = bool(cause) and not any(follower.latest(job).spec.abort for job in jobs)
        except KeyboardInterrupt:
            cause = "the command was interrupted"
        finally:
            follower.abort_and_wait(follower.open_jobs(), cause)
            trouble()
    ended = sorted(
        map(follower.latest, children.values()), key=lambda job: (job.move.start_time or job.created, job.name)
    )
    homes = {move.pod.uid: move.pod.node for move in plan.moves}
    return _Round([of_job(job, homes[job.spec.pod_ref.uid]) for job in ended], cause, may_try_again)


def _trouble_of(job: PodMigrationJob, session: Session, patience: timedelta) -> str:
    """A job would wait for its whole TTL where another plan might do."""
    if job.ended:
        return (
            ""
            if job.status.phase == SUCCEEDED or (job.parent_uid and job.status.phase == ABORTED)
            else job.status.message
        )
    if job.parent_uid:
        since = None if job.has_disturbed or makes_headway(job, session.now()) else idle_from(job)
    else:
        since = None if job.status.preempted_pods_ref else without_room_since(job)
    stuck = patience and since and job.status.reason != "Paused" and session.now() > since + patience
    return job.status.message if stuck else ""


def _report(
    rows: Sequence[Outcome],
    pods: Sequence[Pod],
    plan: RoomPlan | None,
    output: str | None,
    trouble: str,
    homes: Mapping[str, str] | None = None,
    *,
    dry_run: bool,
) -> bool:
    nodes = {pod.uid: pod.node for pod in pods} | dict(homes or {})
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
