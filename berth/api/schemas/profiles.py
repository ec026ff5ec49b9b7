"""The schema of a workload profile."""

from marshmallow import ValidationError, validates_schema
from marshmallow.validate import Regexp

from berth.api.meta import Json
from berth.api.profiles import (
    ANY_VALUE,
    BEHAVIORS,
    GROUP,
    MANAGED,
    MOVES_ITSELF,
    OPENS_ON_CORDON,
    REPLACED,
    RETURNS_TO_NODE,
    RUNS_TO_COMPLETION,
    OwnerFields,
    PodMatch,
    WorkloadProfile,
)
from berth.api.schemas.fields import LABEL_KEY, Labels, OneOf
from berth.api.schemas.generation import Strict

_PATH = Regexp(r"\w+(\.\w+)*\Z", error="{input!r} is not a path such as spec.template")
_KIND = Regexp(r"[A-Z][A-Za-z0-9]*\Z", error="{input!r} is not a kind, such as Cluster")
_GROUP = Regexp(r"[a-z0-9][-a-z0-9.]*\Z", error="{input!r} is not an API group, such as example.com; give no version")
_RESOURCE = Regexp(r"[a-z][-a-z0-9]*\Z", error="{input!r} is not a resource's plural name, such as clusters")

# The keys that only some behaviors heed. With any other they could only be mistakes.
_ONLY_WITH = {
    "groupBy": (GROUP,),
    "mayRetry": (RUNS_TO_COMPLETION,),
    "mayNotReplace": (REPLACED,),
    "releaseLabel": (REPLACED,),
    "actsOnCordon": (REPLACED, RETURNS_TO_NODE, MOVES_ITSELF, GROUP),
}


class _LabelPatterns(Labels):
    def check(self, key: str, value: object) -> None:
        if value != ANY_VALUE:
            super().check(key, value)


class _AnnotationPatterns(Labels):
    def check(self, key: str, value: object) -> None:
        if not isinstance(value, str):
            super().check(key, value)


def _label_or_any(key: str) -> None:
    if key != ANY_VALUE:
        LABEL_KEY(key)


@validates_schema
def _selects_something(match: Json) -> None:
    if not any(match.values()):
        raise ValidationError("would match every pod; give ownerGroup, ownerKind, labels or annotations")


@validates_schema
def _suits_its_behavior(profile: Json) -> None:
    behavior = profile["behavior"]
    for key, behaviors in _ONLY_WITH.items():
        if profile.get(key) and behavior not in behaviors:
            raise ValidationError(f"goes only with the behavior {' or '.join(behaviors)}, and not {behavior}", key)
    if profile.get("releaseLabel") and profile.get("reusesNames"):
        raise ValidationError("cannot go with reusesNames: a surge runs two pods at once", "releaseLabel")


def have_distinct_names(profiles: list[Json]) -> None:
    names = [profile["name"] for profile in profiles]
    if errors := {n: {"name": [f"{name} is given twice"]} for n, name in enumerate(names) if name in names[:n]}:
        raise ValidationError(errors)


PROFILE = Strict.of(
    WorkloadProfile,
    _suits_its_behavior,
    name=Regexp(r"[a-z0-9][-a-z0-9.]*\Z", error="{input!r} must be lower-case letters, digits, dashes and dots"),
    match=Strict.of(
        PodMatch,
        _selects_something,
        owner_group=_GROUP,
        owner_kind=_KIND,
        labels=_LabelPatterns(),
        annotations=_AnnotationPatterns(),
    ),
    behavior=OneOf(*BEHAVIORS),
    budget=OneOf(MANAGED, OPENS_ON_CORDON),
    group_by=LABEL_KEY,
    release_label=_label_or_any,
    owner=Strict.of(
        OwnerFields,
        resource=_RESOURCE,
        template=_PATH,
        replicas=_PATH,
        selector=_PATH,
        rolling_update=_PATH,
        no_surge_with=_PATH,
    ),
)
