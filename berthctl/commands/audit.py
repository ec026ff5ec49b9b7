"""`berth audit` and `berth snapshot`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from berthctl.commands.cluster import cluster_options, connect, from_option, given_namespace, names_of, source
from berthctl.terminal import options

if TYPE_CHECKING:
    from berth.api.selectors import LabelSelector

_TROUBLES = ("down", "stranded", "lost", "blocks", "gap", "stays", "preempts")


def _troubles(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> frozenset[str]:
    words = frozenset(word.strip().lower() for value in values for word in value.split(","))
    if unknown := sorted(words.difference(_TROUBLES)):
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(_TROUBLES)}")
    return words


@click.command()
@click.argument("nodes", nargs=-1, metavar="[NODE]...", shell_complete=names_of("node"))
@click.option("-l", "--selector", type=options.SelectorType(), help="Judge the nodes with these labels.")
@click.option("--together", is_flag=True, help="Judge the nodes as leaving at once, and not each alone.")
@click.option("--admission", is_flag=True, help="Also ask, by dry runs, whether each workload's next pod is admitted.")
@click.option(
    "--fail-on",
    multiple=True,
    callback=_troubles,
    metavar="OUTCOME,...",
    help=f"Exit with 1 if a pod has one of: {', '.join(_TROUBLES)}.",
)
@from_option
@options.output_option("json", "yaml", "wide", "html")
@cluster_options
def audit(
    nodes: tuple[str, ...],
    selector: "LabelSelector | None",
    together: bool,
    admission: bool,
    fail_on: frozenset[str],
    files: tuple[Path, ...],
    output: str | None,
) -> None:
    """Tell what a drain would break, with kubectl and with Berth. It needs nothing installed, and writes nothing.

    With --namespace, it shows only that namespace's pods.

    \b
    Examples:
      berth audit
      berth audit -l topology.kubernetes.io/zone=a --together
      berth audit -o html > report.html
      berth audit --from cluster.json --fail-on down,stranded
    """
    if nodes and selector:
        raise click.UsageError("name the nodes, or give --selector, but not both")
    if admission and files:
        raise click.UsageError("--admission asks a cluster, so it does not go with --from")
    from berthctl import audit as auditing

    found = auditing.examine(source(files), nodes, selector, given_namespace(), together=together, admission=admission)
    auditing.show(found, output)
    sys.exit(1 if auditing.has_any(found, fail_on) else 0)


@click.command()
@cluster_options
def snapshot() -> None:
    """Print what Berth's rules read of the cluster, for --from. It has no environment, command or Secret in it.

    \b
    Example:
      berth snapshot > cluster.json
    """
    from berthctl.snapshot import write_snapshot

    write_snapshot(connect(), sys.stdout.buffer)
