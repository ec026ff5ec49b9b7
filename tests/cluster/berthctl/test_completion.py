"""The printed scripts, in the real shells."""

import os
import pty
import select
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox.binaries import fetched
from tests.support.read import eventually


@pytest.fixture
def environment(cluster, tmp_path):
    cluster.add_nodes(**{"worker-seven": 1})
    path = f"{Path(sys.executable).parent}:{fetched('Shells', ['zsh', 'fish'], ['zsh', 'fish'])}:{os.environ['PATH']}"
    return os.environ | {"PATH": path, "HOME": str(tmp_path), "KUBECONFIG": str(cluster.kubeconfig), "TERM": "dumb"}


def test_fish(environment):
    script = "berth completion fish | source; complete -C 'berth dr'; complete -C 'berth drain work'"
    done = subprocess.run(["fish", "--no-config", "-c", script], env=environment, capture_output=True, text=True)
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["drain", "worker-seven"], done.stderr


def test_zsh(environment):
    """It completes only at a terminal."""
    (ours, theirs), screen = pty.openpty(), bytearray()

    def shows(text):
        screen.extend(os.read(ours, 4096) if select.select([ours], [], [], 0)[0] else b"")
        return text in screen

    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    with subprocess.Popen(["zsh", "--no-rcs", "-i"], env=environment, **terminal) as shell:
        try:
            os.write(ours, b"autoload -U compinit; compinit -u; source <(berth completion zsh); PS1=$((6*7))-ready\n")
            eventually(lambda: shows(b"42-ready"), explain=lambda: screen)
            os.write(ours, b"berth drain work\t")
            eventually(lambda: shows(b"er-seven"), explain=lambda: screen)
        finally:
            shell.kill()
            os.close(ours), os.close(theirs)
