"""Reading YAML and JSON files as people save them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from berth.api.meta import without_nulls
from berth.api.yaml_loading import AliasLimit, StrictLoader


class BadFile(Exception):
    """The message names the file, the line or field, and the cause."""

    @classmethod
    def listing(cls, source: str, problems: ValueError) -> "BadFile":
        return cls("\n".join(f"{source}: {line}" for line in str(problems).splitlines()))


def read_documents(path: Path) -> list[Any]:
    return parse_documents(read_text(path), str(path))


def read_text(path: Path) -> str:
    try:
        return as_text(path.read_bytes(), str(path))
    except OSError as error:
        raise BadFile(f"{path}: {error.strerror}") from error


def as_text(data: bytes | bytearray, source: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise BadFile(f"{source}: is neither UTF-8 nor UTF-16: {error}") from error


def parse_documents(text: str, source: str, limit: AliasLimit | None = None) -> list[Any]:
    """The documents that are not empty. A key with no value counts as absent. Embedded YAML shares its file's limit."""
    with _naming(source):
        # JSON is nearly YAML, but may be indented with tabs.
        with suppress(ValueError):
            return [without_nulls(json.loads(text))]
        return [without_nulls(each) for each in StrictLoader(text, limit or AliasLimit(len(text))).documents()]


def parse_bulk_yaml(text: str, source: str) -> Iterator[Any]:
    """For YAML that a program has written. It is read lazily, and keeps its nulls."""
    with _naming(source):
        yield from StrictLoader(text, AliasLimit(len(text))).documents()


@contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise BadFile(f"{source}: {line}{error.problem}") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise BadFile(f"{source}: {' '.join(str(error).split())}") from error
