"""What a process is started with."""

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
    documents = read_documents(path) if path else []
    if len(documents) > 1:
        raise BadFile(f"{path}: has {len(documents)} documents, but the configuration is one")
    try:
        return read_config(documents[0] if documents else {})
    except ValueError as error:
        raise BadFile("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from error
