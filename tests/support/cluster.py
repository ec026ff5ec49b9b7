"""One test's view of a running sandbox, whose nodes and processes are the test's to command."""

import json
import secrets
import signal
import sys
from contextlib import contextmanager, suppress

import yaml

from benchmarks import usage
from berth.kube.client import MERGE_PATCH
from berth.kube.errors import ApiError, NotFound
from tests.support import make, reloading
from tests.support.faults import send
from tests.support.read import HOLDS, allocated, eventually, node_of, terminating, uid
from tests.support.view import CLUSTER_WIDE, NAMESPACED, SHARED, View, path_of

_THE_TESTS = "metadata.name!=metrics-server,metadata.name!=kubernetes"  # Those are the control plane's.


class Cluster(View):
    def __init__(self, sandbox, history, config_file, namespace):
        self.sandbox = sandbox
        self.has_extender = "extender" in sandbox.berth.parts
        self._config_file = config_file
        self._log_starts = {part: sandbox.processes.log(part).stat().st_size for part in sandbox.berth.parts}
        self._audit_start = sandbox.plane.audit_log.stat().st_size
        super().__init__(sandbox.client, sandbox.plane.kubeconfig, history, namespace)

    def kubectl(self, *arguments, **options):
        return self.sandbox.plane.kubectl(f"--namespace={self.namespace}", *arguments, **options)

    # Setting the scene

    def add_nodes(self, *manifests, **cpus):
        nodes = self.create_all([*manifests, *(make.node(name, cpu) for name, cpu in cpus.items())])

        def starting(node):
            return any(taint["key"] == "node.kubernetes.io/not-ready" for taint in node["spec"].get("taints", []))

        eventually(lambda: not any(map(starting, self.list("Node"))), 120)
        return nodes[0] if len(nodes) == 1 else nodes

    def crowd(self, count, budgets=False, **fields):
        """Fills a new node, a, with one-replica Deployments, and returns their pods."""
        self.add_nodes(a=count)
        self.create_all(make.deployment(f"app-{n}", **fields) for n in range(count))
        pods = [self.ready_pods(f"app-{n}", 1)[0] for n in range(count)]
        for n in range(count if budgets else 0):
            self.guard(make.budget(f"app-{n}", minAvailable=1))
        return pods

    def refusal_of(self, pod, namespace=None):
        """The API server's words on a dry run; empty if it admits the pod."""
        try:
            self.request("POST", path_of("Pod", namespace or self.namespace), pod, dryRun="All")
        except ApiError as error:
            return str(error)
        return ""

    def enforce(self, expression, offender):
        """Has a policy refuse the test's pods, and holds, for which the expression is false."""
        self.create_all(make.admission_policy(self.namespace, expression, [self.namespace, HOLDS]))
        eventually(lambda: "ValidatingAdmissionPolicy" in self.refusal_of(offender))

    def kubeconfig_with(self, *rules):
        """Of a new user, who has these rights and no others."""
        user, rbac = f"user-{secrets.token_hex(4)}", "/apis/rbac.authorization.k8s.io/v1"
        self.request("POST", f"{rbac}/clusterroles", {"metadata": {"name": user}, "rules": rules})
        self.kubectl("create", "clusterrolebinding", user, f"--clusterrole={user}", f"--user={user}")
        first = {key: rules[0][f"{key}s"][0] for key in ("verb", "resource")} | {"group": rules[0]["apiGroups"][0]}
        question = {"spec": {"user": user, "resourceAttributes": first}}
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        eventually(lambda: self.request("POST", reviews, question)["status"]["allowed"])
        settings = yaml.safe_load(self.kubeconfig.read_text())
        settings["users"][0]["user"]["as"] = user
        (path := self._config_file.with_name(user)).write_text(yaml.safe_dump(settings))
        return path

    def cap(self, hard, name="cap", **spec):
        """Creates a ResourceQuota, and waits until it has counted."""
        quota = self.create(make.quota(name, hard, **spec))
        return self.until(quota, lambda quota: quota["status"].get("used", {}).keys() == hard.keys())

    def move_slowly(self, manifest):
        """Runs a job, and returns it with a replacement that is bound and never gets Ready."""
        job, new, hold = self.stall_handover(manifest)
        self.patch(new, {"metadata": {"annotations": make.slow(ready="never")}})
        self.delete(hold, gracePeriodSeconds=0)
        return job, self.until(new, node_of)

    def stall_handover(self, manifest):
        """Runs a job until its replacement waits, gated, for a hold that stops only when it is force-deleted.

        A surge waits only on a node that has no room for four such pods.
        """
        with self.down("webhook"):  # No pod is disturbed meanwhile.
            job = self.create(manifest)
            (hold,) = self.holds(self.until_phase(self.reservation_of(job), "Available"))
            self.patch(hold, {"metadata": {"annotations": make.slow(stop="never")}})
        self.until(hold, terminating)
        pods = self.list("Pod", manifest["spec"]["podRef"]["namespace"])
        new = next(pod for pod in pods if allocated(pod) == uid(job))
        assert new["spec"].get("schedulingGates"), "the replacement did not wait for its hold"
        return job, new, hold

    def configure(self, **config):
        if (text := yaml.safe_dump(config)) != (before := self._config_file.read_text()):
            self._config_file.write_text(text)
            self.request(
                "PATCH",
                path_of("ConfigMap", "berth-system") + "/berth-config",
                {"data": {"config.yaml": text}},
                MERGE_PATCH,
            )
            self._reconfigure_controllers(text, before)
            for part, key in (("webhook", "interception"), ("extender", "requireClientCertificate")):
                if key in text + before:
                    self.restart(part)

    def _reconfigure_controllers(self, text, before):
        """A restart is needed for what they read once, and to have them look again at what a test has made."""
        processes, loaded = self.sandbox.processes, self._config_file.with_suffix(".loaded")
        command = [sys.executable, "-P", reloading.__file__, *processes.command_of("controllers")[-2:]]
        read_once = any(key in text + before for key in ("rebalance", "certificates"))
        if read_once or self._created or processes.command_of("controllers") != command:
            processes.set_command("controllers", command)
            self.restart("controllers")
            return
        loaded.write_text("")
        send(self, "controllers", signal.SIGUSR1)
        eventually(lambda: loaded.read_text() == text)

    @property
    def policy_file(self):
        return self._config_file.with_name("policy.yaml")

    def restart(self, part):
        with self.down(part):
            pass

    @contextmanager
    def down(self, part, serves_again=True):
        self.sandbox.processes.stop(part)
        try:
            yield
        finally:
            self.sandbox.processes.start(part)
            if serves_again:
                self.sandbox.wait_until_serving()

    # Looking

    def metric(self, sample_name, part="controllers", **wanted):
        return usage.metric(self.sandbox, part, sample_name, **wanted)

    def writes(self):
        """Berth's write requests during this test, from the API server's audit log."""
        with self.sandbox.plane.audit_log.open() as log:
            log.seek(self._audit_start)
            return [json.loads(line) for line in log if line.endswith("\n")]

    def evictions(self, accepted=True):
        """The names of the pods that Berth evicted, or tried to."""
        asked = [write for write in self.writes() if write["objectRef"].get("subresource") == "eviction"]
        return [w["objectRef"]["name"] for w in asked if not accepted or w["responseStatus"]["code"] == 201]

    def logs(self):
        return {
            part: self.sandbox.processes.log(part).read_bytes()[start:].decode()
            for part, start in self._log_starts.items()
        }

    # Clearing away

    def clear(self):
        """Removing everything doubles as a check that Berth leaves nothing behind."""
        self.policy_file.unlink(missing_ok=True)
        self.delete({"kind": "ConfigMap", "metadata": {"namespace": "berth-system", "name": "berth-pause"}})
        for headroom in self.request("GET", path_of("Headroom"))["items"]:
            self.delete(headroom)
        for kind in ("Consolidation", "NodeDrain", "PodMigrationJob", "Reservation"):
            self.request("DELETE", path_of(kind))
        used = {obj["kind"] for obj in self._created} | {"Deployment", "StatefulSet", "ReplicaSet", "Pod"}
        for kind in (kind for kind in NAMESPACED if kind in used):
            for namespace in self._namespaces:
                self.request(
                    "DELETE", path_of(kind, namespace), {"propagationPolicy": "Background"}, fieldSelector=_THE_TESTS
                )

        def no_pods():
            # A Consolidation may have created one more drain as it was deleted, and its drains outlive it.
            self.request("DELETE", path_of("NodeDrain"), labelSelector="berth.dev/consolidation-uid")
            pods = self.request("GET", path_of("Pod"))["items"]
            for namespace in {pod["metadata"]["namespace"] for pod in pods} - {HOLDS}:
                self.request("DELETE", path_of("Pod", namespace), {"gracePeriodSeconds": 0})
            return not pods

        eventually(
            lambda: no_pods() and not self.list("PodMigrationJob") and not self.list("NodeDrain"),
            60,
            lambda: (self.holds(), self.list("PodMigrationJob"), self.list("NodeDrain")),
        )
        for kind in (kind for kind in CLUSTER_WIDE if kind in used | {"Node"}):
            self.request("DELETE", path_of(kind))
        for obj in self._created:
            if obj["kind"] in SHARED:
                self.delete(obj)
            elif obj["kind"] == "PersistentVolume":
                with suppress(NotFound):
                    self.patch(obj, {"metadata": {"finalizers": None}})
        self._created.clear()
        if "ValidatingAdmissionPolicy" in used:  # It outlives its object for a moment.
            eventually(lambda: not self.refusal_of(make.pod("p", requests={}), HOLDS))
