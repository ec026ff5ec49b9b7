"""The few pieces of Markdown that the pages use."""

import re
from collections.abc import Iterable, Sequence


class Undescribed(Exception):
    """Something that users can see has no description."""


def described(what: str, description: str | None) -> str:
    if not description or not description.strip():
        raise Undescribed(f"{what} needs a description")
    return description


def prose(text: str) -> str:
    """One line, in which only code spans are markup. Help texts are written for terminals."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    return "".join(part if n % 2 else re.sub(r"([*<$])", r"\\\1", part) for n, part in enumerate(parts))


def code(text: str) -> str:
    return f"`{text}`" if text else ""


def fenced(language: str, text: str) -> str:
    return f"```{language}\n{text.strip()}\n```"


def link_to(heading: str) -> str:
    return f"[{heading}](#{heading.lower().replace(' ', '-')})"


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (heads, *rows))
    return "\n".join((next(lines), "|---" * len(heads) + "|", *lines))
