"""Each way in which `berth doctor` fails."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from berth.api.meta import to_json
from berth.kube.client import MERGE_PATCH
from certs.authority import issue, new_authority
from tests.support import make
from tests.support.view import path_of

SECRET = f"{path_of('Secret', 'berth-system')}/berth-certificates"


def failures(cluster, **how):
    report = cluster.berth_json("doctor", status=1, **how)
    assert not report["promises"][0]["holds"]
    return {each["check"]: each["detail"] for each in report["checks"] if each["result"] == "failed"}


def test_paused(cluster):
    cluster.add_nodes(a=1)
    cluster.berth("pause")
    found = failures(cluster)
    assert ("berth resume" in found["leader"], found["handover"]) == (
        True,
        "not tried, since the check leader has failed",
    )


def test_a_namespace_whose_pods_get_no_gate(cluster):
    cluster.add_nodes(a=1)
    cluster.patch(
        {"kind": "Namespace", "metadata": {"name": cluster.namespace}},
        {"metadata": {"labels": {"berth.dev/ignore": "true"}}},
    )
    assert "got no scheduling gate; choose another with -n" in failures(cluster)["handover"]


@pytest.mark.soak
@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ({"status": {"capacity": {"cpu": "0"}}}, "Insufficient cpu"),
        ({"metadata": {"name": "a", "annotations": {"sandbox.berth.dev/pull-error": "denied"}}}, "ErrImagePull"),
    ],
)
def test_a_canary_that_gets_no_room_or_cannot_run(cluster, node, cause):
    cluster.add_nodes(make.node("a") | node)
    assert cause in failures(cluster)["handover"]


def test_a_user_with_too_few_rights(cluster):
    reads = {
        "apiGroups": ["scheduling.koordinator.sh"],
        "resources": ["reservations", "podmigrationjobs"],
        "verbs": ["list"],
    }
    found = failures(cluster, kubeconfig=cluster.kubeconfig_with(reads))
    assert all("could not be checked" in found[check] for check in ("leader", "certificates"))


def test_no_leader_and_each_fault_of_the_certificates(disposable_cluster):
    cluster, then = disposable_cluster, datetime.now(UTC) - timedelta(days=2)
    cluster.add_nodes(a=1)
    cluster.sandbox.processes.stop("controllers")
    cluster.kubectl("--namespace=berth-system", "delete", "lease", "berth-controllers")
    expired = issue(new_authority("old", then, timedelta(days=1)), "old", then, timedelta(days=1), ["localhost"])

    def after(data=None, *command):
        cluster.request("PATCH", SECRET, {"data": to_json(data or {})}, MERGE_PATCH)
        if command:
            cluster.kubectl(*command)
        return failures(cluster)

    stale = [{"op": "replace", "path": "/webhooks/1/clientConfig/url", "value": "https://127.0.0.1:1/evict/old"}]
    found = after({}, "patch", "validatingwebhookconfiguration", "berth", "--type=json", "-p", json.dumps(stale))
    assert ("is stale" in found["leader"], "path" in found["interception"]) == (True, True)
    assert after({"tls.crt": expired.certificate_pem})["certificates"].startswith(f"valid until {then.year}")
    assert "lacks Berth's CA" in after({"ca.crt": expired.certificate_pem})["certificates"]
    assert "is missing" in after({}, "delete", "mutatingwebhookconfiguration", "berth")["certificates"]
    assert "no usable certificate" in after({"tls.crt": b"junk"})["certificates"]
