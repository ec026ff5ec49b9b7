"""Reading YAML and JSON files as people save them."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from berth.api.schemas.kinds import without_nulls


class BadFile(Exception):
    """Its message names the file, the place and the cause."""

    @classmethod
    def listing(cls, source: str, problems: ValueError) -> "BadFile":
        return cls("\n".join(f"{source}: {line}" for line in str(problems).splitlines()))


class _Loader(yaml.SafeLoader):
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


def read_documents(path: Path) -> list[Any]:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise BadFile(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise BadFile(f"{path}: is neither UTF-8 nor UTF-16: {error}") from error
    return parse_documents(text, str(path))


def parse_documents(text: str, source: str) -> list[Any]:
    """The documents that are not empty. A key with no value counts as absent."""
    try:
        # JSON is nearly YAML, but may be indented with tabs.
        with suppress(ValueError):
            return [without_nulls(json.loads(text))]
        return [without_nulls(document) for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise BadFile(f"{source}: {line}{error.problem}") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise BadFile(f"{source}: {' '.join(str(error).split())}") from error
