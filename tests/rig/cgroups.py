"""The rig's own cgroups. Every process of the rig is in one, so once they are removed, nothing runs."""

import errno
import fcntl
import json
import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sandbox.errors import SandboxError
from tests.rig.machine import run
from tests.support.read import eventually

_NAME = "berth-rig"
_NEEDED = {"cpu", "cpuset", "memory", "pids"}


@dataclass(frozen=True)
class Hierarchy:
    mounted_at: Path
    version: int
    controllers: tuple[str, ...]
    own: str
    """This process's cgroup."""
    shown: str
    """The cgroup that is mounted."""

    @property
    def rig(self):
        if self.version == 2:  # There, only the top cgroup may have both processes and children.
            return self.mounted_at / _NAME
        callers = Path(self.own.partition(f"/{_NAME}")[0] or "/")  # Below it, its limits hold.
        return self.mounted_at / callers.relative_to(self.shown) / _NAME


def hierarchies():
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    mounts = run("findmnt", "--json", "--list", "--output=TARGET,FSTYPE,FS-OPTIONS,FSROOT")
    for mount in json.loads(mounts)["filesystems"]:
        top = Path(mount["target"])
        if not top.is_relative_to("/sys/fs/cgroup"):
            continue
        if mount["fstype"] == "cgroup2":
            controllers = (top / "cgroup.subtree_control").read_text().split()
            yield Hierarchy(top, 2, tuple(controllers), own[""], mount["fsroot"])
        elif mount["fstype"] == "cgroup":
            (key,) = (key for key in own if set(key.split(",")) <= set(mount["fs-options"].split(",")))
            yield Hierarchy(top, 1, tuple(key.split(",")), own[key], mount["fsroot"])


@contextmanager
def claimed():
    """Makes the rig's cgroups anew, since a rig that was killed leaves them behind, empty."""
    if missing := _NEEDED.difference(*(hierarchy.controllers for hierarchy in hierarchies())):
        remedy = "with cgroup v2, enable them in /sys/fs/cgroup/cgroup.subtree_control"
        raise SandboxError(f"real nodes need the cgroup controllers {', '.join(sorted(missing))}; {remedy}")
    with Path("/run/lock", _NAME).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove()
            for hierarchy in hierarchies():
                _make(hierarchy.rig)
                if hierarchy.version == 2 and hierarchy.controllers:
                    (hierarchy.rig / "cgroup.subtree_control").write_text("+" + " +".join(hierarchy.controllers))
        except BlockingIOError:
            raise SandboxError("another rig is running") from None
        except OSError as error:
            raise SandboxError(f"real nodes need cgroups of their own: {error}") from error
        yield


def joining(name):
    """The start of a command that runs the rest in this cgroup of the rig."""
    files = [str(_make(hierarchy.rig / name) / "cgroup.procs") for hierarchy in hierarchies()]
    return ["sh", "-ec", 'IFS=:; for file in $0; do echo $$ > "$file"; done; exec "$@"', ":".join(files)]


def remove():
    """Waits for the processes in them, which have been killed, to be gone."""

    def removed():
        try:
            for hierarchy in hierarchies():
                for folder, _, _ in os.walk(hierarchy.rig, topdown=False):
                    os.rmdir(folder)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
        return True

    eventually(removed, explain=lambda: f"processes are left in the cgroups {_NAME}")


def _make(folder):
    folder.mkdir(exist_ok=True)
    for setting in ("cpuset.cpus", "cpuset.mems"):  # In cgroup v1 they start empty, and then admit no process.
        if (folder / "cgroup.clone_children").exists() and (folder / setting).exists():
            (folder / setting).write_text((folder.parent / setting).read_text())
    return folder
