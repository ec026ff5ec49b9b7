import manifests
from manifests.rendering import render


def test_the_servers_pause_before_they_stop_and_no_pod_has_an_empty_dir():
    deployments = (
        document for document in render(manifests.WITH_EXTENDER, "image") if document["kind"] == "Deployment"
    )
    pods = {deployment["metadata"]["name"]: deployment["spec"]["template"]["spec"] for deployment in deployments}

    for name in ("berth-webhook", "berth-extender"):
        assert pods[name]["containers"][0]["lifecycle"]["preStop"] == {"sleep": {"seconds": 5}}
    assert not [volume for pod in pods.values() for volume in pod["volumes"] if "emptyDir" in volume]
