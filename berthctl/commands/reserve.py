"""`berth reserve`."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from berthctl.commands import cluster
from berthctl.commands.cluster import cluster_options, from_option
from berthctl.terminal import options
from berthctl.terminal.options import DurationType, SelectorType

if TYPE_CHECKING:
    from berth.api.selectors import LabelSelector
    from berthctl.source import Source


@click.command()
@click.argument("workload", required=False, metavar="[TYPE/NAME]")
@click.option("-f", "--filename", type=Path, help="A workload's manifest, for one that does not exist yet.")
@click.option("--requests", metavar="cpu=2,...", help="The room for each pod; needs --selector.")
@click.option(
    "-l", "--selector", type=SelectorType(), help="With --requests: the pods in the namespace that may use it."
)
@click.option("--name", help="By default, the workload's.")
@click.option(
    "--count", type=click.IntRange(1, 5000), help="Pods to keep room for. By default 1, or a Job's parallelism."
)
@click.option("--shared", is_flag=True, help="Keep the room for good: it returns whenever its pod ends.")
@click.option(
    "--spare",
    type=click.IntRange(0, 1000),
    help="Always keep room for so many more replicas, by a Headroom. 0 removes it.",
)
@click.option("--all-or-nothing", is_flag=True, help="Keep no room unless there is some for every pod.")
@click.option("--ttl", type=DurationType(), help="How long to keep it. By default 24h; 0 is for ever.")
@click.option("--until", metavar="TIME", help="Keep it until 23:30, say, or until 2030-01-31T23:30:00Z.")
@click.option("--wait", is_flag=True, help="Fail unless all the room is held within --timeout.")
@click.option("--timeout", type=DurationType(), default="5m", show_default=True, help="For --wait.")
@options.dry_run_option()
@from_option
@options.output_option()
@cluster_options
def reserve(
    workload: str | None,
    filename: Path | None,
    requests: str | None,
    selector: "LabelSelector | None",
    name: str | None,
    count: int | None,
    shared: bool,
    ttl: timedelta | None,
    until: str | None,
    wait: bool,
    timeout: timedelta,
    dry_run: bool,
    output: str | None,
    files: tuple[Path, ...] = (),
    spare: int | None = None,
    all_or_nothing: bool = False,
) -> None:
    """Keep room for a Deployment, StatefulSet, Job or CronJob, or for any pods with some labels.

    \b
    Examples:
      berth reserve cronjob/train --until 06:00
      berth reserve deployment/web --spare 2
      berth reserve job/train --all-or-nothing
      berth reserve --requests cpu=4,memory=8Gi -l app=web --dry-run -o yaml
    """
    if sum(map(bool, (workload, filename, requests))) != 1 or bool(requests) != bool(selector):
        raise click.UsageError("give TYPE/NAME, or --filename, or both --requests and --selector")
    if ttl is not None and until:
        raise click.UsageError("give --ttl or --until, but not both")
    if spare is not None:
        if requests or count or shared or until or all_or_nothing or ttl is not None:
            raise click.UsageError(
                "--spare goes with none of --requests, --count, --shared, --ttl, --until and --all-or-nothing"
            )
        found_in = cluster.source(files, dry_run=dry_run, keep_manifests=True)
        _keep_spare(
            found_in, filename or workload or "", name, spare, timeout if wait else None, output, dry_run=dry_run
        )
        return
    from berth.api.times import format_duration, format_second
    from berthctl import reserve as reserving

    spec: dict[str, object] = {"allocateOnce": not shared}
    if until:
        spec["expires"] = format_second(reserving.moment(until, datetime.now().astimezone()))
    if ttl is not None:
        spec["ttl"] = format_duration(ttl)
    session = cluster.source(files, dry_run=dry_run, keep_manifests=True)
    if requests and selector:
        source = reserving.from_requests(requests, selector, session.namespace)
    else:
        source = (
            reserving.from_file(filename, session.namespace)
            if filename
            else reserving.from_cluster(session, workload or "")
        )
    manifests = reserving.manifests_for(source, name or source.name, count or source.count, spec, gang=all_or_nothing)
    reserving.submit(session, manifests, output, dry_run=dry_run)
    if wait and not dry_run:
        reserving.wait_until_held(
            cluster.for_acting(session), [manifest["metadata"]["name"] for manifest in manifests], timeout
        )


def _keep_spare(
    source: "Source",
    given: Path | str,
    name: str | None,
    count: int,
    timeout: timedelta | None,
    output: str | None,
    *,
    dry_run: bool,
) -> None:
    from berthctl import reserve as reserving
    from berthctl.spare import keep_spare, wait_for_spares

    if isinstance(given, Path):
        workload = reserving.from_file(given, source.namespace).owner.controller
    elif count:
        workload = reserving.from_cluster(source, given).owner.controller
    else:  # The workload may be gone already.
        workload = reserving.named(given, source.namespace)
    assert workload is not None
    key = keep_spare(source, workload, name, count, output, dry_run=dry_run)
    if count and timeout is not None and not dry_run:
        wait_for_spares(cluster.for_acting(source), key, timeout)
