"""A report as one HTML file that loads nothing. Whatever comes from the cluster is escaped."""

import sys
from collections.abc import Iterable

from berthctl.render.terminal import count_of, sentence

# For each mark, a sign and a colour of the style sheet, so that none is told by its colour alone.
MARKS = {
    "fine": ("✓", "well"),
    "caution": ("!", "doubt"),
    "down": ("▼", "pause"),
    "stranded": ("▲", "stuck"),
    "lost": ("✕", "harm"),
    "blocks": ("■", "waits"),
    "no gap": ("✓", "well"),
    "gap": ("◐", "pause"),
    "stays": ("●", "waits"),
    "no outage": ("✓", "well"),
    "outage": ("▼", "pause"),
    "blocked": ("■", "harm"),
    "stops here": ("■", "harm"),
    "not reached": ("○", "doubt"),
    "freed": ("✓", "well"),
    "takes pods": ("+", "waits"),
    "unchanged": ("=", "doubt"),
}


def page_of(template: str, unchecked: Iterable[str], *, partial: bool | None = None, **values: object) -> str:
    """Nothing is green on a `partial` page, which by default is one with anything unchecked."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("berthctl.render", "pages")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"count_of": count_of, "sentence": sentence, "number": "{:,}".format}
    environment.globals["marks"] = MARKS
    unchecked = list(dict.fromkeys(unchecked))
    partial = bool(unchecked) if partial is None else partial
    return environment.get_template(template).render(unchecked=unchecked, partial=partial, **values)


def print_page(page: str) -> None:
    """As UTF-8, which the page declares, whatever the terminal's encoding is."""
    sys.stdout.buffer.write(page.encode())
