"""`berth sandbox up` and `berth demo`, as people run them."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from berth.api.core import Node
from berth.kube.client import Client
from sandbox.binaries import control_plane
from sandbox.errors import SandboxError
from tests.support.cast import Cast
from tests.support.chart import rendered
from tests.support.manual import ROOT
from tests.support.read import eventually

BERTH = Path(sys.executable).with_name("berth")


def processes_in(groups):
    """The live processes of these process groups."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, group = stat.read_text().rpartition(")")[2].split()[:3]
        except OSError:
            continue
        if int(group) in groups and state != "Z":
            found.append(int(stat.parent.name))
    return found


def addresses_used_by(pids):
    """Both ends of each of their TCP sockets, as the kernel prints them."""
    inodes = set()
    for descriptor in (fd for pid in pids for fd in Path(f"/proc/{pid}/fd").iterdir()):
        inodes |= set(re.findall(r"socket:\[(\d+)", os.path.realpath(descriptor)))
    tables = [table for name in ("tcp", "tcp6") if (table := Path("/proc/net", name)).exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    listening = "0A"
    return {
        end.partition(":")[0] for row in rows if row[9] in inodes for end in row[1 : 2 if row[3] == listening else 3]
    }


@pytest.mark.parametrize(
    ("flags", "parts", "ending"),
    [
        ([], {"webhook", "extender", "controllers"}, signal.SIGTERM),
        (["--no-extender"], {"webhook", "controllers"}, signal.SIGINT),
    ],
)
def test_up_serves_restarts_and_leaves_nothing(own_sandbox, kubernetes, tmp_path, flags, parts, ending):
    command = [BERTH, "sandbox", "up", "--dir", tmp_path, "--nodes", "2", "--kubernetes", kubernetes, *flags]

    def pid(part):
        return int((tmp_path / "pids" / part).read_text())

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sandbox:
        try:
            assert sandbox.stdout.readline().startswith("ready")
            assert len(Client.connect(tmp_path / "kubeconfig").list(Node)) == 2
            assert {"webhook", "extender", "controllers"} & set(os.listdir(tmp_path / "pids")) == parts
            groups = {pid(part) for part in os.listdir(tmp_path / "pids")}
            assert addresses_used_by(processes_in(groups)) == {"0100007F"}
            assert "already running" in subprocess.run(command, capture_output=True, text=True).stderr
            for part in parts:
                old = pid(part)
                assert os.getpgid(old) == old
                os.kill(old, signal.SIGKILL)
                eventually(lambda part=part, old=old: pid(part) != old)
                groups.add(pid(part))
        finally:
            sandbox.send_signal(ending)
    assert sandbox.returncode == 0
    eventually(lambda: not processes_in(groups), 5)


def test_up_refuses_bad_input_and_touches_nothing(tmp_path):
    def refusal(*flags):
        done = subprocess.run([BERTH, "sandbox", "up", "--dir", tmp_path, *flags], capture_output=True, text=True)
        assert done.returncode == 1
        assert "Traceback" not in done.stderr
        return done.stderr

    (tmp_path / "config.yaml").write_text("gateTimout: 5s\n")
    assert "gateTimout: unknown key; did you mean gateTimeout?" in refusal("--config", tmp_path / "config.yaml")
    assert re.search("no build of Kubernetes 1.2.345 .* BERTH_SANDBOX_BINARIES", refusal("--kubernetes", "1.2.345"))
    (tmp_path / "kubeconfig").write_text("precious")
    assert "choose another --dir" in refusal()
    assert (tmp_path / "kubeconfig").read_text() == "precious"


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.soak)])
def test_the_demo_runs_from_an_installed_package(own_sandbox, kubernetes, tmp_path, source):
    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    dist = tmp_path / "dist"
    copy = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    if source == "wheel":
        run(
            "make", "--old-file=.venv/installed", "dist", f"BIN={Path(sys.executable).parent}", f"DIST={dist}", cwd=copy
        )
        url = next(dist.glob("*.whl")).as_uri()
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-mx"],
        ):
            run("git", *step, cwd=copy)
        url = f"git+file://localhost{copy}"
    run(sys.executable, "-m", "venv", "env")
    run(
        "env/bin/pip",
        "install",
        "--no-compile",
        "--constraint",
        ROOT / "constraints.txt",
        f"kube-berth[sandbox] @ {url}",
    )
    shutil.rmtree(copy)

    output = run("env/bin/berth", "demo", "--kubernetes", kubernetes)

    rows = [" ".join(line.split()) for line in output.splitlines()[-4:]]
    assert rows == [
        # Room for, budgets, the tool, moved, serving in place, stranded, went down.
        "4 0 kubectl drain 4 0 6 10",
        "4 0 berth drain 4 6 0 0",
        "10 10 kubectl drain 0 10 0 0",
        "10 10 berth drain 10 0 0 0",
    ]
    assert "demo" in run("env/bin/kubectl-berth", "--help")
    stage = Cast()
    stage.serving("lonely")
    (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": stage.manifests()}))
    assert "lonely" in run("env/bin/berth", "audit", "--from", "cluster.json", "-o", "html")
    version = run("env/bin/berth", "--version").strip()
    printed = run("env/bin/berth", "manifests", f"--image=kube-berth:{version}")
    assert "kind: CustomResourceDefinition" in printed
    if source == "wheel":
        files = {f"kube_berth-{version}-py3-none-any.whl", f"berth-{version}.tgz", f"berth-{version}.yaml"}
        assert ({path.name for path in dist.iterdir()}, (dist / f"berth-{version}.yaml").read_text()) == (
            files,
            printed,
        )
        assert rendered(chart=dist / f"berth-{version}.tgz") == rendered()


def test_the_fetcher_never_runs_in_the_process_that_asks_for_it():
    """Its threads crash about one interpreter in ten that ends right after it."""
    with pytest.raises(SandboxError, match="no build of"):
        control_plane("1.2.345")
    assert "rattler" not in sys.modules
