"""What a sandbox's process has used, according to Linux."""

import os
from pathlib import Path

from sandbox.cluster import Sandbox


def cpu_seconds(sandbox: Sandbox, name: str) -> float:
    fields = (_worker(sandbox, name) / "stat").read_text().rpartition(")")[2].split()
    in_user_mode, in_the_kernel = map(int, fields[11:13])
    return (in_user_mode + in_the_kernel) / os.sysconf("SC_CLK_TCK")


def peak_mebibytes(sandbox: Sandbox, name: str) -> float:
    return int((_worker(sandbox, name) / "status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def _worker(sandbox: Sandbox, name: str) -> Path:
    """Under gunicorn, the child does the work."""
    pid = int((sandbox.directory / "pids" / name).read_text())
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return Path(f"/proc/{children[0] if children else pid}")
