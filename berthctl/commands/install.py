"""`berth manifests` and `berth uninstall`."""

import click

from berthctl.commands.cluster import cluster_options, connect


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
@cluster_options
def uninstall() -> None:
    """Stop Berth and undo all that it has done to pods and nodes, even with its controllers gone.

    Reservations, jobs and the other manifests stay, without effect, for you to delete.

    \b
    Example:
      berth uninstall && kubectl delete -k manifests/extender --ignore-not-found
    """
    from berthctl.uninstall import uninstall as remove

    for step in remove(connect().client):
        click.echo(step)
