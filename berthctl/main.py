"""The command tree. Commands import what they need when they run, so that `--help` is quick."""

import sys

import click
from click.shell_completion import ShellComplete

from berthctl.commands import audit, install, look, move, operate, plan, rebalance, reserve, run, sandbox
from berthctl.commands.cluster import cluster_options
from berthctl.commands.completion import VARIABLE, completion
from berthctl.terminal.errors import ClearErrors

_NO_FILES = ":4"  # kubectl's directive.


@click.group(cls=ClearErrors, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="kube-berth", message="%(version)s")
@cluster_options
def main() -> None:
    """Berth reserves room first, then moves the pod into it.

    \b
    Examples:
      berth audit
      berth drain node-1 --ignore-daemonsets
      berth migrate web-5d9c7-x2x4k --to node-2 --wait
      berth explain pod web-5d9c7-x2x4k
    """


for command in (
    *(audit.audit, audit.snapshot, plan.consolidate, plan.make_room),
    *(move.drain, move.migrate, move.abort, rebalance.rebalance, reserve.reserve, look.status, look.explain),
    *(
        operate.pause,
        operate.resume,
        operate.doctor,
        install.manifests,
        install.uninstall,
        sandbox.demo,
        sandbox.sandbox,
        run.run,
        completion,
    ),
):
    main.add_command(command)


def complete_for_kubectl() -> None:
    """kubectl runs `kubectl_complete-berth` with the words so far."""
    *words, incomplete = sys.argv[1:] or [""]
    for item in ShellComplete(main, {}, "berth", VARIABLE).get_completions(words, incomplete):
        click.echo(item.value)
    click.echo(_NO_FILES)
