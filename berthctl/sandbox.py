"""`berth sandbox`."""

import time
from contextlib import suppress
from pathlib import Path

import click

from berthctl.following import interrupt_once
from sandbox import defaults

kubernetes_option = click.option(
    "--kubernetes", default=defaults.KUBERNETES, show_default=True, help="The version of Kubernetes to run."
)


@click.group()
def sandbox() -> None:
    """Run a real control plane on this machine, with simulated nodes and Berth installed."""


@sandbox.command()
@click.option("--dir", "directory", type=Path, required=True, help="Where kubeconfig, logs/ and pids/ go.")
@click.option(
    "--nodes",
    type=click.IntRange(min=0),
    default=defaults.NODES,
    show_default=True,
    help="How many nodes to start with.",
)
@click.option("--extender/--no-extender", default=True, help="Whether the scheduler calls Berth's extender.")
@kubernetes_option
@click.option("--config", type=Path, help="Berth's configuration file.")
def up(directory: Path, nodes: int, extender: bool, kubernetes: str, config: Path | None) -> None:
    """Start a new cluster, print a line that starts with `ready`, and run until Ctrl-C or SIGTERM.

    \b
    Example:
      berth sandbox up --dir /tmp/berth --nodes 5
      kubectl --kubeconfig /tmp/berth/kubeconfig get nodes
    """
    interrupt_once()
    with suppress(KeyboardInterrupt):
        from sandbox.cluster import Options, running

        with running(directory, Options(nodes, extender, kubernetes, config)) as box:
            click.echo(f"ready: export KUBECONFIG={box.plane.kubeconfig}")
            while True:
                time.sleep(0.5)
                box.processes.check()
