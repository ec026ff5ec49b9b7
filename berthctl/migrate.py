"""`berth migrate`."""

from collections.abc import Sequence
from datetime import timedelta

import click

from berth.api import keys
from berth.api.core import Node
from berth.api.job import SUCCEEDED, PodMigrationJob
from berth.api.meta import Json
from berth.api.pod import Pod
from berth.api.schemas.kinds import read_job
from berth.api.selectors import LabelSelector, NodeSelector
from berth.api.times import format_duration
from berth.cluster.kinds import type_fields
from berth.rules.drains.rows import of_job
from berth.rules.moves.asking import job_for
from berth.rules.moves.forecast import Forecast
from berthctl import outcomes
from berthctl.following import Follower
from berthctl.session import Session
from berthctl.source import FOR_MOVES, Source
from berthctl.terminal.output import Progress, is_data, print_manifests, say

Request = tuple[Pod, Json]


def requests_for(
    session: Source,
    pods: Sequence[Pod],
    to: str | None,
    labels: LabelSelector | None,
    mode: str,
    ttl: timedelta | None,
) -> list[Request]:
    destination = NodeSelector.labelled(*labels.requirements) if labels else None
    if to:
        destination = NodeSelector.named("In", session.named(Node, to).name)
    if there := next((pod for pod in pods if pod.node == to), None):
        raise click.ClickException(f"pod {there.key} is on node {to} already")
    spec = {"mode": mode, "ttl": None if ttl is None else format_duration(ttl)}
    return [(pod, job_for(pod, "migrate", spec, {keys.PLANNED_NODE: to} if to else {}, to=destination)) for pod in pods]


def rehearse(session: Source, requests: Sequence[Request], output: str | None) -> bool:
    if is_data(output):
        print_manifests([type_fields(PodMigrationJob) | manifest for _, manifest in requests], output)
        return True
    snapshot = session.add_previews(session.read(FOR_MOVES), (pod for pod, _ in requests))
    forecast = Forecast.after_open_jobs(snapshot, session.now(), session.config())
    rows = [outcomes.of_verdict(pod.reference, pod.node, forecast.play(read_job(job), pod)) for pod, job in requests]
    return outcomes.report(rows, output, dry_run=True)


def start(session: Session, requests: Sequence[Request], output: str | None) -> bool:
    created = [session.client.create_json(PodMigrationJob, manifest) for _, manifest in requests]
    if is_data(output):
        print_manifests(created, output)
    else:
        for job in created:
            say(f"podmigrationjob/{job['metadata']['name']} created")
    return True


def start_and_wait(session: Session, requests: Sequence[Request], timeout: timedelta, output: str | None) -> bool:
    jobs: list[tuple[PodMigrationJob, str]] = []
    with Progress() as progress:
        follower = Follower(session.client, session.watch([PodMigrationJob]), progress)
        cause = "the command failed"
        try:
            for pod, manifest in requests:
                jobs.append((job := session.client.create(PodMigrationJob, manifest), pod.node))
                follower.add(job)
            follower.until(lambda: not follower.open_jobs(), timeout)
            cause = "the command timed out"
        except KeyboardInterrupt:
            cause = "the command was interrupted"
            say("interrupted", aside=True)
        finally:
            follower.abort_and_wait(follower.open_jobs(), cause)
    outcomes.report([of_job(follower.latest(job), node) for job, node in jobs], output, dry_run=False)
    return len(jobs) == len(requests) and all(follower.latest(job).status.phase == SUCCEEDED for job, _ in jobs)
