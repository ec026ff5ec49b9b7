"""`--from`, on folders, on manifests from Git, and on files that lack a part of what holds room."""

import json

import pytest

from tests.support import make
from tests.support.commands import berth


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, *objects):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(objects))


def audit(objects, flags="", node="a"):
    """The first pod's row."""
    nodes = json.loads(berth(f"audit -o json --from - {flags}", objects).stdout)["nodes"]
    return next(each for each in nodes if each["name"] == node)["pods"][0]


def without(stage, kind):
    return [each for each in stage.manifests() if each["kind"] != kind]


def test_a_folder_is_read_to_any_depth_and_what_is_skipped_is_named(stage, tmp_path):
    stage.make_ready(stage.add(make.pod("bare", nodeName="a")))
    write(tmp_path / "backup/nodes.json", *without(stage, "Pod"))
    write(tmp_path / "elsewhere/a/b/pods.YAML", *without(stage, "Node"))
    (tmp_path / "backup/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/a/loop").symlink_to(tmp_path / "backup")
    (tmp_path / "backup/broken.json").symlink_to("nowhere")
    for name in ("pods.json.gz", ".old/pods.json", "pod/logs.txt"):
        write(tmp_path / "backup" / name, "no object")

    said = berth("audit --from backup --fail-on lost", status=1).stderr

    assert "backup/.old, backup/broken.json, backup/pods.json.gz\n" in said


@pytest.mark.parametrize(
    ("spec", "outcome"),
    [
        ({"maxUnavailable": 1}, "fine"),
        ({"maxUnavailable": 0}, "blocks"),
        ({"maxUnavailable": "1%"}, "fine"),
        ({"minAvailable": 2}, "fine"),
        ({"minAvailable": 3}, "blocks"),
        ({"minAvailable": "66%"}, "fine"),
        ({"minAvailable": "67%"}, "blocks"),
    ],
)
@pytest.mark.parametrize("status", [{}, {"status": {"currentHealthy": 0, "desiredHealthy": 0, "expectedPods": 0}}])
def test_a_budget_without_status_or_namespace_is_evaluated(stage, spec, outcome, status):
    stage.serving(replicas=3, node=["a", "b", "b"])
    assert audit([make.budget("web", **spec) | status, *stage.manifests()])["kubectl"] == outcome


def test_the_nulls_that_helm_prints_count_as_absent(stage):
    stage.serving()
    metadata = {"name": "web", "namespace": None, "annotations": None}
    budget = make.budget("web", minAvailable=1) | {"metadata": metadata, "status": None}
    assert audit([budget, *stage.manifests()])["kubectl"] == "blocks"


@pytest.mark.parametrize(("cpu", "mode"), [("1", "ReservationFirst"), ("2", "Surge")])
def test_a_quota_without_status_is_counted(stage, cpu, mode):
    stage.serving()
    assert audit([make.quota("cap", {"requests.cpu": cpu}), *stage.manifests()])["mode"] == mode


@pytest.mark.parametrize("kind", ["StatefulSet", "Deployment"])
def test_a_workload_from_git_is_its_pods_controller_but_does_not_replace_the_clusters_own(stage, kind):
    stage.serving("web", kind)
    expected, from_git = audit(stage.manifests()), make.workload(kind, "web")
    assert audit([*without(stage, kind), from_git]) == expected
    assert audit([*stage.manifests(), make.workload(kind, "web", 0)]) == expected
    assert f"{kind} default/web" in berth("audit --from -", [*stage.manifests(), from_git]).stderr


@pytest.mark.parametrize(("failures", "outcome"), [(5, "down"), (6, "lost")])
def test_a_job_from_git_has_the_default_retries_less_its_failed_pods(stage, failures, outcome):
    stage.serving("train", "Job")
    (pod,) = (each for each in stage.manifests() if each["kind"] == "Pod")
    failed = [
        pod | {"metadata": pod["metadata"] | {"name": f"x{n}", "uid": f"x{n}"}, "status": {"phase": "Failed"}}
        for n in range(failures)
    ]
    found = json.loads(berth("audit -o json --from -", [*without(stage, "Job"), *failed, make.task("train")]).stdout)
    assert next(row["kubectl"] for row in found["nodes"][0]["pods"] if row["pod"] == "train-0") == outcome


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (make.node("c") | {"status": {}}, "Node c: has no status"),
        (make.pod("p", nodeName="a"), "Pod default/p: has no status"),
        (make.claim("data"), "PersistentVolumeClaim default/data: has no status"),
        (make.budget("web", minAvailable="half"), "'half' is neither"),
        (make.budget("web", minAvailable=1, maxUnavailable=1), "has both"),
        (make.budget("web", minAvailable=1) | {"apiVersion": ""}, "did you mean PodDisruptionBudget and 'policy/v1'"),
        (make.budget("web", minAvailable=1) | {"kind": "podDisruptionBudget"}, "did you mean PodDisruptionBudget"),
    ],
)
def test_a_manifest_that_cannot_be_made_whole_is_refused(stage, manifest, cause):
    stage.serving(volumes=make.mounts("data"))
    assert cause in berth("audit --from -", [*stage.manifests(), manifest], status=2).stderr


def test_among_several_namespaces_a_manifest_must_be_given_one(stage):
    stage.serving()
    stage.make_ready(stage.add(make.pod("p", nodeName="b"), namespace="other"))
    objects = [*stage.manifests(), make.budget("web", maxUnavailable=0)]
    assert "PodDisruptionBudget web: has no namespace" in berth("audit --from -", objects, status=2).stderr
    assert audit(objects, "-n default")["kubectl"] == "blocks"


@pytest.mark.parametrize("lacking", ["nothing", "Reservation", "hold", "status"])
def test_held_room_is_not_free_whichever_part_of_it_the_input_lacks(stage, lacking):
    stage.serving(cpu=2)
    stage.place(stage.add(make.reservation("room", cpu=3)), "b")
    objects = [each for each in without(stage, lacking) if not each["metadata"]["name"].startswith(f"{lacking}-")]
    if lacking == "status":
        objects = [*without(stage, "Reservation"), make.reservation("room", cpu=3)]

    assert (audit(objects)["kubectl"], audit(objects)["berth"]) == ("stranded", "stays")
    done = berth("drain a --dry-run --from -", objects, status=1)
    assert ("is not in the input" in done.stderr) == (lacking in ("Reservation", "status"))
