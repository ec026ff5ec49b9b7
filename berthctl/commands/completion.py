"""Shell completion, for `berth` and for `kubectl berth`."""

import sys
from collections.abc import Callable

import click
from click.shell_completion import ShellComplete, get_completion_class

from berthctl.terminal.options import session

_VARIABLE = "_BERTH_COMPLETE"
_NO_FILES = ":4"  # kubectl's directive.


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the shell's completion script. kubectl completes `kubectl berth` by itself.

    \b
    Example:
      source <(berth completion bash)
    """
    if completer := get_completion_class(shell):
        click.echo(completer(ctx.find_root().command, {}, "berth", _VARIABLE).source())


def names_of(kind: str = "") -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Completes from the cluster. Without a kind, the command's `kind` argument gives it."""

    def complete(ctx: click.Context, _: click.Parameter, prefix: str) -> list[str]:
        from berth.cluster.errors import ClusterError
        from berthctl.session import KINDS_BY_WORD

        word = kind or ctx.params.get("kind", "")
        try:
            connection = session(ctx)
            found = connection.client.list(KINDS_BY_WORD[word], connection.namespace if word == "pod" else "")
        except (ClusterError, KeyError):
            return []
        return [obj.name for obj in found if obj.name.startswith(prefix)]

    return complete


def complete_for_kubectl() -> None:
    """kubectl runs `kubectl_complete-berth` with the words so far."""
    from berthctl.main import main

    *words, incomplete = sys.argv[1:] or [""]
    for item in ShellComplete(main, {}, "berth", _VARIABLE).get_completions(words, incomplete):
        click.echo(item.value)
    click.echo(_NO_FILES)
