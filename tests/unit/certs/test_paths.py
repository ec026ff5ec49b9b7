from datetime import timedelta

import pytest

from berth.api import keys
from berth.api.config import CertificateConfig
from berth.api.core import Secret, ValidatingWebhookConfiguration, Webhook, WebhookClient, WebhookService
from berth.api.meta import Metadata
from berth.model.plan import JsonPatch
from berth.model.snapshot import Snapshot
from certs import paths
from certs.secret import CALLER_TOKEN, plan_certificates
from tests.support.objects import NOW

KEY = b"0123456789abcdef" * 2
GOOD = paths.signed(KEY, NOW + timedelta(hours=1))


def plan(token, now, key=KEY):
    secret = Secret(Metadata(keys.CERTIFICATE_SECRET, keys.SYSTEM_NAMESPACE), {CALLER_TOKEN: key})
    webhook = Webhook(keys.EVICTION_WEBHOOK, WebhookClient(service=WebhookService(f"/evict/{token}")))
    snapshot = Snapshot([secret, ValidatingWebhookConfiguration(Metadata("berth"), (webhook,))])
    return plan_certificates(snapshot, now, CertificateConfig(managed=False), leading_since=NOW)


@pytest.mark.parametrize(
    "token",
    [
        "",
        "guess",
        "9" * 10,
        "9" + GOOD[1:],
        GOOD[:-1],
        GOOD + "0",
        "٣" * 42,
        paths.signed(b"other", NOW + timedelta(hours=1)),
    ],
)
def test_no_other_path_is_valid(token):
    assert (paths.is_valid(GOOD, KEY, NOW), paths.is_valid(token, KEY, NOW)) == (True, False)
    assert not paths.is_valid(token, b"", NOW)


def test_a_path_is_renewed_long_before_it_expires_and_not_at_every_pass():
    token, now = "", NOW
    for _ in range(5):
        (patch,), old = plan(token, now).actions, token
        token = patch.operations[0]["value"].removeprefix("/evict/")
        assert not plan(token, now).actions
        assert not old or paths.is_valid(old, KEY, now + timedelta(minutes=29))
        assert not paths.is_valid(old, KEY, now + timedelta(minutes=31))
        now = plan(token, now).due


def test_the_first_releases_path_lasts_through_the_rollout_and_its_key_is_then_replaced():
    waiting = plan(KEY.decode(), NOW)
    assert (waiting.actions, paths.is_valid(KEY.decode(), KEY, NOW)) == ([], True)

    (renewal,) = plan(KEY.decode(), waiting.due).actions

    assert list(renewal.changes["data"]) == [CALLER_TOKEN]
    assert [type(action) for action in plan(KEY.decode(), waiting.due, b"f" * 32).actions] == [JsonPatch]
