"""The replacement as the API server would make it, and whether it would."""

import subprocess
from contextlib import suppress

from berth.api import keys
from berth.api.core import ResourceQuota
from berth.api.pod import Pod
from berth.kube.errors import Forbidden
from berth.model.snapshot import Snapshot
from berth.move.verdict.quota import quota_obstacle
from berth.workloads.previews import preview
from berth.workloads.replacement import replacement_of
from tests.support import make
from tests.support.read import condition, eventually, message, name, node_of, ready, uid

ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}
CONTROLLERS_ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/berth-controllers"
DISPENSABLE = {"replicationcontrollers", "services", "limitranges", "networkpolicies", "daemonsets", "endpointslices"}
DISPENSABLE |= {"controllerrevisions", "volumeattachments", "csidrivers", "csistoragecapacities", "configmaps"}


def with_helper(manifest):
    manifest["spec"]["template"]["spec"]["containers"].append(make.container(name="helper"))
    return manifest


def typed(cluster, pod):
    return cluster.client.get(Pod, f"{cluster.namespace}/{name(pod)}")


def edit(cluster, app, **spec):
    edited = cluster.patch(make.workload("StatefulSet", app), {"spec": {"template": {"spec": spec}}})
    cluster.until(edited, lambda seen: seen["status"]["observedGeneration"] == edited["metadata"]["generation"])


def test_room_is_held_for_todays_template_after_admission_and_follows_a_change(cluster):
    cluster.add_nodes(a=9)
    (old,) = cluster.run(with_helper(make.workload("StatefulSet", "db", spec=ON_DELETE)))
    cluster.create(make.limit_range(defaultRequest={"cpu": "500m"}))
    edit(cluster, "db", nodeSelector={"disk": "fast"})
    cluster.add_nodes(make.node("small", "1200m", {"disk": "fast"}), slow=9)

    forecast = cluster.berth("migrate", name(old), "--dry-run", status=1).stdout
    job = cluster.until(cluster.create(make.job("move", old)), lambda job: "Insufficient cpu" in message(job))

    assert "it needs 1500m cpu and 1200m is free" in forecast
    assert ready(cluster.get(old))
    edit(cluster, "db", nodeSelector=None)
    assert node_of(cluster.until_phase(job, "Succeeded")) == "slow"


def test_a_preview_is_the_pod_that_each_controller_then_makes(cluster):
    cluster.add_nodes(a=9)
    cluster.create(make.storage_class("disks"))
    cluster.create_all(make.volume(f"disk-{n}", "disks") for n in range(2))
    claims = [{"metadata": {"name": "data"}, "spec": make.claim("data", "disks")["spec"]}]
    partitioned = {"volumeClaimTemplates": claims, "updateStrategy": {"rollingUpdate": {"partition": 2}}}
    db = make.workload("StatefulSet", "db", spec=partitioned)
    db["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    indexed = {"completionMode": "Indexed", "completions": 1, "backoffLimit": 9}
    workloads = [db, make.deployment("web"), make.workload("ReplicationController", "rc"), make.task("task", indexed)]
    cluster.create_all(map(with_helper, workloads))
    pods = {name(workload): cluster.ready_pods(name(workload), 1)[0] for workload in workloads}
    edit(cluster, "db", containers=[make.container({"cpu": 3})])
    cluster.create(make.limit_range(defaultRequest={"cpu": "500m"}))

    previews = {app: preview(cluster.client, typed(cluster, pod)) for app, pod in pods.items()}
    for pod in pods.values():
        cluster.delete(pod)

    for app, old in pods.items():
        (new,) = eventually(lambda app=app, old=old: [pod for pod in cluster.pods(app) if uid(pod) != uid(old)])
        assert replacement_of(previews[app].replacement) == replacement_of(typed(cluster, new))
        assert (previews[app].replacement.room["cpu"], previews[app].unchecked) == (1500, ())


def test_a_pod_stays_whose_replacement_would_be_refused(cluster):
    cluster.add_nodes(a=9)
    cluster.create_all([make.deployment("insecure", hostPID=True), make.workload("StatefulSet", "unruly")])
    pods = {"violates PodSecurity": cluster.ready_pods("insecure", 1)[0]}
    pods["against the house rules"] = cluster.ready_pods("unruly", 1)[0]
    foreign = {"apiVersion": "example.com/v1", "kind": "Herd", "name": "herd", "uid": "1", "controller": True}
    sheep = make.pod("sheep", hostIPC=True)
    pods["hostIPC=true"] = cluster.run(sheep | {"metadata": sheep["metadata"] | {"ownerReferences": [foreign]}})
    cluster.add_nodes(b=9)
    cluster.kubectl("label", "namespace", cluster.namespace, "pod-security.kubernetes.io/enforce=baseline")
    cluster.enforce("!has(object.spec.subdomain)", make.pod("p", subdomain="x"))

    rows = {row["pod"]: row for row in cluster.berth_json("drain", "a", "--dry-run", status=1)["pods"]}

    for words, pod in pods.items():
        row = rows[name(pod)]
        job = cluster.until_phase(cluster.create(make.job(name(pod), pod, mode="Auto")), "Failed")
        assert (job["status"]["reason"], message(job)) == ("ReplacementRefused", row["reason"])
        assert words in row["reason"]
    assert (cluster.evictions(), cluster.list("Reservation")) == ([], [])


def test_a_policy_that_comes_while_the_job_waits_for_room_keeps_the_pod_too(cluster):
    (old,) = cluster.crowd(1)
    job = cluster.until(cluster.create(make.job("move", old)), lambda job: "nodes are available" in message(job))
    cluster.enforce("object.metadata.namespace == 'berth-holds'", make.pod("p"))

    cluster.add_nodes(b=1)

    assert "against the house rules" in message(cluster.until_phase(job, "Failed"))
    assert ready(cluster.get(old))


def test_a_policy_that_the_pod_meets_is_no_obstacle_nor_is_one_that_names_berth(cluster):
    first, second = cluster.crowd(2)
    cluster.add_nodes(b=2)
    cluster.enforce("object.spec.containers.all(c, has(c.resources.requests))", make.pod("p", requests={}))
    job = cluster.until_phase(cluster.create(make.job("first", first)), "Succeeded")
    assert not condition(job, "ReplacementChecked")

    policy = make.admission_policy(cluster.namespace, "")[0]
    rule = {
        "expression": "request.namespace == 'berth-holds' || !request.userInfo.username.contains('berth')",
        "messageExpression": "request.userInfo.username + ' is no controller'",
    }
    cluster.patch(policy, {"spec": {"validations": [rule]}})
    eventually(lambda: not cluster.refusal_of(make.pod("p", requests={})))
    job = cluster.until_phase(cluster.create(make.job("second", second)), "Succeeded")
    assert f"{keys.CONTROLLERS_USER} is no controller" in condition(job, "ReplacementChecked")["message"]


def test_quotas_are_judged_as_the_api_server_does_and_in_its_words(cluster):
    def of_class(operator, *values):
        scope = {"scopeName": "PriorityClass", "operator": operator, "values": values}
        return {"scopeSelector": {"matchExpressions": [scope]}}

    cluster.add_nodes(a=9)
    cluster.create(make.priority_class("gold", 5))
    resources = {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {"cpu": "2", "memory": "1536Mi"}}
    containers = [make.container(resources=resources)]
    pod = make.pod("p", priorityClassName="gold", activeDeadlineSeconds=999, containers=containers)
    pod["spec"]["initContainers"] = [make.container(name="side", restartPolicy="Always", resources=resources)]
    running = typed(cluster, cluster.run(pod))
    twin = pod | {"metadata": {"name": "twin"}}

    def quota_that_refuses():
        return cluster.refusal_of(twin).partition("exceeded quota: ")[2].partition(",")[0]

    cases = [
        ({"limits.cpu": "7", "memory": "3Gi", "count/pods": "1", "requests.cpu": "2"}, {}, True),
        ({"limits.cpu": "8", "limits.memory": "6Gi", "pods": "2"}, {}, False),
        *(({"pods": "1"}, {"scopes": [scope]}, True) for scope in ("Terminating", "NotBestEffort")),
        *(
            ({"pods": "0"}, {"scopes": [s]}, False)
            for s in ("NotTerminating", "BestEffort", "CrossNamespacePodAffinity")
        ),
        ({"pods": "1"}, of_class("In", "gold"), True),
        ({"pods": "0"}, of_class("NotIn", "gold"), False),
    ]
    for number, (hard, spec, refused) in enumerate(cases):
        quota = cluster.cap(hard, f"cap-{number}", **spec)
        wanted = name(quota) if refused else ""
        eventually(lambda wanted=wanted: quota_that_refuses() == wanted)
        theirs = cluster.refusal_of(twin)

        snapshot = Snapshot([running, *cluster.client.list(ResourceQuota, cluster.namespace)])
        ours = quota_obstacle(running, snapshot, second_copy=True)
        assert bool(ours) == refused
        assert not ours or ours.message.partition(": ")[2] == theirs.partition("is forbidden: ")[2]
        cluster.delete(quota)


def test_a_full_quota_does_not_hide_what_a_limit_range_adds(cluster):
    cluster.add_nodes(a=9)
    (old,) = cluster.run(with_helper(make.deployment("web")))
    cluster.create(make.limit_range(defaultRequest={"cpu": "500m"}))
    cluster.cap({"pods": "1"})
    cluster.add_nodes(b="1500m")

    (row,) = cluster.berth_json("migrate", name(old), "--wait")["pods"]

    assert (row["mode"], row["gap"], "a full quota hides" in row["unchecked"]) == ("ReservationFirst", True, True)
    assert [each["status"]["allocatable"] for each in cluster.list("Reservation")] == [{"cpu": "1500m"}]


def test_labels_on_an_ignored_namespace_draw_a_warning(cluster):
    def warns(namespace, *labels, words="Berth ignores this namespace"):
        command = cluster.sandbox.plane.kubectl_command("label", "--dry-run=server", "namespace", namespace, *labels)
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return words in done.stderr

    assert warns("kube-system", f"{keys.INTERCEPT}=true")
    assert warns(cluster.namespace, f"{keys.IGNORE}=true", f"{keys.ON_FAILED_MOVE}=block")
    assert not warns(cluster.namespace, f"{keys.INTERCEPT}=true")
    assert not warns(cluster.namespace, f"{keys.IGNORE}=true")
    assert warns(cluster.namespace, f"{keys.INTERCEPT}=yes", words="none of true, false and observe")
    assert warns(cluster.namespace, f"{keys.INTERCEPT}=observe", f"{keys.FAIL_CLOSED}=true", words="are refused too")


def test_the_right_to_ask_has_a_guard_and_the_first_releases_rights_still_move_pods(disposable_cluster):
    cluster = disposable_cluster

    def finding(status=0):
        checks = cluster.berth_json("doctor", status=status)["checks"]
        return next(check["result"] for check in checks if check["check"] == "previews")

    def may_create():
        berth = cluster.client.impersonating(keys.CONTROLLERS_USER)
        with suppress(Forbidden):
            berth.delete(berth.create(Pod, make.pod("p", 99) | {"metadata": {"name": "p", "namespace": "default"}}))
            return True

    cluster.add_nodes(a=9)
    (web,), (db,) = cluster.run(make.deployment("web")), cluster.run(make.workload("StatefulSet", "db", spec=ON_DELETE))
    (rc,) = cluster.run(make.workload("ReplicationController", "rc"))
    edit(cluster, "db", nodeSelector={"disk": "fast"})
    cluster.add_nodes(make.node("fast", 1, {"disk": "fast"}), b=9)
    assert not may_create()
    cluster.kubectl("delete", "validatingadmissionpolicybinding", "berth-dry-runs-only")
    eventually(may_create)
    assert finding(status=1) == "failed"

    cluster.kubectl("delete", "clusterrolebinding", "berth-previews")
    role = cluster.request("GET", CONTROLLERS_ROLE)
    rules = [rule | {"resources": sorted({*rule["resources"]} - DISPENSABLE)} for rule in role["rules"]]
    cluster.request("PUT", CONTROLLERS_ROLE, role | {"rules": [rule for rule in rules if rule["resources"]]})
    cluster.restart("controllers")
    assert finding() == "warning"
    rows = cluster.berth_json("migrate", name(db), name(web), name(rc), "--wait")["pods"]
    assert [(row["result"], "cannot create resource" in row["unchecked"]) for row in rows] == [("moved", True)] * 3
    assert (rows[0]["destination"], "Service, NetworkPolicy" in rows[1]["unchecked"]) == ("fast", True)
