"""The catalogue of reasons, from reasons.yaml. Obstacles, `berth explain` and the reference all quote it."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import msgspec

from berth.api.meta import Struct

_PLACEHOLDER = re.compile(r"\b(NAME|NAMESPACE|NEW_POD|NODE)\b")


class Reason(Struct, frozen=True, forbid_unknown_fields=True):
    meaning: str
    remedy: str = ""
    """Empty if there is nothing to do."""


@cache
def catalogue() -> Mapping[str, Mapping[str, Reason]]:
    """By the kind of object that shows the reason, since one word can mean several things."""
    text = files(__package__).joinpath("reasons.yaml").read_bytes()
    return msgspec.yaml.decode(text, type=dict[str, dict[str, Reason]])


@cache
def remedies(*kinds: str) -> Mapping[str, str]:
    """By reason. Where several of the kinds have a reason, the first decides."""
    reasons = {word: reason for kind in reversed(kinds) for word, reason in catalogue()[kind].items()}
    return {word: reason.remedy for word, reason in reasons.items() if reason.remedy}


def remedies_for_moves() -> Mapping[str, str]:
    """A job also reports the reasons of its Reservation."""
    return remedies("PodMigrationJob", "Reservation")


def naming(remedy: str, **names: str) -> str:
    """Fills in the placeholders whose values are known: `name="web"` replaces NAME."""
    return _PLACEHOLDER.sub(lambda found: names.get(found[0].lower()) or found[0], remedy)
