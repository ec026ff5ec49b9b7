"""Keeping the certificate Secret complete, and the webhook configurations' `caBundle` and path in step with it."""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from urllib.parse import urljoin

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from berth.api import keys
from berth.api.config import CertificateConfig
from berth.api.core import MutatingWebhookConfiguration, Secret, ValidatingWebhookConfiguration, Webhook
from berth.api.meta import object_key, to_json
from berth.api.times import EPOCH, whole_second
from berth.model import wakeups
from berth.model.plan import Action, JsonPatch, Patch, Plan
from berth.model.snapshot import Snapshot
from certs import paths
from certs.authority import KeyPair, issue, new_authority

SECRET_KEY = object_key(keys.SYSTEM_NAMESPACE, keys.CERTIFICATE_SECRET)
CONFIGURATIONS = (MutatingWebhookConfiguration, ValidatingWebhookConfiguration)
_FOR_EVICTIONS = (keys.EVICTION_WEBHOOK, keys.CLOSED_EVICTION_WEBHOOK)

CALLER_TOKEN = "caller.token"
"""The key with which the path of the route for evictions is signed."""

# In an upgrade from the first release, the old webhook pods accept no signed path, and take a while to go.
_ROLLOUT = timedelta(minutes=5)

HOSTS = (*(f"berth-{part}.{keys.SYSTEM_NAMESPACE}.svc" for part in ("webhook", "extender")), "localhost", "127.0.0.1")

# Fractions of a certificate's life.
_ANNOUNCE_SUCCESSOR = 1 / 2
_START_SIGNING = 1 / 6
_RENEW = 2 / 3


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
    if exposed:
        token, renewal = key.decode(), leading_since + _ROLLOUT
    else:
        token, renewal = _token(tokens, key, now, config.path_lifetime)
    return Plan(_injections(snapshot, data, token), waits, due) + Plan(due=renewal)


def tokens_in(configuration: ValidatingWebhookConfiguration) -> list[str]:
    clients = (webhook.client_config for webhook in configuration.webhooks if webhook.name in _FOR_EVICTIONS)
    return [(client.url or client.service.path).rpartition("/")[2] for client in clients]


def _token(present: Sequence[str], key: bytes, now: datetime, lifetime: timedelta) -> tuple[str, datetime]:
    """The token to use, and when to renew it: half-way through its life."""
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


def complete(data: Mapping[str, bytes], now: datetime, config: CertificateConfig) -> tuple[dict[str, bytes], datetime]:
    """The Secret's data with whatever was missing, damaged or old made anew, and when to look again."""

    def stored(name: str) -> KeyPair | None:
        pair = KeyPair.from_pem(data.get(f"{name}.crt", b""), data.get(f"{name}.key", b""))
        return pair if pair and now < pair.expiry else None

    authority, successor = stored("ca"), stored("next-ca")
    if successor and (authority is None or now >= successor.aged(_START_SIGNING)):
        authority, successor = successor, None
    authority = authority or new_authority(f"berth {now:%Y%m%d%H%M%S}", now, config.authority_lifetime)
    if successor is None and now >= authority.aged(_ANNOUNCE_SUCCESSOR):
        successor = new_authority(f"berth {now:%Y%m%d%H%M%S}", now, config.authority_lifetime)

    pairs = {"ca": authority} | ({"next-ca": successor} if successor else {})
    dues = [successor.aged(_START_SIGNING) if successor else authority.aged(_ANNOUNCE_SUCCESSOR), authority.expiry]
    # The scheduler reads its client certificate from a file that was copied by hand, so it lasts as long as its CA.
    for name, hosts, lifetime in (("tls", HOSTS, config.lifetime), ("client", (), config.authority_lifetime)):
        leaf = stored(name)
        if leaf is None or now >= leaf.aged(_RENEW) or not leaf.issued_by(authority):
            leaf = issue(authority, name, now, lifetime, hosts)
        pairs[name] = leaf
        dues.append(leaf.aged(_RENEW))

    completed = {key: value for key, value in data.items() if not key.startswith("next-ca.")}
    for name, pair in pairs.items():
        completed |= {f"{name}.crt": pair.certificate_pem, f"{name}.key": pair.key_pem}
    # The signing CA comes first, since that is the one which `ca.key` belongs to.
    trusted = [pair.certificate for pair in (authority, successor) if pair] + certificates_in(data.get("ca.crt"))
    unexpired = (each.public_bytes(Encoding.PEM) for each in trusted if now < each.not_valid_after_utc)
    completed["ca.crt"] = b"".join(dict.fromkeys(unexpired))
    return completed, min(dues)


def certificates_in(bundle: bytes | None) -> list[x509.Certificate]:
    with suppress(ValueError):
        return x509.load_pem_x509_certificates(bundle or b"")
    return []
