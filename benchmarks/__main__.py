"""`make bench`."""

import logging
import sys

import click

from benchmarks import draining, handover, planning, report, scale, throughput, traffic
from benchmarks.figures import Figure
from benchmarks.run import Run
from sandbox import defaults
from sandbox.errors import SandboxError

_BENCHMARKS = {
    "throughput": throughput.measure,
    "handover": handover.measure,
    "draining": draining.measure,
    "scale": scale.measure,
    "planning": planning.measure,
}
_TRAFFIC = "traffic"


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([_TRAFFIC, *_BENCHMARKS]))
@click.option("--repeats", type=click.IntRange(min=1), default=5, help="Pairs of measurements for each figure.")
@click.option("--kubernetes", default=defaults.KUBERNETES, help="The control plane's version.")
@click.option("--publish", is_flag=True, help="Put the figures and their chart into docs/.")
def main(names: tuple[str, ...], repeats: int, kubernetes: str, publish: bool) -> None:
    """Run all benchmarks, or the named ones. The exit status is 1 if a target is missed."""
    timed = [name for name in names or _BENCHMARKS if name != _TRAFFIC]
    if publish and names and timed:
        raise click.UsageError(f"--publish takes a table's figures from one run, so name no benchmark, or {_TRAFFIC}")
    logging.disable()  # Watches complain when their sandbox stops.
    run = Run(repeats, kubernetes)
    try:
        if not names or _TRAFFIC in names:
            _count_failed_requests(run, publish, asked_for=bool(names))
        figures = _time(timed, run, publish) if timed else []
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


def _time(names: list[str], run: Run, publish: bool) -> list[Figure]:
    click.echo(report.HEADER)
    figures = []
    for figure in (figure for name in names for figure in _BENCHMARKS[name](run)):
        figures.append(figure)
        click.echo(report.row(figure))
    if publish:
        report.publish(figures)
    return figures


if __name__ == "__main__":
    main()
