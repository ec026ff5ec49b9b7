"""`berth status` and `berth explain`."""

from typing import TYPE_CHECKING

import click

from berthctl.commands.cluster import cluster_options, connect, names_of
from berthctl.terminal import options

if TYPE_CHECKING:
    from berth.api.selectors import LabelSelector


@click.command()
@click.option("-l", "--selector", type=options.SelectorType(), help="Only the nodes with these labels.")
@options.output_option()
@cluster_options
def status(selector: "LabelSelector | None", output: str | None) -> None:
    """Show each node's used, reserved and free room, the Headrooms, the drains, and the moves in flight.

    Used is what pods request. Where the metrics API answers, what they really take is shown beside it.

    \b
    Examples:
      berth status
      berth status -l pool=gpu -o wide
    """
    from berth.api.core import Node
    from berth.api.drain import NodeDrain
    from berth.api.headroom import Headroom
    from berth.api.pod import Pod
    from berthctl.source import OURS
    from berthctl.status import measured_use, show_status

    (session := connect()).require_berth()
    snapshot = session.read((*OURS, NodeDrain, Headroom, Node, Pod))
    show_status(snapshot, selector, output, measured_use(session))


@click.command()
@click.argument(
    "kind", type=click.Choice(["pod", "reservation", "job", "node", "drain", "headroom"], case_sensitive=False)
)
@click.argument("name", shell_complete=names_of())
@options.output_option()
@cluster_options
def explain(kind: str, name: str, output: str | None) -> None:
    """Tell why a pod, a Reservation, a PodMigrationJob, a NodeDrain or a Headroom waits, and what would unblock it.

    For a node, it tells whether it is safe to power off, and what a drain would leave on it.

    \b
    Examples:
      berth explain pod web-5d9c7-x2x4k -n shop
      berth explain job move-web
      berth explain node node-1
      berth explain drain kernel-upgrade
    """
    from berthctl.explain import show_explanation

    show_explanation(connect(), kind, name, output)
