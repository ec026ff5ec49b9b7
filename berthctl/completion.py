"""Shell completion, for `berth` and for `kubectl berth`."""

import click
from click.shell_completion import get_completion_class

VARIABLE = "_BERTH_COMPLETE"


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
        click.echo(completer(ctx.find_root().command, {}, "berth", VARIABLE).source())
