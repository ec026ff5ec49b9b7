"""`--from`, on the files that people have."""

import json
import subprocess
import sys
from datetime import timedelta
from itertools import groupby

import pytest
import yaml

from tests.support import make
from tests.support.commands import berth
from tests.support.objects import NOW


@pytest.fixture
def objects(stage):
    stage.serving()
    stage.budget("web", 1, 1)
    stage.serving("db", "StatefulSet", cpu=2)
    stage.serving("other", node="b", cpu=2)
    return sorted(stage.manifests(), key=lambda each: each["kind"])


@pytest.fixture(autouse=True)
def in_a_folder_without_a_cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kubeconfig").write_text("not: [one")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))


def listed(objects, kind=""):
    return {"apiVersion": "v1", "items": list(objects), "kind": f"{kind}List", "metadata": {"resourceVersion": ""}}


def outcomes(result):
    return {
        pod["pod"]: (pod["kubectl"], pod["berth"])
        for node in json.loads(result.stdout)["nodes"]
        for pod in node["pods"]
    }


EXPECTED = {"web-0": ("blocks", "stays"), "db-0": ("down", "gap"), "other-0": ("stranded", "stays")}
FORMS = {
    "json": lambda objects: json.dumps(listed(objects), indent=4),
    "yaml": lambda objects: yaml.safe_dump(listed(objects)),
    "documents": yaml.safe_dump_all,
    "one command after another": lambda objects: "\n".join(json.dumps(listed([each])) for each in objects),
    "jq .items": json.dumps,
    "PowerShell": lambda objects: json.dumps(listed(objects), indent=4).replace("\n", "\r\n").encode("utf-16"),
    "Notepad": lambda objects: yaml.safe_dump(listed(objects)).replace("\n", "\r\n").encode("utf-8-sig"),
    "twice": lambda objects: json.dumps(listed(objects * 2)),
    "with other kinds": lambda objects: json.dumps(
        listed([*objects, {"apiVersion": "example.com/v1", "kind": "Pod", "metadata": {"name": "web-0"}, "spec": 1}])
    ),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_answer(objects, form):
    assert outcomes(berth("audit -o json --from -", form(objects))) == EXPECTED


def test_several_files_and_a_dump_of_typed_lists(objects, tmp_path):
    (folder := tmp_path / "dump" / "default" / "web-0").mkdir(parents=True)
    (folder / "logs.txt").write_text("{ no object")
    for kind, items in groupby(objects, lambda each: each["kind"]):
        items = list(items)
        bare = ({key: each[key] for key in each.keys() - {"kind", "apiVersion"}} for each in items)
        place = {"Node": "dump", "PodDisruptionBudget": "."}.get(kind, "dump/default")
        content = listed(bare, kind) | {"apiVersion": items[0]["apiVersion"]}
        (tmp_path / place / f"{kind.lower()}s.json").write_text(json.dumps(content))

    alone, both = (
        berth("audit -o json --from dump"),
        berth("audit -o json --from dump --from poddisruptionbudgets.json"),
    )

    assert outcomes(both) == EXPECTED
    assert ["PodDisruptionBudget not in the input" in each.stderr for each in (alone, both)] == [True, False]
    assert "--all-namespaces" in both.stderr


def without(objects, kind):
    return json.dumps(listed(each for each in objects if each["kind"] != kind))


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 14))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda objects: without(objects, "Node"), "has no nodes"),
        (lambda objects: without(objects, "Pod"), "has no pods"),
        (lambda _: "", "has no nodes and no pods"),
        (lambda objects: json.dumps(listed(objects))[:-200], "cut off"),
        (lambda objects: json.dumps(listed(objects)) + '{"kind', "cut off"),
        (lambda objects: yaml.safe_dump(listed(objects)).rpartition("\n- apiVersion")[0], "cut off"),
        (lambda objects: json.dumps(listed(objects)).replace('"cpu": "2"', '"cpu": "two"'), "'two'"),
        (lambda _: "NAME   STATUS\na      Ready\n", "not something that kubectl prints"),
        (lambda _: b"\x1f\x8b\x08\x00", "standard input"),
        (lambda _: LAUGHS, "aliases expand"),
        (lambda _: json.dumps({"kind": "ClusterSnapshot", "formatVersion": 2}), "format version 2"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(objects, content, cause):
    result = berth("audit --from -", content(objects), status=2)
    assert (result.stdout, cause in result.stderr) == ("", True), result.stderr


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(2**40)
    assert "limit of 1 GiB" in berth("audit --from huge.json", status=2).stderr


@pytest.mark.parametrize(("minutes", "outcome"), [(0, "fine"), (60, "blocks")])
def test_times_are_judged_from_when_the_snapshot_was_taken(stage, minutes, outcome):
    stage.add(make.pod("p", nodeName="a"), finalizers=["example.com/keep"], deletionTimestamp=NOW)
    head = {"kind": "ClusterSnapshot", "formatVersion": 1, "takenAt": (NOW + timedelta(minutes=minutes)).isoformat()}
    assert outcomes(berth("audit -o json --from -", head | {"items": stage.manifests()}))["p"][0] == outcome


@pytest.mark.parametrize(
    ("flags", "status"),
    [("", 0), ("--fail-on lost", 0), ("--fail-on lost,down", 1), ("--fail-on gap", 1), ("b --fail-on down", 0)],
)
def test_fail_on(objects, flags, status):
    assert "With kubectl drain" in berth(f"audit --from - {flags}", objects, status).stdout


def test_a_slip_with_namespaces_does_not_pass_unnoticed(objects):
    assert "no namespace 'defualt'" in berth("audit --from - -n defualt --fail-on down", objects, status=2).stderr
    assert "namespaces other than default" in berth("audit --from -", objects).stderr


def test_a_narrow_terminal_loses_no_word(objects, monkeypatch):
    piped = berth("audit --from -", objects).stdout
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "60")
    narrow = berth("audit --from -", objects).stdout
    assert narrow != piped
    assert "".join(narrow.split()) == "".join(piped.split())


def test_the_default_view_has_a_row_for_each_workload_with_the_worst_first(stage):
    stage.serving("calm", replicas=2, node=["a", "b"], cpu=0)
    stage.serving("lone")
    stage.make_ready(stage.add(make.pod("bare\x1b[2J", nodeName="a")))

    rows = [line.split()[:4] for line in berth("audit --from -", stage.manifests()).stdout.splitlines()]

    assert [row[1:] for row in rows if row[:1] == ["default"]] == [
        ["Pod/bare\\x1b[2J", "1", "lost"],
        ["Deployment/lone", "1", "down"],
        ["Deployment/calm", "2", "fine"],
    ]


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("drain a", 1, "would move"),
        ("migrate db-0", 0, "would move"),
        ("reserve deployment/web", 0, "web"),
        ("rebalance --policy policy.json", 0, "1 to move"),
    ],
)
def test_every_dry_run_takes_a_file(stage, objects, tmp_path, command, status, said):
    stage.patch(stage.snapshot.nodes.get("a"), spec={"taints": [{"key": "old", "effect": "NoSchedule"}]})
    (tmp_path / "policy.json").write_text(json.dumps(make.policy(RemovePodsViolatingNodeTaints={})))
    assert said in berth(f"{command} --dry-run --from -", stage.manifests(), status).stdout
    assert "--dry-run" in berth(f"{command} --from -", objects, status=2).stderr


def test_an_audit_imports_nothing_that_is_only_for_linux_or_for_servers(objects):
    script = "import sys, berthctl.main as m, berthctl.snapshot\n"
    script += "try: m.main('audit --from - -o html'.split())\nfinally: print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], input=json.dumps(objects), capture_output=True, text=True)
    loaded = set(done.stderr.split())
    assert done.stdout.startswith("<!doctype html>")
    assert not {"gunicorn", "rattler", "sandbox.processes", "sandbox.cluster"} & loaded


def test_a_crash_is_not_taken_for_a_finding(objects, monkeypatch):
    monkeypatch.setattr("berthctl.audit.audit_nodes", lambda *_, **__: 1 / 0)

    assert "ZeroDivisionError" in berth("audit --from - --fail-on down", objects, status=2).stderr
