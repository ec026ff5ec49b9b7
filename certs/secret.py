"""Keeping the certificate Secret complete, and the webhook configurations' `caBundle` true to it."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from berth.api import keys
from berth.api.core import MutatingWebhookConfiguration, Secret, ValidatingWebhookConfiguration
from berth.api.meta import object_key, to_json
from berth.rules import wakeups
from berth.rules.plan import Action, JsonPatch, Patch, Plan
from berth.rules.snapshot import Snapshot
from certs.authority import KeyPair, issue, new_authority

SECRET_KEY = object_key(keys.SYSTEM_NAMESPACE, keys.CERTIFICATE_SECRET)
CONFIGURATIONS = (MutatingWebhookConfiguration, ValidatingWebhookConfiguration)
HOSTS = (*(f"berth-{part}.{keys.SYSTEM_NAMESPACE}.svc" for part in ("webhook", "extender")), "localhost", "127.0.0.1")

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
    return Plan(_injections(snapshot, data["ca.crt"]), waits, due)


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
    for name, pair in pairs.items():
        completed |= {f"{name}.crt": pair.certificate_pem, f"{name}.key": pair.key_pem}
    return completed, min(pair.renewal_time for pair in pairs.values())


def _injections(snapshot: Snapshot, bundle: bytes) -> list[Action]:
    actions: list[Action] = []
    for configuration in (*snapshot[MutatingWebhookConfiguration], *snapshot[ValidatingWebhookConfiguration]):
        operations = [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": to_json(bundle)}
            for index, webhook in enumerate(configuration.webhooks)
            if webhook.client_config.ca_bundle != bundle
        ]
        actions += [JsonPatch(configuration, operations)] if operations else []
    return actions
