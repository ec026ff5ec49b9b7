"""What any of the pages is tested for."""

import re

from tests.support.commands import berth

DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 740}
MARKUP = "</script><img src=x onerror=\"document.title='run'\"><!--{{7*7}}&amp;"
LONG = "gke-production-europe-west4-default-pool-8f3a21bc-"

_COLOURS = """all => all.map((each) => {
    let behind = each;
    while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
    return [getComputedStyle(each).color, getComputedStyle(behind).backgroundColor];
})"""
_CUT_OFF = """all => all.filter((each) => (
    each.getBoundingClientRect().right > innerWidth || each.scrollWidth > each.clientWidth + 1
)).map((each) => each.textContent)"""


def printed(line, objects, status=0):
    return berth(f"{line} --from -", objects, status).stdout


def cut_off(page):
    """The texts that reach beyond their box, or beyond the screen."""
    return page.locator("html, h3, h4, th, td, li, .badge, #map button").evaluate_all(_CUT_OFF)


def luminance(colour):
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
    return sum(weight * part for weight, part in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


def colours(page):
    """Of each text, and of what is behind it. The first is the heading's."""
    return page.locator("h1, th, td, li, a, summary, .note, [data-tone]").evaluate_all(_COLOURS)


def least_contrast(page):
    pairs = (sorted(map(luminance, pair)) for pair in colours(page))
    return min((lighter + 0.05) / (darker + 0.05) for darker, lighter in pairs)
