"""Taking files of Kubernetes objects apart: what kubectl prints or dumps, and Berth's own snapshots."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import msgspec

from berth.api.meta import Struct
from berth.runtime.documents import BadFile, as_text, parse_bulk_yaml

SNAPSHOT = "ClusterSnapshot"
FORMAT_VERSION = 1

_MIB = 2**20
_MOST_BYTES = 1024 * _MIB
_MOST_YAML = 64 * _MIB  # YAML takes some forty times the time and memory of JSON.
_SUFFIXES = (".json", ".yaml", ".yml")
_NO_OBJECTS = ("logs.txt", ".git", ".DS_Store")  # A dump has a log for each pod.
_NOT_SPACE = re.compile(r"\S")


class Head(Struct, frozen=True):
    """The top-level fields of an object, a list or a snapshot."""

    api_version: str = ""
    kind: str = ""
    items: list[msgspec.Raw] | None = None
    format_version: int = 0
    taken_at: datetime | None = None
    kinds: tuple[str, ...] = ()
    silent_nodes: tuple[str, ...] = ()
    server_version: str = ""


class Files:
    """The files that the paths name. `-` is standard input, and a folder stands for all the files below it."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.found: list[Path] = []
        self.skipped: list[Path] = []
        self._folders: set[Path] = set()
        with _naming_the_file():
            for path in dict.fromkeys(paths):
                if str(path) != "-" and path.is_dir():
                    self._search(path)
                else:
                    self.found.append(path)
            _refuse_if_over(sum(file.stat().st_size for file in self.found if str(file) != "-"), paths[0])

    def _search(self, top: Path) -> None:
        folders = [top]
        for folder in folders:
            if (real := folder.resolve()) in self._folders:  # Symbolic links can form a loop.
                continue
            self._folders.add(real)
            for path in sorted(folder.iterdir()):
                if path.name.startswith("."):
                    self.skipped += [path] * (path.name not in _NO_OBJECTS)
                elif path.is_dir():
                    folders.append(path)
                elif path.suffix.lower() in _SUFFIXES and path.is_file():
                    self.found.append(path)
                elif path.name not in _NO_OBJECTS:
                    self.skipped.append(path)

    def documents(self) -> Iterator[tuple[str, msgspec.Raw]]:
        """Each document as JSON, with the name of its file."""
        with _naming_the_file():
            for file in self.found:
                name = "standard input" if str(file) == "-" else str(file)
                yield from ((name, document) for document in _split(as_text(_contents(file, name), name), name))


@contextmanager
def _naming_the_file() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadFile(f"{error.filename}: {error.strerror}") from error


def _contents(file: Path, name: str) -> bytearray:
    """Reads in chunks, since a pipe's size is not known beforehand."""
    data = bytearray()
    with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
        while chunk := stream.read(16 * _MIB):
            data += chunk
            _refuse_if_over(len(data), name)
    return data


def _refuse_if_over(size: int, source: object) -> None:
    if size > _MOST_BYTES:
        raise BadFile(f"{source}: the input is over the limit of 1 GiB. `berth snapshot` writes a much smaller file")


def _split(text: str, name: str) -> Iterator[msgspec.Raw]:
    if re.match(r'\s*(\{\s*"|\[\s*\{)', text):
        yield from _json_documents(text, name)
        return
    if len(text) > _MOST_YAML:
        raise BadFile(f"{name}: is not JSON, and YAML is read only up to 64 MiB. Use -o json")
    for document in parse_bulk_yaml(text, name):
        try:
            yield msgspec.Raw(msgspec.json.encode(document))
        except (RecursionError, TypeError) as error:
            raise BadFile(f"{name}: is not something that kubectl prints: {error}") from error


def _json_documents(text: str, name: str) -> list[msgspec.Raw]:
    try:
        return [msgspec.json.decode(text, type=msgspec.Raw)]
    except (msgspec.DecodeError, RecursionError) as error:
        if "truncated" in str(error):
            raise BadFile(f"{name}: is cut off") from error
        if "trailing characters" not in str(error):
            raise BadFile(f"{name}: {error}") from error
    # The output of several commands, one after another.
    documents, end, decoder = [], 0, json.JSONDecoder()
    try:
        while found := _NOT_SPACE.search(text, end):
            end = decoder.raw_decode(text, found.start())[1]
            documents.append(msgspec.Raw(text[found.start() : end]))
    except (ValueError, RecursionError) as error:
        raise BadFile(f"{name}: is cut off, or has something other than JSON in it: {error}") from error
    return documents
