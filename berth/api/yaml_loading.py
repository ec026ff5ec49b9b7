"""Loading any YAML that Berth is given. Aliases can make a few lines stand for gigabytes, so they are limited."""

import math
from collections.abc import Iterator
from typing import Any

import yaml

_MIB = 2**20
_PER_VALUE = 8


class AliasLimit:
    """Limits the bytes that aliases may add to one input, including all its documents and any YAML embedded in them."""

    def __init__(self, size: int) -> None:
        self._left: float = 2 * _MIB + 4 * size

    def charge(self, document: yaml.Node) -> None:
        self._size(document, {})

    def _size(self, node: yaml.Node, known: dict[int, float]) -> float:
        if id(node) in known:
            self._left -= known[id(node)]
            if self._left < 0:
                problem = "its aliases expand beyond the limit for YAML: 2 MiB, and four times the size of the input"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        elif isinstance(node, yaml.ScalarNode):
            known[id(node)] = _PER_VALUE + len(node.value)
        else:
            known[id(node)] = math.inf  # A node that contains itself exceeds any limit.
            parts = [part for pair in node.value for part in pair] if isinstance(node, yaml.MappingNode) else node.value
            known[id(node)] = _PER_VALUE + sum(self._size(part, known) for part in parts)
        return known[id(node)]


class Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """Uses libyaml's parser for speed, but PyYAML's composer, since the C one overflows the stack on deep nesting."""

    def __init__(self, text: str | bytes, limit: AliasLimit) -> None:
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)
        self._limit = limit

    def compose_document(self) -> yaml.Node | None:
        """Checks the limit before any value is constructed, because merge keys are expanded during construction."""
        anchors, document = self.anchors, super().compose_document()
        if anchors and document:
            self._limit.charge(document)
        return document

    def documents(self) -> Iterator[Any]:
        """The documents that are not empty."""
        while self.check_data():  # type: ignore[no-untyped-call]
            if (document := self.get_data()) is not None:
                yield document


Loader.add_constructor("tag:yaml.org,2002:value", lambda _, node: node.value)  # kubectl does not quote "=".


class StrictLoader(Loader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        # PyYAML would let the last of two equal keys win silently.
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"the key {key.value} appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node
