"""Berth's count of devices against the scheduler's, and its list of a pod's fields against the API server's."""

import json
import random

import pytest

from berth.api.known_fields import first_unknown_field
from berth.api.pod import Pod
from berth.fit.checks import fit_error
from berthctl.sources.session import Session
from berthctl.sources.source import FOR_MOVES
from tests.support import make
from tests.support.devices import (
    DRIVER,
    claim_template,
    claiming,
    device,
    device_class,
    having,
    request,
    resource_slice,
)
from tests.support.read import condition, name, node_of

NODES = 30


def some_request(rng, name_, counts=(1, 1, 2, 3, "All")):
    selectors = rng.choice([{}, {}, having("model", rng.choice("xy"))])
    return request(rng.choice(counts), name_, rng.choice(["gpu", "gpu", "first-numa"]), **selectors)


def some_claim(rng, name_):
    requests = [some_request(rng, f"r{n}") for n in range(rng.randint(1, 2))]
    if rng.random() < 0.3:  # The scheduler of 1.34.3 refuses `All` as a later alternative where it would fit.
        requests[0] = {
            "name": "r0",
            "firstAvailable": [{"name": f"s{n}"} | some_request(rng, "", (1, 2, 3))["exactly"] for n in range(2)],
        }
    return claim_template(name_, *requests, constraints=[{"matchAttribute": f"{DRIVER}/numa"}] * (rng.random() < 0.3))


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(2, 6))])
def test_berth_and_the_scheduler_agree_on_who_gets_devices(cluster, seed):
    rng, nodes, answers = random.Random(seed), [f"n{n}" for n in range(NODES)], []
    cluster.add_nodes(**dict.fromkeys(nodes, 4))
    cluster.create_all([device_class(), device_class("first-numa", **having("numa", 0))])
    devices = ([device(model=rng.choice("xy"), numa=rng.randrange(2)) for _ in range(rng.randint(2, 8))] for _ in nodes)
    cluster.create_all(list(map(resource_slice, nodes, devices)))
    for turn in range(3):
        cluster.create_all([some_claim(rng, f"{node}-{turn}") for node in nodes])
        manifests = [make.pod(f"{node}-{turn}", on=node, **claiming(f"{node}-{turn}")) for node in nodes]
        snapshot = Session(cluster.kubeconfig).read(FOR_MOVES)

        pods = [
            cluster.until(pod, lambda p: node_of(p) or condition(p, "PodScheduled").get("message"))
            for pod in cluster.create_all(manifests)
        ]

        for node, pod in zip(nodes, pods, strict=True):
            error = fit_error(cluster.client.get(Pod, f"{cluster.namespace}/{name(pod)}"), node, snapshot)
            assert bool(error) != bool(node_of(pod)), (name(pod), error, pod["status"])
            answers.append(bool(error))
    assert 0.2 < sum(answers) / len(answers) < 0.8


def test_berth_knows_every_field_of_this_versions_pods(cluster):
    schemas = cluster.request("GET", "/openapi/v3/api/v1")["components"]["schemas"]

    def filled(schema):
        reference = schema.get("$ref") or schema.get("allOf", [{}])[0].get("$ref")
        schema = schemas[reference.rpartition("/")[2]] if reference else schema
        if "items" in schema:
            return [filled(schema["items"])]
        return {field: filled(inner) for field, inner in schema.get("properties", {}).items()}

    spec = filled(schemas["io.k8s.api.core.v1.PodSpec"])

    assert first_unknown_field(json.dumps({"spec": spec}).encode()) == ""
    spec["volumes"][0]["newer"] = {}  # The last list in the spec, so all before it was read.
    assert first_unknown_field(json.dumps({"spec": spec}).encode()) == "spec.volumes[0].newer"
