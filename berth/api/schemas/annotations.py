"""Checks for the JSON annotations that users put on pods and Reservations."""

import json
from collections.abc import Iterator, Mapping

from berth.api import keys
from berth.api.annotations import ExactMatch, ReservationAffinity, ReservationTerms, RestrictedOptions
from berth.api.schemas.fields import problems
from berth.api.schemas.generation import Strict, required
from berth.api.schemas.selectors import NODE_TERM, TOLERATION

_TERMS = Strict.of(ReservationTerms, reservation_selector_terms=required(NODE_TERM))
_SCHEMAS = {
    keys.AFFINITY: Strict.of(ReservationAffinity, required=_TERMS, tolerations=TOLERATION)(),
    keys.EXACT_MATCH: Strict.of(ExactMatch)(),
    keys.RESTRICTED_OPTIONS: Strict.of(RestrictedOptions)(),
}


def check_annotation(key: str, text: str) -> list[str]:
    try:
        return problems(_SCHEMAS[key], json.loads(text.strip() or "{}"))
    except (ValueError, RecursionError) as error:
        return [f"not JSON: {error}"]


def annotation_warnings(annotations: Mapping[str, str]) -> Iterator[str]:
    """The admission warnings for a pod with these annotations."""
    for key in annotations.keys() & {keys.AFFINITY, keys.EXACT_MATCH}:
        for problem in check_annotation(key, annotations[key])[:3]:
            yield f"annotation {key} is ignored: {problem}"
