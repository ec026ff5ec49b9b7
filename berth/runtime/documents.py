"""Reading YAML and JSON files as people save them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from berth.api.schemas.kinds import without_nulls


class BadFile(Exception):
    """Its message names the file, the place and the cause."""

    @classmethod
    def listing(cls, source: str, problems: ValueError) -> "BadFile":
        return cls("\n".join(f"{source}: {line}" for line in str(problems).splitlines()))


class _Composer(yaml.composer.Composer):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        # PyYAML would let the last of two equal keys win in silence.
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"the key {key.value} appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node


class _Loader(_Composer, yaml.SafeLoader):
    pass


class _BulkLoader(_Composer, yaml.CSafeLoader):
    """libyaml's parser, for its speed. Its own composer would overflow the stack on deep nesting."""

    def __init__(self, stream: str) -> None:
        yaml.CSafeLoader.__init__(self, stream)
        _Composer.__init__(self)


_BulkLoader.add_constructor("tag:yaml.org,2002:value", lambda _, node: node.value)  # kubectl does not quote "=".


def read_documents(path: Path) -> list[Any]:
    try:
        return parse_documents(as_text(path.read_bytes(), str(path)), str(path))
    except OSError as error:
        raise BadFile(f"{path}: {error.strerror}") from error


def as_text(data: bytes, source: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise BadFile(f"{source}: is neither UTF-8 nor UTF-16: {error}") from error


def parse_documents(text: str, source: str) -> list[Any]:
    """The documents that are not empty. A key with no value counts as absent."""
    with _naming(source):
        # JSON is nearly YAML, but may be indented with tabs.
        with suppress(ValueError):
            return [without_nulls(json.loads(text))]
        return [without_nulls(document) for document in yaml.load_all(text, _Loader) if document is not None]


def parse_bulk_yaml(text: str, source: str) -> Iterator[Any]:
    """For what programs have written."""
    with _naming(source):
        yield from (document for document in yaml.load_all(text, _BulkLoader) if document is not None)


@contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise BadFile(f"{source}: {line}{error.problem}") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise BadFile(f"{source}: {' '.join(str(error).split())}") from error
