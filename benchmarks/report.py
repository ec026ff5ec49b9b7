"""The figures as a Markdown table and a chart, and their place in the manual."""

import math
import re
from collections.abc import Sequence
from html import escape
from pathlib import Path
from statistics import median

from benchmarks.figures import Figure

HEADER = "| What | Berth | Baseline | Ratio (range) | Target |\n|---|---|---|---|---|"

_PAGE = Path(__file__).parents[1] / "docs" / "reference" / "performance.md"
_CHART = _PAGE.parents[1] / "images" / "performance.svg"
_FONT = 'font-family="sans-serif" font-size="12"'
_LEFT, _PER_TARGET, _ROW = 400, 280, 24


def row(figure: Figure) -> str:
    def amount(values: Sequence[float]) -> str:
        return f"{_number(median(values) if figure.compared else max(values))} {figure.unit}".strip()

    baseline = f"{figure.baseline}: {amount(figure.theirs)}" if figure.baseline else ""
    ratios = figure.ratios
    ratio = f"**{figure.result:.2f}** ({min(ratios):.2f} to {max(ratios):.2f})" if ratios else ""
    target = f"{_target(figure)}{', **missed**' if figure.missed else ''}"
    return f"| {figure.what} | {amount(figure.ours)} | {baseline} | {ratio} | {target} |"


def table(figures: Sequence[Figure]) -> str:
    return "\n".join([HEADER, *map(row, figures)])


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _target(figure: Figure) -> str:
    if figure.at_least is not None:
        return f"≥ {figure.at_least:g}"
    return "" if figure.at_most is None else f"≤ {figure.at_most:g}"


def chart(figures: Sequence[Figure]) -> str:
    """One bar for each figure with a target: how much of its allowance it uses."""
    shares = [(figure, share) for figure in figures if (share := figure.share_of_target)]
    width = _LEFT + math.ceil(max(1, *(share for _, share in shares)) * _PER_TARGET) + 110
    height, line = (len(shares) + 2) * _ROW, _LEFT + _PER_TARGET
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {_FONT}>',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LEFT}" y="16">Cost, as a share of what the target allows</text>',
        f'<line x1="{line}" x2="{line}" y1="{_ROW}" y2="{height - 16}" stroke="#444" stroke-dasharray="4"/>',
        f'<text x="{line}" y="{height - 4}" text-anchor="middle">target</text>',
    ]
    for place, (figure, share) in enumerate(shares, 1):
        top, length, colour = place * _ROW, round(share * _PER_TARGET), "#c0392b" if figure.missed else "#2a7ab0"
        caption = f"{_number(figure.result)} ({_target(figure)})"
        parts += [
            f'<text x="{_LEFT - 8}" y="{top + 16}" text-anchor="end">{escape(figure.what.replace("`", ""))}</text>',
            f'<rect x="{_LEFT}" y="{top + 4}" width="{length}" height="16" fill="{colour}"/>',
            f'<text x="{max(line, _LEFT + length) + 8}" y="{top + 16}">{caption}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def publish(figures: Sequence[Figure]) -> None:
    publish_table("figures", table(figures))
    _CHART.write_text(chart(figures))


def publish_table(marker: str, table: str) -> None:
    place = re.compile(rf"(?<=<!-- {marker} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    before, after = place.split(_PAGE.read_text(), maxsplit=1)
    _PAGE.write_text(f"{before}{table}\n{after}")
