"""`make bench`."""

import logging
import sys

import click

from benchmarks import draining, handover, planning, report, scale, throughput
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


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(_BENCHMARKS)))
@click.option("--repeats", type=click.IntRange(min=1), default=5, help="Pairs of measurements for each figure.")
@click.option("--kubernetes", default=defaults.KUBERNETES, help="The control plane's version.")
@click.option("--publish", is_flag=True, help="Put the figures and their chart into docs/.")
def main(names: tuple[str, ...], repeats: int, kubernetes: str, publish: bool) -> None:
    """Run all benchmarks, or the named ones. The exit status is 1 if a target is missed."""
    if publish and names:
        raise click.UsageError("--publish takes all the figures from one run, so name no benchmark")
    logging.disable()  # Watches complain when their sandbox stops.
    click.echo(report.HEADER)
    figures = []
    try:
        for figure in (
            figure for name in names or _BENCHMARKS for figure in _BENCHMARKS[name](Run(repeats, kubernetes))
        ):
            figures.append(figure)
            click.echo(report.row(figure))
    except SandboxError as error:
        raise click.ClickException(str(error)) from error
    if publish:
        report.publish(figures)
    sys.exit(any(figure.missed for figure in figures))


if __name__ == "__main__":
    main()
