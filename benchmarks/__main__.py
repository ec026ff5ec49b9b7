"""`make bench`."""

import logging
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import click

from benchmarks import (
    auditing,
    day,
    draining,
    handover,
    packing,
    planning,
    real_nodes,
    report,
    rolling,
    scale,
    throughput,
    traffic,
)
from benchmarks.figures import Figure
from benchmarks.run import Run
from sandbox import defaults
from sandbox.errors import SandboxError

_BENCHMARKS = {
    "throughput": throughput.measure,
    "handover": handover.measure,
    "draining": draining.measure,
    "surging": real_nodes.measure,
    "scale": scale.measure,
    "planning": planning.measure,
}
_FROM_FILES = {"auditing": auditing.measure, "packing": packing.measure, "rolling": rolling.measure, "day": day.measure}
_TRAFFIC = "traffic"


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([_TRAFFIC, *_BENCHMARKS, *_FROM_FILES]))
@click.option("--repeats", type=click.IntRange(min=1), default=5, help="Pairs of measurements for each figure.")
@click.option("--kubernetes", default=defaults.KUBERNETES, help="The control plane's version.")
@click.option(
    "--clusters",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of published clusters, in place of a generated one.",
)
@click.option(
    "--earlier",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="A checkout of an earlier release, to time its audit and its largest plan too.",
)
@click.option("--publish", is_flag=True, help="Put the figures and their chart into docs/.")
def main(
    names: tuple[str, ...], repeats: int, kubernetes: str, clusters: Path | None, earlier: Path | None, publish: bool
) -> None:
    """Run all benchmarks, or the named ones. The exit status is 1 if a target is missed."""
    timed = [name for name in _BENCHMARKS if name in names or not names]
    if not names and os.geteuid():
        click.echo("surging is left out: real nodes need root", err=True)
        timed.remove("surging")
    if earlier and not (earlier / "berthctl").is_dir():
        raise click.BadParameter(f"{earlier} is no checkout of Berth", param_hint="--earlier")
    if publish and names and 0 < len(timed) < len(_BENCHMARKS):
        raise click.UsageError(f"--publish takes a table from one run, so name all or none of {', '.join(_BENCHMARKS)}")
    logging.disable()  # Watches complain when their sandbox stops.
    run = Run(repeats, kubernetes, clusters, earlier)
    try:
        if not names or _TRAFFIC in names:
            _count_failed_requests(run, publish, asked_for=bool(names))
        figures = _shown(figure for name in timed for figure in _BENCHMARKS[name](run)) if timed else []
        if publish and figures:
            report.publish(figures)
        for name in (name for name in names or _FROM_FILES if name in _FROM_FILES):
            figures += (its_own := _shown(_FROM_FILES[name](run)))
            if publish and clusters:
                report.publish_table(name, report.table(its_own))
    except SandboxError as error:
        raise click.ClickException(str(error)) from error
    sys.exit(any(figure.missed for figure in figures))


def _count_failed_requests(run: Run, publish: bool, *, asked_for: bool) -> None:
    try:
        table = traffic.table(traffic.measure(run))
    except SandboxError as error:
        if asked_for:
            raise
        click.echo(f"{_TRAFFIC} is left out: {error}", err=True)  # The other parts need no root.
        return
    click.echo(f"Failed requests:\n{table}\n")
    if publish:
        report.publish_table(_TRAFFIC, table)


def _shown(measured: Iterable[Figure]) -> list[Figure]:
    click.echo(report.HEADER)
    figures = []
    for figure in measured:
        figures.append(figure)
        click.echo(report.row(figure))
    return figures


if __name__ == "__main__":
    main()
