"""What a process is started with."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from berth.api.config import Config
from berth.api.schemas.config import read_config
from berth.runtime.documents import BadFile, read_documents


@dataclass(frozen=True)
class Settings:
    config: Config
    kubeconfig: Path | None
    listen: str
    health_listen: str


def load_config(path: Path | None) -> Config:
    return config_from(read_documents(path), str(path)) if path else Config()


def config_from(documents: Sequence[object], source: str) -> Config:
    if len(documents) > 1:
        raise BadFile(f"{source}: has {len(documents)} documents, but the configuration is one")
    try:
        return read_config(documents[0] if documents else {})
    except ValueError as error:
        raise BadFile("\n".join(f"{source}: {line}" for line in str(error).splitlines())) from error
