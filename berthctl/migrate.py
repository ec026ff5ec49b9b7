"""`berth migrate`."""

import sys
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import click

from berth.api import keys
from berth.api.core import Node
from berth.api.job import SUCCEEDED, PodMigrationJob
from berth.api.meta import Json
from berth.api.pod import Pod
from berth.api.schemas.kinds import read_job
from berth.api.selectors import LabelSelector, NodeSelector
from berth.api.times import format_duration
from berth.drain.status import of_job
from berth.kube.kinds import type_fields
from berth.move.verdict.request import job_for
from berth.plan.forecast import Forecast
from berthctl import options
from berthctl.following import Follower, interrupt_once
from berthctl.options import (
    SelectorType,
    cluster_options,
    for_acting,
    from_option,
    names_of,
    open_source,
    timeout_option,
    ttl_option,
)
from berthctl.render import outcomes
from berthctl.render.terminal import Progress, is_data, print_manifests, say
from berthctl.sources.session import Session
from berthctl.sources.source import FOR_MOVES, Source

Request = tuple[Pod, Json]


@click.command()
@click.argument("pods", nargs=-1, metavar="[POD]...", shell_complete=names_of("pod"))
@click.option("-l", "--selector", type=SelectorType(), help="Move the pods with these labels.")
@click.option("--to", metavar="NODE", shell_complete=names_of("node"), help="The destination.")
@click.option("--to-selector", type=SelectorType(), help="The labels that the destination must have.")
@options.mode_option()
@ttl_option
@click.option("--wait", is_flag=True, help="Follow the moves, and fail unless all succeed. Ctrl-C aborts them.")
@timeout_option
@options.dry_run_option()
@from_option
@options.output_option()
@cluster_options
def migrate(
    pods: tuple[str, ...],
    selector: "LabelSelector | None",
    to: str | None,
    to_selector: "LabelSelector | None",
    mode: str,
    ttl: timedelta | None,
    wait: bool,
    timeout: timedelta,
    dry_run: bool,
    output: str | None,
    files: tuple[Path, ...] = (),
) -> None:
    """Move pods to another node, room first.

    \b
    Examples:
      berth migrate web-5d9c7-x2x4k --wait
      berth migrate db-0 -n shop --to-selector disk=ssd --dry-run
    """
    if bool(pods) == bool(selector):
        raise click.UsageError("name the pods, or give --selector, but not both")
    if sum(map(bool, (to, to_selector, mode == "EvictDirectly"))) > 1:
        raise click.UsageError("give only one of --to, --to-selector and --mode EvictDirectly")
    interrupt_once()

    cluster = open_source(files, dry_run=dry_run)
    chosen = cluster.chosen(Pod, pods, selector, cluster.namespace)
    requests = requests_for(cluster, chosen, to, to_selector, mode, ttl)
    if dry_run:
        well = rehearse(cluster, requests, output)
    else:
        (session := for_acting(cluster)).require_running()
        well = (
            start_and_wait(session, requests, timeout, output) if wait or timeout else start(session, requests, output)
        )
    sys.exit(0 if well else 1)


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
