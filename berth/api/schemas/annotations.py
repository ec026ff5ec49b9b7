"""Checks for the JSON annotations that people put on pods and Reservations."""

import json
from collections.abc import Iterator, Mapping

from marshmallow import Schema, fields

from berth.api import keys
from berth.api.schemas.fields import Labels, NodeTerm, Strict, Toleration, many, problems


class _Terms(Strict):
    terms = many(NodeTerm, data_key="reservationSelectorTerms", required=True)


class _Affinity(Strict):
    name = fields.String()
    selector = Labels(data_key="reservationSelector")
    required = fields.Nested(_Terms, data_key=keys.REQUIRED)
    tolerations = many(Toleration)


class _ExactMatch(Strict):
    resource_names = fields.List(fields.String(), data_key="resourceNames")


class _RestrictedOptions(Strict):
    resources = fields.List(fields.String())


POD_ANNOTATIONS = {keys.AFFINITY: _Affinity(), keys.EXACT_MATCH: _ExactMatch()}
_RESTRICTED_OPTIONS = _RestrictedOptions()


def check_pod_annotation(key: str, text: str) -> list[str]:
    return _check_json(POD_ANNOTATIONS[key], text)


def check_restricted_options(text: str) -> list[str]:
    return _check_json(_RESTRICTED_OPTIONS, text)


def _check_json(schema: Schema, text: str) -> list[str]:
    try:
        return problems(schema, json.loads(text.strip() or "{}"))
    except (ValueError, RecursionError) as error:
        return [f"not JSON: {error}"]


def annotation_warnings(annotations: Mapping[str, str]) -> Iterator[str]:
    for key in POD_ANNOTATIONS.keys() & annotations.keys():
        for problem in check_pod_annotation(key, annotations[key])[:3]:
            yield f"annotation {key} is ignored: {problem}"
