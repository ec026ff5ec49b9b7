import json

from tests.support import make
from tests.support.read import eventually, name

KINDS = "nodes,pods,namespaces,deployments,replicasets,statefulsets,jobs,poddisruptionbudgets,resourcequotas,pv,pvc"
PRIVATE = "hunter2"


def may(verb, *resources):
    return {"apiGroups": ["*"], "resources": resources, "verbs": [verb]}


def set_up(cluster):
    cluster.add_nodes(a=8)
    container = make.container({"cpu": 1}, env=[{"name": "KEY", "value": PRIVATE}], command=[PRIVATE], args=[PRIVATE])
    container["livenessProbe"] = {"exec": {"command": [PRIVATE]}}
    cluster.kubectl("apply", "-f", "-", documents=[make.deployment("web", containers=[container], hostPID=True)])
    disks = [{"name": "disk", "azureDisk": {"diskName": PRIVATE, "diskURI": f"https://{PRIVATE}"}}]
    cluster.create(make.workload("StatefulSet", "db", annotations={"example.com/token": PRIVATE}))
    unused = cluster.create(make.workload("StatefulSet", "unused", 0, volumes=disks))
    trouble = {"type": "Trouble", "status": "True", "message": PRIVATE}
    cluster.patch(unused, {"status": {"conditions": [trouble]}}, "status")
    cluster.create(make.task("train", {"backoffLimit": 0}))
    cluster.create(make.deployment("kept", annotations={"karpenter.sh/do-not-disrupt": "true"}))
    for app in ("web", "db", "train", "kept"):
        cluster.ready_pods(app, 1)
    cluster.guard(make.budget("db", minAvailable=1))
    cluster.add_nodes(b=8)


EXPECTED = {
    "Deployment/web": ("down", "no gap"),
    "Deployment/kept": ("down", "stays"),
    "StatefulSet/db": ("blocks", "stays"),
    "Job/train": ("lost", "stays"),
}


def outcomes(found):
    return {pod["workload"]: (pod["kubectl"], pod["berth"]) for node in found["nodes"] for pod in node["pods"]}


def test_a_snapshot_and_what_kubectl_prints_are_judged_as_the_cluster_is(cluster, tmp_path):
    set_up(cluster)
    (tmp_path / "snapshot").write_text(snapshot := cluster.berth("snapshot").stdout)
    for form in ("json", "yaml"):
        (tmp_path / form).write_text(cluster.kubectl("get", KINDS, "-A", "-o", form))
    cluster.kubectl("cluster-info", "dump", "-A", f"--output-directory={tmp_path / 'dump'}")

    live = cluster.berth_json("audit")

    assert outcomes(live) == EXPECTED
    assert PRIVATE not in snapshot
    assert cluster.berth_json("audit", f"--from={tmp_path / 'snapshot'}", kubeconfig="none")["nodes"] == live["nodes"]
    for file in ("json", "yaml"):
        printed = cluster.berth_json("audit", f"--from={tmp_path / file}", kubeconfig="none")
        assert [pod | {"unchecked": ""} for pod in printed["nodes"][0]["pods"]] == live["nodes"][0]["pods"]
    dumped = cluster.berth("audit", f"--from={tmp_path / 'dump'}", "-o", "json", kubeconfig="none")
    assert all(outcomes(json.loads(dumped.stdout))[app] == EXPECTED[app] for app in EXPECTED if "Deployment" in app)
    assert "PodDisruptionBudget not in the input" in dumped.stderr


def test_admission_is_asked_only_on_request_and_only_with_the_right(cluster):
    set_up(cluster)
    cluster.enforce("!has(object.spec.hostPID)", make.pod("p", hostPID=True))
    reader = cluster.kubeconfig_with(may("list", "*"))

    asked, refused = (cluster.berth_json("audit", "--admission", kubeconfig=user) for user in (None, reader))

    assert outcomes(asked) == EXPECTED | {"Deployment/web": ("stranded", "stays")}
    assert "against the house rules" in json.dumps(asked)
    assert outcomes(refused) == outcomes(cluster.berth_json("audit")) == EXPECTED
    assert ["admission" in str(each["unchecked"]) for each in (asked, refused)] == [False, True]


def test_it_goes_on_without_the_kinds_that_may_not_be_listed(cluster):
    set_up(cluster)

    done = cluster.berth("audit", "-o", "json", kubeconfig=cluster.kubeconfig_with(may("list", "nodes", "pods")))
    refused = cluster.berth("audit", kubeconfig=cluster.kubeconfig_with(may("list", "pods")), status=2)

    assert len(outcomes(found := json.loads(done.stdout))) == len(EXPECTED)
    assert all("PodDisruptionBudget may not be listed" in said for said in (done.stderr, str(found["unchecked"])))
    assert "nodes" in refused.stderr


def test_nothing_need_be_installed_to_look(disposable_cluster, tmp_path):
    set_up(cluster := disposable_cluster)
    cluster.berth("uninstall")
    cluster.kubectl("delete", "crd", "--all")
    eventually(lambda: "koordinator" not in cluster.kubectl("get", "--raw", "/apis"))
    (tmp_path / "policy").write_text(json.dumps(make.policy(RemoveDuplicates={})))
    reader = {"kubeconfig": cluster.kubeconfig_with(may("list", "*"), may("get", "*"))}

    assert outcomes(cluster.berth_json("audit", kubeconfig=cluster.kubeconfig_with(may("list", "*")))) == EXPECTED
    assert "would move" in cluster.berth("drain", "a", "--dry-run", status=1, **reader).stdout
    assert "would move" in cluster.berth("migrate", name(cluster.pods("web")[0]), "--dry-run", **reader).stdout
    assert "web" in cluster.berth("reserve", "deployment/web", "--dry-run", **reader).stdout
    cluster.berth("rebalance", f"--policy={tmp_path / 'policy'}", "--dry-run", **reader)
    assert "db-0" in cluster.berth("explain", "node", "a", **reader).stdout
    assert "not installed" in cluster.berth("drain", "a", status=1).stderr
