"""The CRDs describe every field to `kubectl explain`, and describing a field does not restrict it."""

import pytest

import manifests
from berth.kube.errors import ApiError
from manifests.rendering import render
from tests.support import make

CRDS = [each for each in render(manifests.BASE, "") if each["kind"] == "CustomResourceDefinition"]
POD = {"metadata": {"namespace": "default", "name": "web"}}


def field_names(node):
    for name, inner in node.get("items", node).get("properties", {}).items():
        yield name
        yield from field_names(inner)


def test_kubectl_explains_every_field(cluster):
    for crd in CRDS:
        plural, schema = crd["spec"]["names"]["plural"], crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        for part in ("spec", "status"):
            node = schema["properties"][part]
            told = cluster.kubectl("explain", f"{plural}.{part}", "--recursive")
            listed = [line.split()[0] for line in told.partition("FIELDS:")[2].splitlines() if "\t<" in line]
            assert sorted(listed) == sorted(field_names(node))
            assert node["description"] in " ".join(told.split())

    assert "number of seconds" in cluster.kubectl("explain", "podmigrationjob.spec.deleteOptions.gracePeriodSeconds")


def test_a_described_template_is_stored_as_it_is_and_cannot_change(cluster):
    spec = {"containers": "none", "nodeName": None, "affinity": {"new": [{"a": None}]}, "unheardOf": {"b": 1}}
    template = {"metadata": {"labels": {"size": 1}, "creationTimestamp": None}, "spec": spec, "status": {}}
    reservation = make.reservation("odd")
    reservation["spec"]["template"] = template
    options = {"template": {"metadata": {"name": 7, "labels": {}}, "spec": {"template": template, "ttl": 0}}}
    job = make.job("odd", POD, deleteOptions={"gracePeriodSeconds": "soon", "new": True}, reservationOptions=options)

    with cluster.down("webhook"):
        cluster.kubectl("apply", "--server-side", "--filename=-", documents=[reservation, job])

        assert cluster.patch(reservation, {"spec": {"ttl": "1h"}})["spec"]["template"] == template
        assert job["spec"].items() <= cluster.get(job)["spec"].items()
        for change in ({"nodeName": "a"}, {"affinity": {"new": []}}, {"unheardOf": {"b": 2}}):
            with pytest.raises(ApiError, match="cannot change"):
                cluster.patch(reservation, {"spec": {"template": {"spec": change}}})
