"""The command tree. Each command has a module of its name, which is imported only when it is needed."""

import sys
import traceback
from importlib import import_module
from typing import Any

import click
from click.shell_completion import ShellComplete

from berthctl import options
from berthctl.completion import VARIABLE

COMMANDS = {
    "abort": "Abort PodMigrationJobs and NodeDrains, undoing what can still be undone.",
    "audit": "Show what a drain would break, with kubectl and with Berth.",
    "completion": "Print the shell's completion script.",
    "consolidate": "Empty as many nodes as possible, by moving as few pods as possible.",
    "demo": "Empty the same crowded node in a sandbox, with `kubectl drain` and with `berth drain`.",
    "doctor": "Test the installation, and show which guarantees hold in this cluster.",
    "drain": "Cordon nodes, and move each pod into room that is reserved for it first.",
    "explain": "Show why something waits, and what would unblock it.",
    "make-room": "Make room for Pending pods, by moving as few other pods as possible.",
    "manifests": "Print the manifests that install Berth.",
    "migrate": "Reserve room on another node, and then move pods into it.",
    "pause": "Stop all new moves and drains, and remove Berth's scheduling gates.",
    "rebalance": "Run one cycle of a descheduler policy, with a destination for every move.",
    "reserve": "Keep room for a workload, or for any pods with some labels.",
    "resume": "End a pause, or take up a drain that has failed.",
    "run": "Run one of Berth's three processes.",
    "sandbox": "Run a real control plane on this machine, with simulated nodes and Berth installed.",
    "snapshot": "Save the cluster's state to a file, for audits and dry runs with --from.",
    "status": "Show each node's room, the Headrooms, the drains, and the moves in flight.",
    "uninstall": "Stop Berth and undo all that it has done to pods and nodes.",
}
_COULD_NOT_AUDIT = 2
_NO_FILES = ":4"  # kubectl's completion directive: offer no file names.


class _Berth(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Imports the command, and lets a switch be written as in kubectl: `--force=true`, `--dry-run=client`."""
        name, _, rest = super().resolve_command(ctx, args)
        if name is None:
            return None, None, rest
        function = name.replace("-", "_")
        command = getattr(import_module(f"berthctl.{'pause' if name == 'resume' else function}"), function)
        options = (parameter for parameter in command.params if isinstance(parameter, click.Option))
        spellings: dict[str, list[str]] = {}
        for switch in (spelling for option in options if option.is_flag for spelling in option.opts):
            on, off = (("client", "server"), ("none",)) if switch == "--dry-run" else ((), ())
            spellings |= {f"{switch}={word}": [switch] for word in ("true", *on)}
            spellings |= {f"{switch}={word}": [] for word in ("false", *off)}
        return name, command, [word for arg in rest for word in spellings.get(arg, [arg])]

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return self._explaining_failures(ctx)
        except Exception as error:
            if ctx.invoked_subcommand != "audit" or isinstance(error, click.exceptions.Exit | click.UsageError):
                raise
            # Python and click exit with 1, which a pipeline would take for a finding under --fail-on.
            error.show() if isinstance(error, click.ClickException) else traceback.print_exc()
            sys.exit(_COULD_NOT_AUDIT)
        except KeyboardInterrupt:
            if ctx.invoked_subcommand != "audit":
                raise
            sys.exit(_COULD_NOT_AUDIT)

    def _explaining_failures(self, ctx: click.Context) -> Any:
        """Turns an expected failure into a message without a traceback."""
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception as error:
            from berth.kube.errors import ClusterError
            from berth.plan.prices import BadPrice
            from berth.runtime.documents import BadFile
            from berthctl.render.terminal import printable
            from sandbox.errors import SandboxError

            if isinstance(error, ClusterError | BadFile | BadPrice | SandboxError):
                raise click.ClickException("\n".join(map(printable, str(error).splitlines()))) from error
            raise


@click.group(
    cls=_Berth,
    commands=[click.Command(name, short_help=summary) for name, summary in COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="kube-berth", message="%(version)s")
@options.cluster_options
def main() -> None:
    """Berth reserves room first, then moves the pod into it.

    \b
    Examples:
      berth audit
      berth drain node-1 --ignore-daemonsets
      berth migrate web-5d9c7-x2x4k --to node-2 --wait
      berth explain pod web-5d9c7-x2x4k
    """


def complete_for_kubectl() -> None:
    """kubectl runs `kubectl_complete-berth` with the words so far."""
    *words, incomplete = sys.argv[1:] or [""]
    for item in ShellComplete(main, {}, "berth", VARIABLE).get_completions(words, incomplete):
        click.echo(item.value)
    click.echo(_NO_FILES)
