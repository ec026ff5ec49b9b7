"""What a sandbox's process has used, according to Linux and to its own metrics."""

import os
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from sandbox.cluster import Sandbox


def cpu_seconds(sandbox: Sandbox, name: str) -> float:
    fields = (_worker(sandbox, name) / "stat").read_text().rpartition(")")[2].split()
    in_user_mode, in_the_kernel = map(int, fields[11:13])
    return (in_user_mode + in_the_kernel) / os.sysconf("SC_CLK_TCK")


def peak_mebibytes(sandbox: Sandbox, name: str) -> float:
    return peak_in((_worker(sandbox, name) / "status").read_text())


def peak_in(status: str) -> float:
    """In MiB, from a process's `status` file."""
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def metric(sandbox: Sandbox, part: str, name: str, **labels: str) -> float:
    families = text_string_to_metric_families(sandbox.berth.health(part, "metrics"))
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def _worker(sandbox: Sandbox, name: str) -> Path:
    """Under gunicorn, the child does the work."""
    pid = int((sandbox.directory / "pids" / name).read_text())
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return Path(f"/proc/{children[0] if children else pid}")
