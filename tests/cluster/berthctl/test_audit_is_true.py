"""After the audit, the real `kubectl drain`. What it did is judged from the pods."""

from collections import Counter

import pytest

from sandbox.errors import SandboxError
from tests.support import awkward
from tests.support.awkward import fewest_serving, pods_of, serving
from tests.support.read import condition, eventually, labels, name, phase, ready, terminating, uid, unschedulable

AS_FORECAST = {"would move": ("no gap", "gap"), "would evict": ("no gap", "gap"), "blocked": ("stays",)}


def app_of(pod):
    return labels(pod).get("app")


def kubectl_drain(cluster, waves):
    """It tries a refused eviction again every five seconds."""
    flags = "--ignore-daemonsets", "--delete-emptydir-data", "--force", f"--timeout={5 * waves + 4}s"
    try:
        cluster.kubectl("drain", "old", *flags)
    except SandboxError as error:
        blocked = ("timeout", "deadline", "more than one PodDisruptionBudget")
        if not any(word in str(error) for word in blocked):
            raise


def failed_jobs(cluster):
    return {name(job) for job in cluster.list("Job") if condition(job, "Failed") or condition(job, "FailureTarget")}


def has_settled(cluster, before, since):
    """Each workload has its pods again, or something shows why it never will."""
    pods = [pod for pod in pods_of(cluster) if app_of(pod) and phase(pod) not in ("Failed", "Succeeded")]
    if any(terminating(pod) or not (ready(pod) or unschedulable(pod) or uid(pod) in map(uid, before)) for pod in pods):
        return False
    events = cluster.request("GET", "/api/v1/events", fieldSelector="reason=FailedCreate")["items"]
    refused = [e["involvedObject"]["name"] for e in events if int(e["metadata"]["resourceVersion"]) > since]
    excused = {app_of(pod) for pod in pods if not ready(pod)} | failed_jobs(cluster)
    short = Counter(filter(None, map(app_of, before))) - Counter(map(app_of, pods))
    return all(app in excused or any(owner.startswith(app) for owner in refused) for app in short)


@pytest.mark.parametrize("seed", [*(pytest.param(n, marks=pytest.mark.soak) for n in range(200)), 203, 204])
def test_kubectl_drain_does_what_the_audit_said(cluster, seed, record_property):
    awkward.set_up(cluster, seed)
    before = pods_of(cluster)
    found = cluster.berth_json("audit", "old", "--admission", namespace=False)
    rows = {row["pod"]: row for row in found["nodes"][0]["pods"]}
    print(*rows.values(), found["orderMatters"], sep="\n")
    record_property("outcomes", [(row["kubectl"], row["dependsOnOrder"]) for row in rows.values()])
    complete = all(row["berth"] != "stays" for row in rows.values())
    for row in cluster.berth_json("drain", "old", "--dry-run", status=not complete)["pods"]:
        assert rows[row["pod"]]["berth"] in AS_FORECAST.get(row["result"], ("no gap",))
    since = int(cluster.request("GET", "/api/v1/events", limit=1)["metadata"]["resourceVersion"])

    kubectl_drain(cluster, max(Counter(app_of(pod) for pod in before if name(pod) in rows).values(), default=1))

    eventually(
        lambda: has_settled(cluster, before, since), 90, lambda: [(name(p), p["status"]) for p in pods_of(cluster)]
    )
    after, lost = pods_of(cluster), failed_jobs(cluster)
    blocked = Counter(app_of(pod) for pod in before if name(pod) in rows and uid(pod) in map(uid, after))
    stranded = Counter({app: n for app, n in (serving(before) - serving(after)).items() if app not in lost})
    fewest = fewest_serving(cluster, before)
    preempts = any("preempting" in row["reason"] for row in rows.values())
    for app in serving(before):
        its = [rows[name(pod)] for pod in before if app_of(pod) == app and name(pod) in rows]
        said = Counter(row["kubectl"] for row in its)
        if any(app_of(pod) == app and not ready(pod) for pod in before):  # Its replacement may turn out healthy.
            assert blocked[app] + stranded[app] <= said["blocks"] + said["stranded"], app
            continue
        if any(row["dependsOnOrder"] for row in its) or (preempts and not any("preempt" in r["reason"] for r in its)):
            continue
        assert (blocked[app], app in lost) == (said["blocks"], "lost" in said), app
        assert stranded[app] == said["stranded"], app
        if said.keys() <= {"fine", "down", "blocks"}:
            assert (fewest[app] == 0) == ("down" in said), app
    for doubt in found["orderMatters"] * (not preempts):
        assert doubt["fewestStranded"] <= stranded.total() <= doubt["mostStranded"]
