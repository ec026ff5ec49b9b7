"""`berth migrate`."""

import sys
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import click

from berth.api import keys
from berth.api.core import Node
from berth.api.job import SUCCEEDED, PodMigrationJob
from berth.api.move_policy import WAIVER
from berth.api.pod import Pod
from berth.api.selectors import LabelSelector, NodeSelector
from berth.api.times import format_duration
from berth.drain.status import of_job
from berth.kube.kinds import type_fields
from berth.move.verdict.request import MoveRequest
from berth.plan.forecast import Forecast, Move
from berthctl import options
from berthctl.following import Follower, interrupt_once
from berthctl.render.outcomes import of_move, report
from berthctl.render.terminal import Progress, is_data, print_manifests, say
from berthctl.sources.session import Session
from berthctl.sources.source import FOR_MOVES, Source


@click.command()
@click.argument("pods", nargs=-1, metavar="[POD]...", shell_complete=options.names_of("pod"))
@options.selector_option("Move the pods with these labels.")
@click.option("--to", metavar="NODE", shell_complete=options.names_of("node"), help="The destination.")
@click.option("--to-selector", type=options.SelectorType(), help="The labels that the destination must have.")
@options.mode_option
@options.ttl_option
@options.ignore_move_policies_option
@click.option("--wait", is_flag=True, help="Follow the moves, and fail unless all succeed. Ctrl-C aborts them.")
@options.timeout_option
@options.dry_run_options
def migrate(
    pods: tuple[str, ...],
    selector: LabelSelector | None,
    to: str | None,
    to_selector: LabelSelector | None,
    mode: str,
    ttl: timedelta | None,
    ignore_move_policies: bool,
    wait: bool,
    timeout: timedelta,
    dry_run: bool,
    output: str | None,
    files: tuple[Path, ...],
) -> None:
    """Reserve room on another node, and then move pods into it.

    \b
    Examples:
      berth migrate web-5d9c7-x2x4k --wait
      berth migrate db-0 -n shop --to-selector disk=ssd --dry-run
    """
    options.require_names_or_selector("pods", pods, selector)
    if sum(map(bool, (to, to_selector, mode == "EvictDirectly"))) > 1:
        raise click.UsageError("give only one of --to, --to-selector and --mode EvictDirectly")
    interrupt_once()

    source = options.open_source(files, dry_run=dry_run)
    chosen = source.chosen(Pod, pods, selector, source.namespace)
    nodes = NodeSelector.labelled(*to_selector.requirements) if to_selector else None
    nodes = NodeSelector.named("In", source.named(Node, to).name) if to else nodes
    if there := next((pod for pod in chosen if pod.node == to), None):
        raise click.ClickException(f"pod {there.key} is on node {to} already")
    lasting = "" if ttl is None else format_duration(ttl)
    waived = [WAIVER] * ignore_move_policies
    request = MoveRequest("migrate", mode, nodes, waived=waived, ttl=lasting, annotations={keys.PLANNED_NODE: to or ""})
    if dry_run:
        sys.exit(not _rehearse(source, request, chosen, output))
    (session := options.for_acting(source)).require_running()
    if wait or timeout:
        sys.exit(not _start_and_wait(session, request, chosen, timeout, output))
    created = [session.client.create_json(PodMigrationJob, request.manifest(pod)) for pod in chosen]
    if is_data(output):
        print_manifests(created, output)
    for job in () if is_data(output) else created:
        say(f"podmigrationjob/{job['metadata']['name']} created")


def _rehearse(source: Source, request: MoveRequest, pods: Sequence[Pod], output: str | None) -> bool:
    if is_data(output):
        print_manifests([type_fields(PodMigrationJob) | request.manifest(pod) for pod in pods], output)
        return True
    snapshot = source.add_previews(source.read(FOR_MOVES), pods)
    forecast = Forecast.after_open_jobs(snapshot, source.now(), source.config())
    return report([of_move(Move.of(pod, forecast.play(request, pod))) for pod in pods], output, dry_run=True)


def _start_and_wait(
    session: Session, request: MoveRequest, pods: Sequence[Pod], timeout: timedelta, output: str | None
) -> bool:
    cache = session.watch([PodMigrationJob])
    with Progress() as progress:
        follower, cause = Follower(session.client, cache, progress, lambda _: False), "the command failed"
        try:
            for pod in pods:
                follower.create(request.manifest(pod))
            follower.until(lambda: not follower.open_jobs(), timeout)
            cause = "the command timed out"
        except KeyboardInterrupt:
            cause = "the command was interrupted"
            say("interrupted", aside=True)
        finally:
            follower.abort_open_jobs(cause)
    report([of_job(job, pod.node) for job, pod in zip(follower.jobs, pods, strict=False)], output, dry_run=False)
    return sum(job.status.phase == SUCCEEDED for job in follower.jobs) == len(pods)
