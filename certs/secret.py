"""Keeping the certificate Secret complete, and the webhook configurations' `caBundle` true to it."""

import re
import secrets
from collections.abc import Iterator, Mapping
from datetime import datetime
from urllib.parse import urljoin

from berth.api import keys
from berth.api.config import CertificateConfig
from berth.api.core import MutatingWebhookConfiguration, Secret, ValidatingWebhookConfiguration, Webhook
from berth.api.meta import object_key, to_json
from berth.rules import wakeups
from berth.rules.plan import Action, JsonPatch, Patch, Plan
from berth.rules.snapshot import Snapshot
from certs.rotation import complete

SECRET_KEY = object_key(keys.SYSTEM_NAMESPACE, keys.CERTIFICATE_SECRET)
CONFIGURATIONS = (MutatingWebhookConfiguration, ValidatingWebhookConfiguration)

# The API server shows a webhook no credentials. But an intercepted eviction makes Berth act, so its route has a secret
# in its path, which only the webhook configuration knows.
CALLER_TOKEN = "caller.token"


def plan_certificates(snapshot: Snapshot, now: datetime, config: CertificateConfig) -> Plan:
    waits = [wakeups.on(kind) for kind in (Secret, *CONFIGURATIONS)]
    secret = snapshot[Secret].get(SECRET_KEY)
    if secret is None:
        return Plan(waits=waits)
    data, due = complete(secret.data, now, config) if config.managed else (dict(secret.data), None)
    if not re.fullmatch(b"[0-9a-f]{32}", data.get(CALLER_TOKEN, b"")):
        data[CALLER_TOKEN] = secrets.token_hex(16).encode()
    if data != secret.data:
        changes = dict.fromkeys(secret.data.keys() - data.keys()) | to_json(data)
        return Plan([Patch(secret, {"data": changes}, exact=True)], waits)
    return Plan(_injections(snapshot, data), waits, due)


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
    if data.get("ca.crt") and client.ca_bundle != data["ca.crt"]:
        yield "caBundle", to_json(data["ca.crt"])
    if webhook.name == keys.EVICTION_WEBHOOK and not (client.url or client.service.path).endswith(path):
        yield ("url", urljoin(client.url, path)) if client.url else ("service/path", path)
