"""What a process is started with: its configuration, addresses and log format."""

import json
import logging
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import Config
from berth.api.schemas.config import read_config
from berth.api.times import format_time
from berth.runtime.documents import BadFile, read_documents

_UNCONFIGURED = {"rebalance": {"policyFile": "policy.yaml"}}

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime"}


@dataclass(frozen=True)
class Settings:
    config: Config
    kubeconfig: Path | None
    listen: str
    health_listen: str


def bindable(address: str) -> str:
    """`[::]` takes calls of both families. On a kernel without IPv6, it stands for all of IPv4."""
    host, _, port = address.rpartition(":")
    return f"0.0.0.0:{port}" if host == "[::]" and not socket.has_dualstack_ipv6() else address


def load_config(path: Path | None) -> Config:
    """From a file, or from a folder such as the mounted ConfigMap, which need not have the file."""
    if path is None:
        return Config()
    file = path / keys.CONFIG_FILE if path.is_dir() else path
    config = config_from(read_documents(file) if file == path or file.exists() else [_UNCONFIGURED], str(file))
    policy = config.rebalance.policy_file
    beside_it = str(file.absolute().parent / policy) if policy else ""
    return replace(config, rebalance=replace(config.rebalance, policy_file=beside_it))


def config_from(documents: Sequence[object], source: str) -> Config:
    if len(documents) > 1:
        raise BadFile(f"{source}: has {len(documents)} documents, but the configuration is one")
    try:
        return read_config(documents[0] if documents else {})
    except ValueError as error:
        raise BadFile.listing(source, error) from error


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": format_time(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _BUILT_IN},
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def configure_logs() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    for chatty in ("leaderelection", "werkzeug", "urllib3"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
