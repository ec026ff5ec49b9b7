"""Keeping the certificate Secret complete, and the webhook configurations' `caBundle` true to it."""

import re
import secrets
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from urllib.parse import urljoin

from berth.api import keys
from berth.api.core import MutatingWebhookConfiguration, Secret, ValidatingWebhookConfiguration, Webhook
from berth.api.meta import object_key, to_json
from berth.rules import wakeups
from berth.rules.plan import Action, JsonPatch, Patch, Plan
from berth.rules.snapshot import Snapshot
from certs.authority import KeyPair, issue, new_authority

SECRET_KEY = object_key(keys.SYSTEM_NAMESPACE, keys.CERTIFICATE_SECRET)
CONFIGURATIONS = (MutatingWebhookConfiguration, ValidatingWebhookConfiguration)
HOSTS = (*(f"berth-{part}.{keys.SYSTEM_NAMESPACE}.svc" for part in ("webhook", "extender")), "localhost", "127.0.0.1")

# The API server shows a webhook no credentials. But an intercepted eviction makes Berth act, so its route has a secret
# in its path, which only the webhook configuration knows.
CALLER_TOKEN = "caller.token"

_AUTHORITY_LIFETIME = timedelta(days=3650)
_LEAF_LIFETIME = timedelta(days=365)
_LEAVES = {"tls": HOSTS, "client": ()}


def plan_certificates(snapshot: Snapshot, now: datetime) -> Plan:
    waits = [wakeups.on(kind) for kind in (Secret, *CONFIGURATIONS)]
    secret = snapshot[Secret].get(SECRET_KEY)
    if secret is None:
        return Plan(waits=waits)
    data, due = complete(secret.data, now)
    if data != secret.data:
        return Plan([Patch(secret, {"data": to_json(data)}, exact=True)], waits)
    return Plan(_injections(snapshot, data), waits, due)


def complete(data: Mapping[str, bytes], now: datetime) -> tuple[dict[str, bytes], datetime]:
    """The Secret's data with whatever was missing, damaged or old made anew, and when to look again."""

    def stored(name: str) -> KeyPair | None:
        pair = KeyPair.from_pem(data.get(f"{name}.crt", b""), data.get(f"{name}.key", b""))
        return pair if pair and now < pair.renewal_time else None

    authority = stored("ca") or new_authority("berth", now, _AUTHORITY_LIFETIME)
    pairs = {"ca": authority}
    for name, hosts in _LEAVES.items():
        leaf = stored(name)
        pairs[name] = leaf if leaf and leaf.issued_by(authority) else issue(authority, name, now, _LEAF_LIFETIME, hosts)
    completed = dict(data)
    if not re.fullmatch(b"[0-9a-f]{32}", data.get(CALLER_TOKEN, b"")):
        completed[CALLER_TOKEN] = secrets.token_hex(16).encode()
    for name, pair in pairs.items():
        completed |= {f"{name}.crt": pair.certificate_pem, f"{name}.key": pair.key_pem}
    return completed, min(pair.renewal_time for pair in pairs.values())


def _injections(snapshot: Snapshot, data: Mapping[str, bytes]) -> list[Action]:
    actions: list[Action] = []
    for configuration in (*snapshot[MutatingWebhookConfiguration], *snapshot[ValidatingWebhookConfiguration]):
        operations = [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/{field}", "value": value}
            for index, webhook in enumerate(configuration.webhooks)
            for field, value in _corrections(webhook, data)
        ]
        actions += [JsonPatch(configuration, operations)] if operations else []
    return actions


def _corrections(webhook: Webhook, data: Mapping[str, bytes]) -> Iterator[tuple[str, str]]:
    client, path = webhook.client_config, f"/evict/{data[CALLER_TOKEN].decode()}"
    if client.ca_bundle != data["ca.crt"]:
        yield "caBundle", to_json(data["ca.crt"])
    if webhook.name == keys.EVICTION_WEBHOOK and not (client.url or client.service.path).endswith(path):
        yield ("url", urljoin(client.url, path)) if client.url else ("service/path", path)
