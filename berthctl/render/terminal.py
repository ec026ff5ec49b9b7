"""Printing. Text from the cluster is never taken as markup or as a terminal's control codes."""

import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

import click
import msgspec

from berth.api.meta import to_json

if TYPE_CHECKING:  # A command's help and its completion do not wait for rich and yaml to load.
    from rich.table import Table
    from rich.text import Text

Row = Sequence["str | Text"]

_NARROWEST_PROSE = 40
_HOURS_A_MONTH = 730
_NOT_CHECKED = "Warning: not checked: "
_collectors: list[list[str]] = []


def is_data(output: str | None) -> bool:
    return output in ("json", "yaml")


def print_data(value: object, output: str | None) -> None:
    import yaml

    plain = to_json(value)
    click.echo(_as_json(plain) if output == "json" else yaml.safe_dump(plain, sort_keys=False).rstrip())


def _as_json(plain: object) -> str:
    """`json` escapes all that a terminal could act on, but is slow when it indents."""
    return msgspec.json.format(json.dumps(plain), indent=2)


def print_manifests(manifests: Sequence[object], output: str | None) -> None:
    as_list = {"apiVersion": "v1", "kind": "List", "items": manifests}
    print_data(manifests[0] if len(manifests) == 1 else as_list, output)


def say(text: str, *, aside: bool = False) -> None:
    """With `aside`, the text goes to standard error, and so stays out of JSON and YAML output."""
    click.echo(printable(text), err=aside)
    for collector in _collectors if text.startswith(_NOT_CHECKED) else ():
        collector.append(text.removeprefix(_NOT_CHECKED))


@contextmanager
def collecting_unchecked() -> Iterator[list[str]]:
    """Gathers what is said meanwhile not to have been checked. Whoever reads a page has not seen standard error."""
    unchecked: list[str] = []
    _collectors.append(unchecked)
    try:
        yield unchecked
    finally:
        _collectors.pop()


def sentence(text: str) -> str:
    return text and f"{text[0].upper()}{text[1:].rstrip('.')}."


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def money(amount: float) -> str:
    """With two decimals, or up to four for a small amount."""
    return f"{amount:,.2f}" if amount >= 1 else f"{amount:.4f}".removesuffix("0").removesuffix("0")


def by_hour_and_month(hourly: float) -> str:
    return f"{money(hourly)} an hour, or {hourly * _HOURS_A_MONTH:,.2f} a month"


def some_of(names: Sequence[object], most: int = 10) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def print_table(header: Sequence[str], rows: Iterable[Row]) -> None:
    from rich.console import Console

    console, rows = Console(), list(rows)
    lines = [[printable(str(cell)) or "-" for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    before_the_last = sum(widths[:-1]) + 2 * len(widths)
    cramped = console.is_terminal and console.width - before_the_last < min(widths[-1], _NARROWEST_PROSE)
    if console.is_terminal and not cramped:
        console.print(_table(header, rows))
        return
    # In a pipe nothing is wrapped or cut, so that each row is a line.
    for line in lines:
        click.echo((" " * (2 if cramped else 3)).join(map(str.ljust, line[:-1] if cramped else line, widths)).rstrip())
        if cramped and line[-1] != "-":
            click.echo(textwrap.indent(textwrap.fill(line[-1], max(console.width - 4, 20)), "    "))


def _table(header: Sequence[str], rows: Iterable[Row], *, one_line: bool = False) -> "Table":
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for title in header:
        # Only the last column is wrapped or cut, so that names can be copied whole.
        table.add_column(title, no_wrap=title != header[-1], overflow="ellipsis" if one_line else "fold")
    for row in rows:
        cells = [cell if isinstance(cell, Text) else Text(printable(cell) or "-") for cell in row]
        cells[-1].no_wrap = one_line
        table.add_row(*cells)
    return table


class Progress:
    """On standard error: a live table on a terminal, and a line for each change in a pipe."""

    def __init__(self, subjects: str = "POD") -> None:
        from rich.console import Console
        from rich.live import Live

        self._subjects = subjects
        console = Console(stderr=True)
        self._live = Live(console=console, transient=True, auto_refresh=False) if console.is_terminal else None
        self._shown: dict[str, str] = {}

    @property
    def is_live(self) -> bool:
        return self._live is not None

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, states: dict[str, str]) -> None:
        if self._live and states != self._shown:
            self._live.update(_table((self._subjects, "PROGRESS"), states.items(), one_line=True), refresh=True)
        elif not self._live:
            for subject, state in states.items():
                if self._shown.get(subject) != state:
                    say(f"{subject}: {state}", aside=True)
        self._shown = states


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
