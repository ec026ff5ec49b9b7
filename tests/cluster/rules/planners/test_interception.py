"""Other tools' evictions, with the real kubectl."""

import json
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from berth.cluster.errors import ApiError
from tests.support import make
from tests.support.read import eventually, name, node_of, phase, ready, uid

INTERCEPT = {"berth.dev/intercept-evictions": "true"}


def label_namespace(cluster, labels):
    cluster.patch({"kind": "Namespace", "metadata": {"name": cluster.namespace}}, {"metadata": {"labels": labels}})


def kubectl_drain(cluster, *flags):
    return subprocess.Popen(
        cluster.sandbox.plane.kubectl_command("drain", *flags),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def evict(cluster, pod, **options):
    """The status code and the message."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name(pod)},
        "deleteOptions": options,
    }
    try:
        cluster.request("POST", f"{cluster.path(pod)}/eviction", eviction)
    except ApiError as error:
        return error.status.code, str(error)
    return 201, ""


def let_through(cluster, pod, reason):
    def count():
        return cluster.metric("berth_intercepted_evictions_total", "webhook", answer="let_through", reason=reason)

    before = count()
    eventually(lambda: evict(cluster, pod)[0] == 201)
    assert count() == before + 1
    return cluster.until_event(pod, "EvictionLetThrough")["message"]


def test_kubectl_drain_moves_four_and_six_keep_serving(cluster):
    label_namespace(cluster, INTERCEPT)
    cluster.crowd(10)
    cluster.add_nodes(b=4)

    output = (drain := kubectl_drain(cluster, "a", "--timeout=7s")).communicate()[0]

    assert drain.returncode == 1
    assert "Berth is moving this pod" in output
    eventually(lambda: sorted(node_of(pod) for pod in cluster.list("Pod") if ready(pod)) == ["a"] * 6 + ["b"] * 4)
    assert [cluster.fewest_ready(f"app-{n}") for n in range(10)] == [1] * 10
    assert len(cluster.list("PodMigrationJob")) == 10


def test_kubectl_drain_moves_all_ten_past_their_budgets(cluster):
    cluster.crowd(10, budgets=True, labels=INTERCEPT, volumes=[{"name": "scratch", "emptyDir": {}}])
    cluster.add_nodes(b=10)

    output = (drain := kubectl_drain(cluster, "a", "--delete-emptydir-data", "--timeout=60s")).communicate()[0]

    assert drain.returncode == 0, output
    assert {node_of(pod) for pod in cluster.list("Pod")} == {"b"}
    assert [cluster.fewest_ready(f"app-{n}") for n in range(10)] == [1] * 10


def test_kubectl_drain_moves_a_stateful_pod_once_and_a_later_drain_moves_it_again(cluster):
    cluster.add_nodes(a=1)
    cluster.run(make.workload("StatefulSet", "db", labels=INTERCEPT))
    for count, (source, destination) in enumerate(("ab", "bc"), start=1):
        cluster.add_nodes(**{destination: 1})

        output = (drain := kubectl_drain(cluster, source, "--timeout=60s")).communicate()[0]

        assert drain.returncode == 0, output
        assert node_of(cluster.ready_pods("db", 1)[0]) == destination
        assert (len(cluster.list("PodMigrationJob")), cluster.evictions()) == (count, ["db-0"] * count)


def test_what_is_not_intercepted(cluster):
    plain, labelled = cluster.crowd(2)
    cluster.patch(labelled, {"metadata": {"labels": INTERCEPT}})

    assert kubectl_drain(cluster, "a", "--dry-run=server").wait() == 0
    assert evict(cluster, labelled, preconditions={"uid": "another"})[0] == 409
    assert evict(cluster, make.pod("absent"))[0] == 404
    assert evict(cluster, plain)[0] == 201

    assert cluster.list("PodMigrationJob") == []
    assert ready(cluster.get(labelled))


def test_what_cannot_be_moved_or_is_doomed_is_let_through(cluster):
    (pod,) = cluster.crowd(1, labels=INTERCEPT)
    assert "no controller" in let_through(cluster, cluster.run(make.pod("bare", cpu=0, labels=INTERCEPT)), "Unmovable")

    cluster.kubectl("taint", "node", "a", "aws-node-termination-handler/spot-itn=x:NoSchedule")
    assert "about to be lost" in let_through(cluster, pod, "NodeDoomed")


@pytest.mark.parametrize("blocks", [False, True])
def test_a_failed_move_is_let_through_unless_the_namespace_blocks(cluster, blocks):
    label_namespace(cluster, {"berth.dev/on-failed-move": "block" if blocks else "allow"})
    (pod,) = cluster.crowd(1, labels=INTERCEPT)
    assert [evict(cluster, pod, gracePeriodSeconds=5)[0] for _ in range(3)] == [429] * 3
    (job,) = cluster.list("PodMigrationJob")
    assert (job["spec"]["mode"], job["spec"]["deleteOptions"]) == ("Auto", {"gracePeriodSeconds": 5})

    cluster.until_phase(cluster.patch(job, {"spec": {"ttl": "1s"}}), "Failed")

    if blocks:
        eventually(lambda: "Berth blocks this eviction" in evict(cluster, pod)[1])
    else:
        assert "Not done within its TTL" in let_through(cluster, pod, "MoveFailed")
    assert len(cluster.list("PodMigrationJob")) == 1


def test_the_deadline_runs_only_once_the_move_has_its_turn(cluster):
    cluster.configure(interception={"deadline": "2s"}, limits={"total": 1})
    first, pod = cluster.crowd(2, labels=INTERCEPT)
    blocker = cluster.until_phase(cluster.create(make.job("blocker", first)), "Running")

    assert evict(cluster, pod)[0] == 429
    cluster.pass_time(3)
    assert evict(cluster, pod)[0] == 429

    cluster.delete(blocker)
    eventually(lambda: evict(cluster, pod)[0] == 201)


def test_it_fails_open(cluster):
    first, second = cluster.crowd(2, labels=INTERCEPT)
    with cluster.down("webhook"):
        assert evict(cluster, first)[0] == 201
    cluster.berth("pause")
    assert "paused" in let_through(cluster, second, "Paused")


def test_nobody_removes_a_pod_that_they_could_not_evict(cluster):
    cluster.add_nodes(a=1)
    (pod,) = cluster.run(
        make.workload("StatefulSet", "db", labels=INTERCEPT | {"koordinator.sh/evict-policy": "Delete"})
    )
    cluster.guard(make.budget("db", minAvailable=1))
    cluster.add_nodes(b=1)

    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "db-0"}})
    command = cluster.sandbox.plane.kubectl_command(
        "--as=nobody", "create", "--raw", f"{cluster.path(pod)}/eviction", "-f", "-"
    )
    assert "Forbidden" in subprocess.run(command, input=eviction, capture_output=True, text=True).stderr

    context = ssl.create_default_context(cadata=cluster.sandbox.berth.certificates()["ca.crt"].decode())
    review = {"request": {"uid": "1", "namespace": cluster.namespace, "name": "db-0", "object": {}}}
    with urllib3.PoolManager(ssl_context=context) as pool:
        assert (
            pool.request(
                "POST", f"https://{cluster.sandbox.berth.addresses['webhook']}/evict/guess", json=review
            ).status
            == 403
        )
    assert cluster.list("PodMigrationJob") == []

    # The budget would have stopped this caller, so it stops the job, whatever policy the pod asks for.
    assert evict(cluster, pod)[0] == 429
    eventually(lambda: "disruption budget db" in evict(cluster, pod)[1])
    assert (uid(cluster.pods("db")[0]), phase(cluster.list("PodMigrationJob")[0])) == (uid(pod), "Running")


def test_more_evictions_at_once_than_the_webhook_has_threads(cluster):
    cluster.add_nodes(a=60)
    pods = cluster.run(make.deployment("web", 60, labels=INTERCEPT))
    cluster.cordon("a")

    with ThreadPoolExecutor(30) as pool:
        assert {code for code, _ in pool.map(lambda pod: evict(cluster, pod), pods)} == {429}

    assert len(cluster.list("PodMigrationJob")) == 60
