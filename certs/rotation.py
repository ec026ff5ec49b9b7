"""Renewing certificates so that no call fails.

A new CA joins the bundle long before it signs anything, and the old one stays there until it expires. So it does not
matter in which order the servers, the API server and the scheduler learn of a change.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from berth.api import keys
from berth.api.config import CertificateConfig
from certs.authority import KeyPair, issue, new_authority

HOSTS = (*(f"berth-{part}.{keys.SYSTEM_NAMESPACE}.svc" for part in ("webhook", "extender")), "localhost", "127.0.0.1")

# Fractions of a certificate's life.
_ANNOUNCE_SUCCESSOR = 1 / 2
_START_SIGNING = 1 / 6
_RENEW = 2 / 3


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
    # The scheduler reads its client certificate from a file that somebody has copied, so that one lasts as its CA does.
    for name, hosts, lifetime in (("tls", HOSTS, config.lifetime), ("client", (), config.authority_lifetime)):
        leaf = stored(name)
        if leaf is None or now >= leaf.aged(_RENEW) or not leaf.issued_by(authority):
            leaf = issue(authority, name, now, lifetime, hosts)
        pairs[name] = leaf
        dues.append(leaf.aged(_RENEW))

    completed = {key: value for key, value in data.items() if not key.startswith("next-ca.")}
    for name, pair in pairs.items():
        completed |= {f"{name}.crt": pair.certificate_pem, f"{name}.key": pair.key_pem}
    trusted = [
        authority.certificate,
        *([successor.certificate] if successor else []),
        *certificates_in(data.get("ca.crt")),
    ]
    # The signing CA comes first, since that is the one which `ca.key` belongs to.
    completed["ca.crt"] = b"".join(
        dict.fromkeys(c.public_bytes(Encoding.PEM) for c in trusted if now < c.not_valid_after_utc)
    )
    return completed, min(dues)


def certificates_in(bundle: bytes | None) -> list[x509.Certificate]:
    with suppress(ValueError):
        return x509.load_pem_x509_certificates(bundle or b"")
    return []
