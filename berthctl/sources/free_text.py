"""Taking out of an object all that could quote a secret.

Admission webhooks and policies may quote anything of a pod, and their words are passed on in messages, reasons and
annotations. Names, states and quantities have no spaces, so any text that has one goes, whatever its field is called.
"""

import re
from collections.abc import Container, Mapping
from typing import Any

import msgspec

from berth.api import annotations, keys
from berth.api.devices import DEVICE_KINDS
from berth.api.meta import Json
from berth.api.podspec import Volume
from berth.reserve.holds import digest

_OMITTED = "omitted"
_SPACE = re.compile(r"\s")
_OVER_QUOTA = re.compile(r"exceeded quota(?:: ([^\s,]+),)?")
# What follows the count of nodes is about preemption, and quotes a webhook that has refused to let a victim go.
_NO_NODE = re.compile(r"0/\d+ nodes are available.*?(?:\.(?= |$)|$)")
_UNTYPED_VOLUMES = {field.encode_name for field in msgspec.structs.fields(Volume) if field.type == Json | None}
_LISTS_OF_NAMES = (keys.WAIVE, keys.SAFE_VOLUMES)
_ABOUT_DEVICES = {kind.__name__ for kind in DEVICE_KINDS}
"""Their selectors and attributes have spaces. Berth's types have no field for a driver's configuration."""
_WITH_THE_USERS_KEYS = ("labels", "matchLabels", "nodeSelector", "selector")


def without_free_text(body: Json, quotas: Container[str], matched: Mapping[str, Container[str]] = {}) -> Json:
    """`quotas` has the names of the ResourceQuotas that exist, which may stay in a message.

    `matched` has the annotations that profiles match pods by, each with the values that they look for.
    """
    kept: Json = _scrubbed(body)
    marks = body.get("metadata", {}).get("annotations", {}) if body["kind"] == "Pod" else {}
    for name in marks.keys() & matched.keys():
        wanted = marks[name] in matched[name]
        kept["metadata"]["annotations"][name] = (
            marks[name] if wanted else kept["metadata"]["annotations"].get(name, _OMITTED)
        )
    if body["kind"] in _ABOUT_DEVICES:
        return kept | {"spec": body.get("spec", {})}
    if body["kind"] == "ConfigMap":  # Berth's configuration.
        return kept | {"data": body.get("data", {})}
    given, left = (each.get("status", {}).get("conditions", ()) for each in (body, kept))
    for condition, remainder in zip(given, left, strict=True):
        if words := _what_is_read(body["kind"], condition, quotas):
            remainder["message"] = words
    return kept


def _what_is_read(kind: str, condition: Json, quotas: Container[str]) -> str:
    message, type_ = condition.get("message", ""), condition.get("type")
    if (kind, type_) == ("Pod", "PodScheduled") and (found := _NO_NODE.match(message)):
        return found[0]
    if type_ == "ReplicaFailure" and (found := _OVER_QUOTA.search(message)):
        return found[0] if found[1] in quotas else "exceeded quota"
    return ""


def _scrubbed(value: Any, key: str = "") -> Any:
    if isinstance(value, str):
        return "" if key == "message" else _OMITTED if _SPACE.search(value) else value
    if isinstance(value, list):
        return [_scrubbed(part) for part in value]
    if not isinstance(value, dict) or key in _WITH_THE_USERS_KEYS:
        return value
    if key == "annotations":  # Those that Berth does not read may hold whole manifests.
        return {name: _annotation(name, text) for name, text in value.items() if keys.is_read(name)}
    if key == "httpPost":  # Its path and its body may hold a token.
        return {"port": value.get("port", 0)}
    if key in _UNTYPED_VOLUMES:
        return {_OMITTED: True} | ({} if key == "hostPath" else _digest(value))
    return {name: _scrubbed(part, name) for name, part in value.items()}


def _annotation(name: str, text: str) -> Any:
    if (parsed := annotations.read(text, dict[str, Any])) is not None:
        return annotations.write(_scrubbed(parsed))
    return text if name in _LISTS_OF_NAMES else _scrubbed(text)


def _digest(value: Any) -> Any:
    """Hashes each string, which still shows which pods name the same disk."""
    if isinstance(value, dict):
        return {name: _digest(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(_digest, value))
    return digest(value.encode()) if isinstance(value, str) else value
