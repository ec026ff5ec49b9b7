"""Keeping the certificate Secret complete, and the webhook configurations' `caBundle` and path true to it."""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from urllib.parse import urljoin

from berth.api import keys
from berth.api.config import CertificateConfig
from berth.api.core import MutatingWebhookConfiguration, Secret, ValidatingWebhookConfiguration, Webhook
from berth.api.meta import object_key, to_json
from berth.api.times import EPOCH, whole_second
from berth.rules import wakeups
from berth.rules.plan import Action, JsonPatch, Patch, Plan
from berth.rules.snapshot import Snapshot
from certs import paths
from certs.rotation import complete

SECRET_KEY = object_key(keys.SYSTEM_NAMESPACE, keys.CERTIFICATE_SECRET)
CONFIGURATIONS = (MutatingWebhookConfiguration, ValidatingWebhookConfiguration)
_FOR_EVICTIONS = (keys.EVICTION_WEBHOOK, keys.CLOSED_EVICTION_WEBHOOK)

CALLER_TOKEN = "caller.token"
"""The key with which the path of the route for evictions is signed."""

# In an upgrade from the first release, its webhooks know no signed path, and take a while to be replaced.
_ROLLOUT = timedelta(minutes=5)


def plan_certificates(
    snapshot: Snapshot, now: datetime, config: CertificateConfig, leading_since: datetime = EPOCH
) -> Plan:
    waits = [wakeups.on(kind) for kind in (Secret, *CONFIGURATIONS)]
    secret = snapshot[Secret].get(SECRET_KEY)
    if secret is None:
        return Plan(waits=waits)
    data, due = complete(secret.data, now, config) if config.managed else (dict(secret.data), None)
    key = data.get(CALLER_TOKEN, b"")
    tokens = [token for each in snapshot[ValidatingWebhookConfiguration] for token in tokens_in(each)]
    exposed = key in (token.encode() for token in tokens)
    if not re.fullmatch(b"[0-9a-f]{32}", key) or (exposed and now >= leading_since + _ROLLOUT):
        data[CALLER_TOKEN] = secrets.token_hex(16).encode()
    if data != secret.data:
        changes = dict.fromkeys(secret.data.keys() - data.keys()) | to_json(data)
        return Plan([Patch(secret, {"data": changes}, exact=True)], waits)
    token, renewal = (
        (key.decode(), leading_since + _ROLLOUT) if exposed else _token(tokens, key, now, config.path_lifetime)
    )
    return Plan(_injections(snapshot, data, token), waits, due) + Plan(due=renewal)


def tokens_in(configuration: ValidatingWebhookConfiguration) -> list[str]:
    clients = (webhook.client_config for webhook in configuration.webhooks if webhook.name in _FOR_EVICTIONS)
    return [(client.url or client.service.path).rpartition("/")[2] for client in clients]


def _token(present: Sequence[str], key: bytes, now: datetime, lifetime: timedelta) -> tuple[str, datetime]:
    """And when to renew it, which is half-way through its life."""
    expiries = (expiry for token in present if (expiry := paths.expiry_of(token, key)))
    latest = whole_second(now + lifetime) + timedelta(seconds=1)
    expiry = next((each for each in expiries if now + lifetime / 2 < each <= latest), latest)
    return paths.signed(key, expiry), expiry - lifetime / 2


def _injections(snapshot: Snapshot, data: Mapping[str, bytes], token: str) -> list[Action]:
    actions: list[Action] = []
    for configuration in (*snapshot[MutatingWebhookConfiguration], *snapshot[ValidatingWebhookConfiguration]):
        operations = [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/{field}", "value": value}
            for index, webhook in enumerate(configuration.webhooks)
            for field, value in _corrections(webhook, data, token)
        ]
        actions += [JsonPatch(configuration, operations)] if operations else []
    return actions


def _corrections(webhook: Webhook, data: Mapping[str, bytes], token: str) -> Iterator[tuple[str, str]]:
    client, path = webhook.client_config, f"/evict/{token}"
    if data.get("ca.crt") and client.ca_bundle != data["ca.crt"]:
        yield "caBundle", to_json(data["ca.crt"])
    if webhook.name in _FOR_EVICTIONS and not (client.url or client.service.path).endswith(path):
        yield ("url", urljoin(client.url, path)) if client.url else ("service/path", path)
