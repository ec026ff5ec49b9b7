"""Following the API server's version, which changes under a running Berth when the control plane is upgraded."""

from contextlib import suppress
from datetime import timedelta

import msgspec

from berth.api.core import Node
from berth.engine.loop import Controller
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.kube.errors import ClusterError
from berth.model.lookups import ServerVersion
from berth.model.plan import Plan

_EVERY = timedelta(minutes=1)


def server_version(client: Client) -> ServerVersion:
    return msgspec.json.decode(client.request("GET", "/version"), type=ServerVersion)


def version_controller() -> Controller:
    return Controller(
        "version",
        lambda _, __, now: Plan(due=now + _EVERY),
        lambda change: ["all"] if change.kind is Node and change.old is None else [],
        look_up=_look_up,
        rest=1,
    )


def _look_up(_: str, cache: Cache) -> None:
    with suppress(ClusterError):
        cache.note(server_version(cache.client))
