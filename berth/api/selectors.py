"""Label selectors, node selectors, taints and tolerations, with their matching rules."""

import re
from collections.abc import Collection, Iterable, Mapping

from berth.api.meta import Struct

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_SELECTOR_PART = re.compile(
    r"(?P<absent>!)?\s*(?P<key>[\w./-]+)"
    r"(?:\s*(?P<sign>==|=|!=)\s*(?P<value>[\w.-]*)|\s+(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]+)\))?",
    re.ASCII,
)


class Requirement(Struct, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value and len(self.values) == 1 and all(map(_INTEGER.fullmatch, (value, *self.values))):
                difference = int(value) - int(self.values[0])
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False


class LabelSelector(Struct, frozen=True):
    """An empty selector matches everything."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        if not self.match_labels.items() <= labels.items():
            return False
        return not self.match_expressions or all(each.matches(labels) for each in self.match_expressions)

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        return (*exact_requirements(self.match_labels), *self.match_expressions)


def exact_requirements(labels: Mapping[str, str]) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def parse_selector(text: str) -> tuple[Requirement, ...]:
    """Reads a selector as kubectl's `-l` takes it. Raises ValueError."""
    requirements = []
    for part in re.split(r",(?![^(]*\))", text) if text.strip() else ():
        match = _SELECTOR_PART.fullmatch(part.strip())
        if not match or (match["absent"] and (match["sign"] or match["word"])):
            raise ValueError(f"{part.strip()!r} is not a selector such as a=b, a!=b, a in (b,c), a or !a")
        if operator := match["sign"] or match["word"]:
            values = tuple(value.strip() for value in (match["value"] or match["values"] or "").split(","))
            requirements.append(Requirement(match["key"], "NotIn" if operator in ("!=", "notin") else "In", values))
        else:
            requirements.append(Requirement(match["key"], "DoesNotExist" if match["absent"] else "Exists"))
    return tuple(requirements)


class NodeTerm(Struct, frozen=True):
    """An empty term matches nothing."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.match_expressions or self.match_fields)

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self)
            and all(requirement.matches(labels) for requirement in self.match_expressions)
            and all(requirement.matches({"metadata.name": name}) for requirement in self.match_fields)
        )


class NodeSelector(Struct, frozen=True):
    """Its terms are ORed, so a selector with no terms matches nothing."""

    node_selector_terms: tuple[NodeTerm, ...] = ()

    @classmethod
    def labelled(cls, *requirements: Requirement) -> "NodeSelector":
        return cls((NodeTerm(match_expressions=requirements),))

    @classmethod
    def named(cls, operator: str, *names: str) -> "NodeSelector":
        # A field requirement takes exactly one value.
        return cls((NodeTerm(match_fields=tuple(Requirement("metadata.name", operator, (n,)) for n in names)),))

    @classmethod
    def any_of(cls, names: Iterable[str]) -> "NodeSelector":
        return cls(tuple(term for name in names for term in cls.named("In", name).node_selector_terms))

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)

    def __and__(self, other: "NodeSelector") -> "NodeSelector":
        return NodeSelector(
            tuple(
                NodeTerm(
                    tuple(dict.fromkeys(ours.match_expressions + theirs.match_expressions)),
                    tuple(dict.fromkeys(ours.match_fields + theirs.match_fields)),
                )
                for ours in self.node_selector_terms
                for theirs in other.node_selector_terms
                if ours and theirs
            )
        )


def intersect(selectors: Iterable[NodeSelector | None]) -> NodeSelector | None:
    """The nodes that all of them allow. None stands for every node."""
    result = None
    for selector in selectors:
        if selector is not None:
            result = selector if result is None else result & selector
    return result


class Taint(Struct, frozen=True):
    key: str
    effect: str
    value: str = ""

    @property
    def hard(self) -> bool:
        """Whether it keeps away the pods that do not tolerate it."""
        return self.effect != "PreferNoSchedule"

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return Requirement(taint.key, self.operator, (self.value,)).matches({taint.key: taint.value})
        return self.operator == "Exists" or self.value == taint.value


def untolerated(taints: Iterable[Taint], tolerations: Collection[Toleration]) -> Taint | None:
    """The first taint that keeps a pod with these tolerations away."""
    for taint in taints:
        if taint.hard and not any(toleration.tolerates(taint) for toleration in tolerations):
            return taint
    return None
