"""Other tools' evictions, with the real kubectl."""

import json
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import urllib3
import yaml

from berth.api.config import HoldConfig
from berth.reserve.holds import probe
from tests.support import make
from tests.support.evicting import INTERCEPT, evict, kubectl_drain, label_namespace, let_through
from tests.support.manual import commands_in
from tests.support.read import eventually, name, node_of, phase, ready, uid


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
        assert "not done within its TTL" in let_through(cluster, pod, "MoveFailed")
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

    assert forge(cluster, f"https://{cluster.sandbox.berth.addresses['webhook']}/evict/guess", pod) == 403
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


def test_observing_refuses_nothing_and_says_what_it_would_have_done(cluster):
    label_namespace(cluster, {"berth.dev/intercept-evictions": "observe", "berth.dev/on-failed-move": "block"})
    (pod,), bare = cluster.crowd(1), cluster.run(make.pod("bare", cpu=0))
    before = cluster.metric("berth_observed_evictions_total", "webhook", answer="hold_off")

    assert [evict(cluster, each)[0] for each in (pod, bare)] == [201, 201]

    assert "would have refused it, and moved the pod" in cluster.until_event(pod, "EvictionObserved")["message"]
    assert "it has no controller" in cluster.until_event(bare, "EvictionObserved")["message"]
    assert cluster.metric("berth_observed_evictions_total", "webhook", answer="hold_off") == before + 2
    assert cluster.list("PodMigrationJob") == []


def test_block_fails_closed_where_that_is_chosen_and_never_for_the_system(cluster):
    closed = INTERCEPT | {"berth.dev/on-failed-move": "block", "berth.dev/fail-closed": "true"}
    label_namespace(cluster, closed)
    (pod,) = cluster.crowd(1)
    systems = [{"kind": "Namespace", "metadata": {"name": each}} for each in ("kube-system", "berth-system")]
    spec = probe("", HoldConfig())["spec"]
    spec["containers"][0]["resources"] = {}
    exempt = [cluster.run(make.pod("p") | {"spec": spec}, name(namespace)) for namespace in systems]

    try:
        for namespace in systems:
            cluster.patch(namespace, {"metadata": {"labels": closed}})
        with cluster.down("webhook"):
            code, words = evict(cluster, pod)
            assert (code, "closed.evictions.berth.dev" in words) == (500, True)
            assert [evict(cluster, each)[0] for each in exempt] == [201, 201]
    finally:
        for namespace in systems:
            cluster.patch(namespace, {"metadata": {"labels": dict.fromkeys(closed)}})

    assert ready(cluster.get(pod))
    cluster.add_nodes(b=1)
    assert "Berth is moving this pod" in evict(cluster, pod)[1]
    cluster.until_gone(pod)
    assert cluster.fewest_ready("app-0") == 1


def path_of_the_route(cluster):
    path = "jsonpath={.webhooks[?(@.name=='evictions.berth.dev')].clientConfig.url}"
    return cluster.kubectl("get", "validatingwebhookconfiguration", "berth", "-o", path)


def forge(cluster, url, pod):
    """The status of a call by somebody who has read the path in a log."""
    context = ssl.create_default_context(cadata=cluster.sandbox.berth.certificates()["ca.crt"].decode())
    review = {"request": {"uid": "1", "namespace": cluster.namespace, "name": name(pod), "object": {}}}
    with urllib3.PoolManager(ssl_context=context, retries=False) as pool:
        return pool.request("POST", url, json=review).status


def test_the_path_alone_moves_only_so_many_pods_and_soon_none(cluster):
    cluster.configure(certificates={"pathLifetime": "4s"}, interception={"uncordonedMoves": 2})
    pods = cluster.crowd(6, labels=INTERCEPT)
    first = path_of_the_route(cluster)
    leaked = eventually(lambda: {path_of_the_route(cluster)} - {first}).pop()

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda pod: forge(cluster, leaked, pod), pods)) == {200}

    assert len(cluster.list("PodMigrationJob")) == 2

    # The API server is never left without a path that works.
    def expired():
        forge(cluster, leaked, pods[0])
        return cluster.metric("berth_intercepted_evictions_total", "webhook", reason="PathExpired")

    eventually(lambda: evict(cluster, pods[0])[0] == 429 and expired())
    assert all(ready(cluster.get(pod)) for pod in pods)


def test_an_api_server_with_a_certificate_is_the_only_caller(disposable_cluster):
    cluster, plane = disposable_cluster, disposable_cluster.sandbox.plane
    (pod,) = cluster.crowd(1, labels=INTERCEPT)
    files = {key: plane.write(f"berth-{key}", data) for key, data in cluster.sandbox.berth.certificates().items()}
    admission, kubeconfig = yaml.safe_load_all(commands_in("reference/security.md", "yaml", "## Who may call"))
    for plugin in admission["plugins"]:
        plugin["configuration"]["kubeConfigFile"] = str(plane.state / "webhooks.kubeconfig")
    (user,) = kubeconfig["users"]
    user["name"] = cluster.sandbox.berth.addresses["webhook"]
    user["user"] = {option: str(files[Path(file).name]) for option, file in user["user"].items()}
    plane.write("webhooks.kubeconfig", yaml.safe_dump(kubeconfig).encode())
    flag = f"--admission-control-config-file={plane.write('admission.yaml', yaml.safe_dump(admission).encode())}"
    command = cluster.sandbox.processes.command_of("kube-apiserver")
    cluster.sandbox.processes.stop("kube-apiserver")
    cluster.sandbox.processes.add("kube-apiserver", [*command, flag])
    cluster.sandbox.wait_until_serving()

    cluster.configure(certificates={"authenticateApiServer": True}, interception={"uncordonedMoves": 0})

    with pytest.raises(urllib3.exceptions.HTTPError):
        forge(cluster, path_of_the_route(cluster), pod)
    assert cluster.list("PodMigrationJob") == []
    assert "Berth is moving this pod" in evict(cluster, pod)[1]
