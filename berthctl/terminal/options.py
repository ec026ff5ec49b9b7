"""The flags that commands share with kubectl. Nothing slow is imported until a value is read."""

from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from berth.api.selectors import LabelSelector

F = TypeVar("F", bound=Callable[..., Any])

MODES = ("Auto", "Surge", "ReservationFirst", "EvictDirectly")


def output_option(*formats: str) -> Callable[[F], F]:
    return click.option(
        "-o", "--output", type=click.Choice(formats or ("json", "yaml", "wide")), help="The output format."
    )


def mode_option() -> Callable[[F], F]:
    choices = click.Choice(MODES, case_sensitive=True)
    return click.option("--mode", type=choices, default="Auto", show_default=True, help="How pods are moved.")


def dry_run_option() -> Callable[[F], F]:
    return click.option("--dry-run", is_flag=True, help="Change nothing, and show what would happen.")


class DurationType(click.ParamType[timedelta]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> timedelta:
        from berth.api.times import parse_duration

        try:
            return value if isinstance(value, timedelta) else parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class SelectorType(click.ParamType["LabelSelector"]):
    name = "selector"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> "LabelSelector":
        from berth.api.selectors import LabelSelector, parse_selector

        try:
            requirements = parse_selector(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if not requirements:  # An unset shell variable must not select everything.
            self.fail("it is empty", param, ctx)
        return LabelSelector(match_expressions=requirements)


class KubectlFlags(click.Group):
    """Lets a switch be written as kubectl's scripts do: `--force=true`, `--dry-run=client`."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        options = [
            parameter for parameter in (command.params if command else ()) if isinstance(parameter, click.Option)
        ]
        spellings: dict[str, list[str]] = {}
        for switch in (spelling for option in options if option.is_flag for spelling in option.opts):
            on, off = (("client", "server"), ("none",)) if switch == "--dry-run" else ((), ())
            spellings |= {f"{switch}={word}": [switch] for word in ("true", *on)}
            spellings |= {f"{switch}={word}": [] for word in ("false", *off)}
        return name, command, [word for arg in rest for word in spellings.get(arg, [arg])]
