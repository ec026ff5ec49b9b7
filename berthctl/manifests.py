"""`berth manifests`."""

import click

from manifests import BASE, WITH_EXTENDER
from manifests.rendering import render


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

    click.echo(yaml.safe_dump_all(render(WITH_EXTENDER if extender else BASE, image), sort_keys=False), nl=False)
