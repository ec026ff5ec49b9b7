"""`berth manifests` and `berth remove_berth`."""

from datetime import timedelta

import click

from berthctl.commands.cluster import cluster_options, connect
from berthctl.terminal import options
from berthctl.terminal.signals import interrupt_once


@click.command()
@click.option("--image", required=True, help="The image that was built from Berth's Dockerfile.")
@click.option("--extender", is_flag=True, help="Include the scheduler extender.")
def manifests(image: str, extender: bool) -> None:
    """Print the manifests that install Berth.

    \b
    Example:
      berth manifests --image registry.example.com/berth:0.1.0 | kubectl apply --server-side -f -
    """
    import yaml

    from manifests import BASE, WITH_EXTENDER
    from manifests.rendering import render

    click.echo(yaml.safe_dump_all(render(WITH_EXTENDER if extender else BASE, image), sort_keys=False), nl=False)


@click.command()
@click.option(
    "--timeout",
    type=options.DurationType(),
    default="90s",
    show_default=True,
    help="How long to wait for the replacements of pods that have been evicted. 0 is no limit.",
)
@click.option("--force", is_flag=True, help="Go on after that, and give up the room that is held for them.")
@cluster_options
def uninstall(timeout: timedelta, force: bool) -> None:
    """Stop Berth and undo all that it has done to pods and nodes, even with its controllers gone.

    A move that has evicted its pod is finished first; if it cannot be, nothing is removed.
    Reservations, jobs and the other manifests stay, without effect, for you to delete.

    \b
    Example:
      berth uninstall && kubectl delete -k manifests/extender --ignore-not-found
    """
    interrupt_once()
    from berthctl.uninstall import remove_berth

    for step in remove_berth(connect().client, timeout, force=force):
        click.echo(step)
