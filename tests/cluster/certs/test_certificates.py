import base64
import signal
from datetime import UTC, datetime, timedelta

from berth.api.meta import to_json
from certs.authority import issue, new_authority
from tests.support.faults import is_ready, leader, other_controllers, send
from tests.support.read import eventually

SECRET = "/api/v1/namespaces/berth-system/secrets/berth-certificates"


def bundles(cluster):
    kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations"
    found = cluster.kubectl("get", kinds, "-o", "jsonpath={.items[*].webhooks[*].clientConfig.caBundle}")
    return {base64.b64decode(bundle) for bundle in found.split()}


def test_an_overwritten_bundle_is_repaired(cluster):
    authority = cluster.sandbox.berth.certificates()["ca.crt"]
    patch = '[{"op": "replace", "path": "/webhooks/0/clientConfig/caBundle", "value": "AAAA"}]'

    cluster.kubectl("patch", "mutatingwebhookconfiguration", "berth", "--type=json", "-p", patch)

    eventually(lambda: bundles(cluster) == {authority})


def test_an_emptied_secret_is_filled_and_served_without_a_restart(cluster):
    before = cluster.sandbox.berth.certificates()["ca.crt"]
    pid = (cluster.sandbox.directory / "pids" / "webhook").read_text()

    cluster.request("PATCH", SECRET, {"data": None}, "application/merge-patch+json")

    after = eventually(lambda: cluster.sandbox.berth.certificates().get("ca.crt"))
    assert after != before
    eventually(lambda: bundles(cluster) == {after})
    cluster.sandbox.wait_until_serving()
    assert (cluster.sandbox.directory / "pids" / "webhook").read_text() == pid


def test_replicas_that_start_together_agree_on_one_authority(cluster):
    with cluster.down("controllers", serves_again=False):
        cluster.request("PATCH", SECRET, {"data": None}, "application/merge-patch+json")
        cluster.kubectl("--namespace=berth-system", "delete", "lease", "berth-controllers")
    with other_controllers(cluster, "other"):
        eventually(lambda: is_ready(cluster, "other") and is_ready(cluster, "controllers"))
        authority = eventually(lambda: cluster.sandbox.berth.certificates().get("ca.crt"))
        eventually(lambda: bundles(cluster) == {authority})
        cluster.sandbox.wait_until_serving()
        send(cluster, "other", signal.SIGTERM)
        eventually(lambda: leader(cluster) == "controllers")

    writes = [w for w in cluster.writes() if w["objectRef"]["resource"] == "secrets"]
    assert [write["responseStatus"]["code"] for write in writes] == [200]


def test_a_secret_that_somebody_else_manages_is_served_and_left_alone(cluster):
    cluster.configure(certificates={"managed": False})
    now, life = datetime.now(UTC), timedelta(days=1)
    authority = new_authority("theirs", now, life)
    leaf = issue(authority, "theirs", now, life, ["127.0.0.1"])
    theirs = {"ca.crt": authority.certificate_pem, "tls.crt": leaf.certificate_pem, "tls.key": leaf.key_pem}
    data = dict.fromkeys(cluster.sandbox.berth.certificates()) | to_json(theirs)

    cluster.request("PATCH", SECRET, {"data": data}, "application/merge-patch+json")

    eventually(lambda: bundles(cluster) == {authority.certificate_pem})
    cluster.sandbox.wait_until_serving()
    assert {k: v for k, v in cluster.sandbox.berth.certificates().items() if k != "caller.token"} == theirs
    cluster.configure()
    eventually(lambda: bundles(cluster) != {authority.certificate_pem})
    cluster.sandbox.wait_until_serving()
