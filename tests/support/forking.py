"""Runs `berth` in a fork of a process that has imported it already. Importing takes longer than most commands."""

import multiprocessing
import os
import subprocess
import tempfile
from pathlib import Path

from berthctl.main import COMMANDS, main

_MODULES = [f"berthctl.{name.replace('-', '_')}" for name in COMMANDS]
_LOADED_LATE = [
    "berth.kube.credentials",
    "berth.api.schemas.kinds",
    "berth.runtime.settings",
    "rich.live",
    "rich.table",
]
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "pytest", *_MODULES, *_LOADED_LATE])


def run_berth(arguments, timeout):
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        child = _FORKS.Process(target=_as_the_command, args=(arguments, dict(os.environ), out, err))
        child.start()
        try:
            child.join(timeout)
            assert child.exitcode is not None, f"berth {arguments} has not ended: {err.read_text()}"
        finally:
            child.kill()
        return subprocess.CompletedProcess(arguments, child.exitcode, out.read_text(), err.read_text())


def _as_the_command(arguments, environment, out, err):
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    main(arguments, prog_name="berth")
