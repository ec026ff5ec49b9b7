from datetime import timedelta

import pytest

from certs.authority import KeyPair
from certs.secret import complete
from tests.support.objects import NOW

FRESH, DUE = complete({}, NOW)


def changed(data):
    return {name.partition(".")[0] for name in FRESH if data[name] != FRESH[name]}


def test_a_complete_secret_is_left_alone():
    assert complete(FRESH | {"theirs": b"kept"}, NOW + timedelta(days=1)) == (FRESH | {"theirs": b"kept"}, DUE)


def test_leaves_are_renewed_before_they_expire():
    assert (
        KeyPair.from_pem(FRESH["tls.crt"], FRESH["tls.key"]).certificate.not_valid_after_utc - timedelta(days=100) > DUE
    )
    assert changed(complete(FRESH, DUE)[0]) == {"tls", "client"}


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
