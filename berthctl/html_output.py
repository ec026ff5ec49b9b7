"""`-o html`, for the commands that can print a page."""

from collections.abc import Callable

import click

HTML = "html"


def with_a_page(help_: str) -> Callable[[click.Command], click.Command]:
    """Adds html to the formats of a command's --output."""

    def add(command: click.Command) -> click.Command:
        (option,) = (each for each in command.params if each.name == "output")
        assert isinstance(option, click.Option)
        assert isinstance(option.type, click.Choice)
        option.type, option.help = click.Choice((*option.type.choices, HTML)), help_
        return command

    return add


def refuse_a_page_of_a_real_run(output: str | None, *, dry_run: bool) -> None:
    if output == HTML and not dry_run:
        raise click.UsageError(
            "-o html shows a forecast, so it needs --dry-run. Nothing was changed. To record a real run, use -o json."
        )
