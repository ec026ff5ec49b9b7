from datetime import timedelta

import pytest
from cryptography import x509

from berth.api.config import CertificateConfig
from certs import secret
from certs.authority import KeyPair
from tests.support.objects import NOW


def complete(data, now):
    return secret.complete(data, now, CertificateConfig())


FRESH, DUE = complete({}, NOW)


def changed(data):
    return {name.partition(".")[0] for name in FRESH if data[name] != FRESH[name]}


def test_a_complete_secret_is_left_alone():
    assert complete(FRESH | {"theirs": b"kept"}, NOW + timedelta(days=1)) == (FRESH | {"theirs": b"kept"}, DUE)


def test_leaves_are_renewed_before_they_expire():
    assert (
        KeyPair.from_pem(FRESH["tls.crt"], FRESH["tls.key"]).certificate.not_valid_after_utc - timedelta(days=100) > DUE
    )
    assert changed(complete(FRESH, DUE)[0]) == {"tls"}


@pytest.mark.parametrize(
    ("damage", "remade"),
    [
        ({"tls.crt": b"junk"}, {"tls"}),
        ({"tls.key": FRESH["client.key"]}, {"tls"}),
        ({"ca.key": b""}, {"ca", "tls", "client"}),
    ],
)
def test_damage_is_repaired(damage, remade):
    assert changed(complete(FRESH | damage, NOW)[0]) == remade


@pytest.mark.parametrize("step", [timedelta(days=30), timedelta(days=100)])
def test_whoever_has_the_previous_bundle_trusts_the_current_certificate(step):
    data, now, authorities = FRESH, NOW, set()
    while now < NOW + timedelta(days=25 * 365):
        now += step
        before, (data, due) = data, complete(data, now)
        assert due > now
        for bundle, leaf in ((before, data), (data, before)):
            certificate = KeyPair.from_pem(leaf["tls.crt"], leaf["tls.key"])
            issuers = [KeyPair(ca, None) for ca in x509.load_pem_x509_certificates(bundle["ca.crt"])]
            assert any(certificate.issued_by(ca) and now < ca.expiry for ca in issuers)
            assert now < certificate.expiry
        authorities.add(data["ca.key"])
    assert len(authorities) > 3
