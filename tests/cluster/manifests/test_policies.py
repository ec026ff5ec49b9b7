"""The shipped admission policies, asked by dry runs."""

import json

from berth.api import keys
from berth.api.config import HoldConfig
from berth.api.pod import Pod
from berth.kube.errors import Forbidden
from berth.reserve.holds import probe
from tests.support import make
from tests.support.read import HOLDS, eventually, name

RUN = {"exec": {"command": ["sh"]}}
SECRET = {"secretKeyRef": {"name": "pull", "key": "key"}}
UNCONFINED = {"type": "Unconfined"}
# What is added to the pod, and to its container; and a word of the refusal.
EXCESSES = [
    ({"hostPID": True}, {}, "host namespace"),
    ({"hostIPC": True}, {}, "host namespace"),
    ({"hostNetwork": True}, {}, "host namespace"),
    ({"volumes": [{"name": "v", "hostPath": {"path": "/mnt"}}]}, {}, "volume"),
    ({"initContainers": [{"name": "init", "image": "pause"}]}, {}, "another container"),
    ({"automountServiceAccountToken": True}, {}, "service account"),
    ({"nodeName": "a"}, {}, "node's name"),
    ({"securityContext": {"runAsNonRoot": False}}, {}, "privileges"),
    ({"securityContext": {"sysctls": [{"name": "kernel.msgmax", "value": "1"}]}}, {}, "privileges"),
    ({}, {"command": ["sh"]}, "command"),
    ({}, {"args": ["-v"]}, "command"),
    ({}, {"livenessProbe": RUN}, "probe"),
    ({}, {"lifecycle": {"postStart": RUN}}, "hook"),
    ({}, {"env": [{"name": "A", "valueFrom": SECRET}]}, "Secret"),
    ({}, {"image": "example.com/pause/shell:1"}, "hold-images=example.com/pause/shell:1"),
    ({}, {"securityContext": {"privileged": True, "allowPrivilegeEscalation": True}}, "privileges"),
    ({}, {"securityContext": {"capabilities": {"drop": ["ALL"], "add": ["SYS_ADMIN"]}}}, "privileges"),
    ({}, {"securityContext": {"runAsNonRoot": False}}, "privileges"),
    ({}, {"securityContext": {"seccompProfile": UNCONFINED}}, "privileges"),
    ({}, {"securityContext": {"seLinuxOptions": {"type": "spc_t"}}}, "privileges"),
]


def refusal(write, *arguments, **options):
    try:
        write(*arguments, **options)
    except Forbidden as error:
        return str(error)
    return ""


def test_the_controllers_can_create_nothing_but_holds(cluster):
    berth = cluster.client.impersonating(keys.CONTROLLERS_USER)

    def refusal_with(spec, container, **metadata):
        manifest = probe("", HoldConfig())
        manifest["metadata"] |= {"labels": {keys.HOLD_ROLE: "seeker"}} | metadata
        for part, changes in ((manifest["spec"], spec), (manifest["spec"]["containers"][0], container)):
            part |= changes | {"securityContext": part["securityContext"] | changes.get("securityContext", {})}
        return refusal(berth.create, Pod, manifest, dry_run=True)

    assert [case for case in EXCESSES if case[2] not in refusal_with(*case[:2])] == []
    assert "lacks their label" in refusal_with({}, {}, labels={})
    mirrored = {"image": "mirror.example.com:5000/mirrored-pause:3.6", "env": [{"name": "PROXY", "value": "none"}]}
    assert refusal_with({"imagePullSecrets": [{"name": "pull"}]}, mirrored) == ""

    cluster.add_nodes(a=2)
    (hold,) = cluster.holds(cluster.reserve(make.reservation("room", pod={"ports": [8080]})))
    stored, changed = berth.get(Pod, f"{HOLDS}/{name(hold)}"), hold["spec"]["containers"][0] | {"image": "x/pause"}
    assert "change the image" in refusal(berth.patch, stored, {"spec": {"containers": [changed]}})

    cluster.kubectl("annotate", "namespace", HOLDS, "berth.dev/hold-images=example.com/a:1, example.com/idle:1")
    try:
        eventually(lambda: not refusal_with({}, {"image": "example.com/idle:1"}))
        assert "may not run this image" in refusal_with({}, mirrored)
    finally:
        cluster.kubectl("annotate", "namespace", HOLDS, "berth.dev/hold-images-")
        eventually(lambda: not refusal_with({}, {}))


def test_berths_priority_classes_are_for_holds_alone(cluster):
    def makers(priority_class):
        task = make.task("job", priorityClassName=priority_class)
        daily = {"schedule": "@daily", "jobTemplate": {"spec": task["spec"]}}
        kinds = ("Deployment", "ReplicaSet", "StatefulSet", "ReplicationController")
        pod = make.pod("p", priorityClassName=priority_class)
        workloads = (make.workload(kind, "w", priorityClassName=priority_class) for kind in kinds)
        return [pod, task, task | {"kind": "CronJob", "spec": daily}, *workloads]

    for priority_class in (keys.KEEP_CLASS, keys.SEEK_CLASS, "system-cluster-critical", ""):
        refusals = [refusal(cluster.create, each, dryRun="All") for each in makers(priority_class)]
        assert {"placeholder pods alone" in each for each in refusals} == {priority_class.startswith("berth")}, refusals
    web = cluster.create(make.deployment("web", 0))
    change = {"spec": {"template": {"spec": {"priorityClassName": keys.KEEP_CLASS}}}}
    assert "placeholder pods alone" in refusal(cluster.patch, web, change)


def test_every_expression_passes_the_type_check(cluster):
    def statuses():
        policies = json.loads(cluster.kubectl("get", "validatingadmissionpolicies", "-o", "json"))["items"]
        return [each.get("status", {}) for each in policies if name(each).startswith("berth-")]

    eventually(lambda: all("typeChecking" in each for each in statuses()))
    assert [each["typeChecking"] for each in statuses()] == [{}] * 4
