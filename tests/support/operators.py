"""Small stand-ins for operators, each written from the source that its profile in `profiles.yaml` cites.

Each makes its pods on the nodes labelled with its `site`, at first on `{site}-old`, and labels them with its `app`.
"""

import secrets
import threading
from contextlib import contextmanager, suppress

from berth.kube.errors import ClusterError
from tests.support import make
from tests.support.admission import webhook
from tests.support.read import annotations, cordoned, labels, name, node_of, phase, ready, terminating, uid

LWS = "leaderworkerset.sigs.k8s.io"


def controller(api_version, kind, owner, owner_uid=None):
    return {"apiVersion": api_version, "kind": kind, "name": owner, "uid": owner_uid or owner, "controller": True}


def owned(manifest, *owner):
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [controller(*owner)]}}


class Operator:
    size = 1
    """How many Ready pods it has when all is well."""
    spreads = False
    """Whether it needs the other nodes from the start."""

    def __init__(self, cluster, site):
        self.cluster, self.site, self.old = cluster, site, f"{site}-old"
        self.app = f"{site}-{type(self).__name__.lower()}"

    def start(self):
        """Creates what a user would."""

    def reconcile(self, pods, nodes):
        """`pods` are its own, and `nodes` are by name."""

    def answer(self, pod, dry_run):
        """To an eviction: None to allow it, or a status."""

    def fields(self, **more):
        return {"cpu": "500m", "nodeSelector": {"site": self.site}, **more}

    def create_pod(self, suffix, owner, marks=None, **fields):
        pod = make.pod(f"{self.app}-{suffix}", labels={"app": self.app, **(marks or {})}, **self.fields(**fields))
        return self.cluster.create(owned(pod, *owner, self.app))

    def label(self, pod, **marks):
        self.cluster.patch(pod, {"metadata": {"labels": marks}})

    def guard(self, suffix, marks, **spec):
        budget = make.budget(f"{self.app}-{suffix}", **spec)
        budget["spec"]["selector"] = {"matchLabels": {"app": self.app, **marks}}
        return self.cluster.create(budget)


class Plain(Operator):
    def start(self):
        self.cluster.create(make.deployment(self.app, **self.fields()))


class Longhorn(Operator):
    """It keeps an instance manager on an open node, and deletes its budget once no volume is in use there."""

    budget = None

    def reconcile(self, pods, nodes):
        if not pods and not cordoned(nodes[self.old]):
            owner = "longhorn.io/v1beta2", "InstanceManager"
            self.create_pod("old", owner, cpu="10m", nodeName=self.old, restartPolicy="Never")
            self.budget = self.budget or self.guard("old", {}, minAvailable=1)
        users = (pod for pod in self.cluster.pods(f"{self.site}-plain") if node_of(pod) == self.old)
        if self.budget and cordoned(nodes[self.old]) and not any(users):
            self.budget = self.cluster.delete(self.budget)


class KubeVirt(Operator):
    """An eviction starts a second launcher. Once that runs, the first ends, and is left there."""

    evacuating = None

    def start(self):
        self.launch()

    def launch(self):
        self.create_pod(secrets.token_hex(3), ("kubevirt.io/v1", "VirtualMachineInstance"), restartPolicy="Never")

    def answer(self, pod, dry_run):
        if phase(pod) == "Succeeded":
            return None
        self.evacuating = self.evacuating if dry_run else uid(pod)
        return {"code": 429, "message": "Eviction triggered evacuation of VMI"}

    def reconcile(self, pods, nodes):
        running = [pod for pod in pods if phase(pod) != "Succeeded"]
        if source := next((pod for pod in running if uid(pod) == self.evacuating), None):
            if len(running) == 1:
                self.launch()
            elif all(map(ready, running)):
                ended = {"phase": "Succeeded", "conditions": [{"type": "Ready", "status": "False"}]}
                self.cluster.patch(source, {"status": ended}, "status")


class Strimzi(Operator):
    """The Drain Cleaner denies an eviction and marks the pod. The operator restarts one marked pod at a time."""

    size = 2
    MARK = "strimzi.io/manual-rolling-update"

    def answer(self, pod, dry_run):
        if not dry_run:
            self.cluster.patch(pod, {"metadata": {"annotations": {self.MARK: "true"}}})
        return {"code": 500, "message": "The pod will be rolled by the Strimzi Cluster Operator"}

    def reconcile(self, pods, nodes):
        for number in (n for n in range(self.size) if f"{self.app}-{n}" not in map(name, pods)):
            self.create_pod(number, ("core.strimzi.io/v1", "StrimziPodSet"))
        if sum(map(ready, pods)) == self.size and (marked := [pod for pod in pods if self.MARK in annotations(pod)]):
            self.cluster.delete(marked[0])


class CloudNativePG(Operator):
    """A budget guards the primary, which is switched over to a Ready replica on an open node."""

    size, spreads = 2, True

    def start(self):
        self.guard("primary", {"role": "primary"}, minAvailable=1)
        self.instance(0, "primary", nodeSelector={"site": self.site}, affinity=preferring(self.old))

    def instance(self, number, role, **fields):
        fields["affinity"] = fields.get("affinity", {}) | make.apart_from(self.app)
        self.create_pod(number, ("postgresql.cnpg.io/v1", "Cluster"), {"role": role}, **fields)

    def reconcile(self, pods, nodes):
        primary = next(pod for pod in pods if labels(pod)["role"] == "primary")
        for number in (n for n in range(self.size) if ready(primary) and f"{self.app}-{n}" not in map(name, pods)):
            self.instance(number, "replica")
        heirs = [pod for pod in pods if ready(pod) and not cordoned(nodes[node_of(pod)])]
        if ready(primary) and cordoned(nodes[node_of(primary)]) and heirs:
            self.label(heirs[0], role="primary")
            self.label(primary, role="replica")


class Zalando(Operator):
    """It deletes a lone master as soon as its node is cordoned, whatever its budget says."""

    def start(self):
        fields = self.fields(labels={"application": "spilo"})
        self.cluster.create(make.workload("StatefulSet", self.app, **fields))
        self.guard("master", {}, minAvailable=1)

    def reconcile(self, pods, nodes):
        for pod in (pod for pod in pods if ready(pod) and cordoned(nodes[node_of(pod)])):
            self.cluster.delete(pod, preconditions={"uid": uid(pod)})


class LeaderWorkerSet(Operator):
    """When a worker goes, it deletes the leader, which owns the workers' StatefulSet. The leader is on another node."""

    size, spreads = 2, True
    worker = None

    def member(self, set_name, owner, node, **spec):
        marks = {"app": self.app, f"{LWS}/name": self.app, f"{LWS}/group-index": "0", "set": set_name}
        fields = self.fields(labels=marks, affinity=preferring(node), annotations=make.slow(stop=1))
        manifest = make.workload("StatefulSet", set_name, spec={"podManagementPolicy": "Parallel", **spec}, **fields)
        self.cluster.create(owned(manifest, *owner))

    def start(self):
        self.member(self.app, ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", self.app), f"{self.site}-new-0")

    def reconcile(self, pods, nodes):
        leader, worker = (next((p for p in pods if name(p) == f"{self.app}-{n}"), None) for n in ("0", "0-1"))
        if leader is None or terminating(leader):
            self.worker = None
        elif self.worker and (worker is None or uid(worker) != self.worker or terminating(worker)):
            self.cluster.delete(leader, propagationPolicy="Foreground")
        elif self.cluster.get(make.workload("StatefulSet", name(leader))) is None:
            self.member(name(leader), ("v1", "Pod", name(leader), uid(leader)), self.old, ordinals={"start": 1})
        elif worker and ready(worker):
            self.worker = uid(worker)


class Rook(Operator):
    """An OSD on each of two nodes, each pinned by its hostname, under one budget."""

    size, spreads = 2, True

    def start(self):
        for node in (self.old, f"{self.site}-new-0"):
            fields = self.fields(cpu="10m", nodeSelector={make.HOST: node}, labels={"app": self.app, "on": node})
            self.cluster.create(make.deployment(f"osd-{node}", spec={"strategy": {"type": "Recreate"}}, **fields))
        self.guard("osd", {}, maxUnavailable=1)


class KubeRay(Operator):
    """Its worker has restartPolicy Never, and is replaced all the same."""

    def reconcile(self, pods, nodes):
        if all(map(terminating, pods)):
            self.create_pod(secrets.token_hex(3), ("ray.io/v1", "RayCluster"), restartPolicy="Never")


class Workflow(Operator):
    def start(self):
        self.create_pod("step", ("argoproj.io/v1alpha1", "Workflow"), restartPolicy="Never")


class Rollout(Operator):
    def start(self):
        manifest = make.workload("ReplicaSet", self.app, **self.fields(labels={"rollouts-pod-template-hash": "1"}))
        self.cluster.create(owned(manifest, "argoproj.io/v1alpha1", "Rollout", self.app))


class SharedVolume(Operator):
    """No operator: two Deployments that mount one ReadWriteOnce volume."""

    size = 2

    def start(self):
        self.cluster.create_all([make.volume(self.app), make.claim(self.app, volumeName=self.app)])
        for part in ("web", "worker"):
            fields = self.fields(labels={"app": self.app, "part": part}, volumes=make.mounts(self.app))
            self.cluster.create(make.deployment(f"{self.app}-{part}", **fields))


class Neighbours(Operator):
    """No operator: two replicas whose affinity keeps them on one node."""

    size = 2

    def start(self):
        self.cluster.create(make.deployment(self.app, 2, **self.fields(affinity=make.close_to(self.app))))


def preferring(node):
    term = {"weight": 100, "preference": make.node_terms(make.HOST, node)["nodeSelectorTerms"][0]}
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}


@contextmanager
def running(cluster, operators):
    """Runs their loops and their webhook. Each is started by the caller, who adds it to the list that this yields."""
    active, stop, crashes = [], threading.Event(), []

    def loop():
        while not stop.wait(0.1):
            started = list(active)  # Before the list of pods, which must show what they have made.
            pods, nodes = cluster.list("Pod"), {name(node): node for node in cluster.list("Node")}
            for operator in started:
                with suppress(ClusterError):  # A conflict, or an object that has just gone.
                    operator.reconcile([pod for pod in pods if labels(pod).get("app") == operator.app], nodes)

    def guarded_loop():
        try:
            loop()
        except Exception as error:
            crashes.append(error)

    def respond(request):
        pod = cluster.get(make.pod(request["name"])) if request.get("subResource") else None
        dry_run = request["dryRun"] or request["object"].get("deleteOptions", {}).get("dryRun")
        operator = next((each for each in operators if pod and labels(pod).get("app") == each.app), None)
        status = operator and operator.answer(pod, dry_run)
        return 200, {"allowed": False, "status": status} if status else {"allowed": True}

    thread = threading.Thread(target=guarded_loop, daemon=True)
    with webhook(cluster, "pods/eviction", "CREATE", "true", respond):
        thread.start()
        try:
            yield active
        finally:
            stop.set()
            thread.join()
    assert not crashes
