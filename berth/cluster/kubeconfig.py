"""Kubeconfig files, merged as kubectl merges them. The `kubernetes` package lets the last file win."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import yaml

from berth.api.meta import Json
from berth.api.yaml_loading import AliasLimit, Loader
from berth.cluster.errors import ClusterError

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _Entry(msgspec.Struct):
    name: str = ""
    cluster: Json | None = None
    user: Json | None = None
    context: Json | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None
    contexts: list[_Entry] | None = None


@dataclass
class Kubeconfig:
    """Entries by name, without their empty fields, and with absolute paths."""

    current_context: str = ""
    clusters: dict[str, Json] = field(default_factory=dict)
    users: dict[str, Json] = field(default_factory=dict)
    contexts: dict[str, Json] = field(default_factory=dict)


class BadKubeconfig(ClusterError):
    def __init__(self, source: object, cause: object) -> None:
        super().__init__(f"cannot read the kubeconfig {source}: {' '.join(str(cause).split())}")


def merge(paths: Iterable[Path]) -> Kubeconfig:
    """The first file to define something wins, whole. Missing and empty files add nothing."""
    merged = Kubeconfig()
    for path in filter(Path.exists, paths):
        try:
            data = path.read_bytes()
            file = msgspec.convert(Loader(data, AliasLimit(len(data))).get_single_data() or {}, _File)
            merged.clusters = _by_name(file.clusters, "cluster", path) | merged.clusters
            merged.users = _by_name(file.users, "user", path) | merged.users
            merged.contexts = _by_name(file.contexts, "context", path) | merged.contexts
        except (yaml.YAMLError, OSError, ValueError, TypeError, RecursionError) as error:
            raise BadKubeconfig(path, error) from error
        merged.current_context = merged.current_context or file.current_context or ""
    return merged


def _by_name(entries: list[_Entry] | None, kind: str, path: Path) -> dict[str, Json]:
    named: dict[str, Json] = {}
    for entry in entries or ():
        if entry.name in named:
            raise ValueError(f"it has two {kind}s named {entry.name!r}")
        named[entry.name] = _resolved(getattr(entry, kind) or {}, path.absolute().parent)
    return named


def _resolved(fields: Json, folder: Path) -> Json:
    found: Json = {key: str(folder / value) if key in _PATHS else value for key, value in fields.items() if value}
    if "exec" in found and os.sep in (command := dict(found["exec"]).get("command", "")):
        found["exec"] = found["exec"] | {"command": str(folder / command)}
    return found
