import pytest

import manifests
from berth.api.schemas.config import read_config
from berth.reserve.holds import probe
from berth.runtime.settings import bindable
from manifests.rendering import render


def test_the_servers_pause_before_they_stop_and_no_pod_has_an_empty_dir():
    deployments = (
        document for document in render(manifests.WITH_EXTENDER, "image") if document["kind"] == "Deployment"
    )
    pods = {deployment["metadata"]["name"]: deployment["spec"]["template"]["spec"] for deployment in deployments}

    for name in ("berth-webhook", "berth-extender"):
        assert pods[name]["containers"][0]["lifecycle"]["preStop"] == {"sleep": {"seconds": 5}}
    assert not [volume for pod in pods.values() for volume in pod["volumes"] if "emptyDir" in volume]


def test_the_manifests_suit_other_peoples_clusters():
    documents = render(manifests.WITH_EXTENDER, "image")

    pods = [document["spec"]["template"]["spec"] for document in documents if document["kind"] == "Deployment"]
    listens = [each["value"] for pod in pods for each in pod["containers"][0]["env"] if "LISTEN" in each["name"]]
    assert {address.rpartition(":")[0] for address in listens} == {"[::]"}
    assert "runAsUser" not in str(pods)
    configurations = [document["metadata"] for document in documents if "webhooks" in document]
    assert [each["annotations"] for each in configurations] == [{"admissions.enforcer/disabled": "true"}] * 2


@pytest.mark.parametrize(
    ("address", "has_ipv6", "bound"),
    [("[::]:8443", True, "[::]:8443"), ("[::]:8443", False, "0.0.0.0:8443"), ("[::1]:8443", False, "[::1]:8443")],
)
def test_a_kernel_without_ipv6_listens_on_ipv4(monkeypatch, address, has_ipv6, bound):
    monkeypatch.setattr("socket.has_dualstack_ipv6", lambda: has_ipv6)
    assert bindable(address) == bound


@pytest.mark.parametrize(
    ("holds", "user"),
    [
        ({}, None),
        ({"image": "mirror.example.com:5000/k8s/pause:3.10@sha256:00"}, None),
        ({"image": "example.com/pause:3.2"}, 65534),
        ({"image": "example.com/sleep", "runAsUser": "image"}, None),
        ({"runAsUser": 1000}, 1000),
    ],
)
def test_a_hold_names_a_user_only_where_its_image_may_have_none(holds, user):
    context = probe("", read_config({"holds": holds}).holds)["spec"]["securityContext"]
    assert (context.get("runAsUser"), context["runAsNonRoot"]) == (user, True)
