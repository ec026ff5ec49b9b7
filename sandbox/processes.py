"""Starting, restarting and stopping the sandbox's processes."""

import os
import random
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from berth.kube.errors import ClusterError
from sandbox.errors import SandboxError

LOOPBACK = "127.0.0.1"

_RESTART_SECONDS = 1
_PATIENCE_SECONDS = 90
_handed_out: set[int] = set()


def free_port() -> int:
    """From below the range for outgoing connections, where none can take it before its server binds."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            if port not in _handed_out:
                _handed_out.add(port)
                return port


@dataclass
class _Child:
    command: Sequence[str]
    environment: Mapping[str, str]
    restarts: bool
    process: "subprocess.Popen[bytes] | None" = None
    died_at: float | None = None


class Supervisor:
    """Each child leads its own process group, and has a log and a pid file named after it."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._children: dict[str, _Child] = {}
        self._lock = threading.RLock()
        threading.Thread(target=self._watch, name="supervisor", daemon=True).start()

    def add(self, name: str, command: Sequence[object], *, restarts: bool = False, **environment: str) -> None:
        with self._lock:
            self._children[name] = _Child([str(word) for word in command], environment, restarts)
            self.start(name)

    def start(self, name: str) -> None:
        with self._lock, self.log(name).open("ab") as log:
            child = self._children[name]
            inherited = {
                k: v
                for k, v in os.environ.items()
                if not k.upper().endswith("_PROXY") and not k.startswith(("BERTH_", "ETCD_"))
            }
            child.died_at = None
            child.process = subprocess.Popen(
                child.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._directory,
                env=inherited | dict(child.environment),
                start_new_session=True,
            )
            draft = self._directory / f".{name}.pid"  # So that a script never reads half a pid file.
            draft.write_text(f"{child.process.pid}\n")
            draft.replace(self._directory / "pids" / name)

    def stop(self, name: str) -> None:
        """Kills it, and keeps it down until `start`. Nothing here has state worth a graceful end."""
        with self._lock:
            child = self._children[name]
            if child.process and child.died_at is None:
                _kill_group(child.process)
            child.process = None
            (self._directory / "pids" / name).unlink(missing_ok=True)

    def stop_all(self) -> None:
        with self._lock:
            for name in reversed(self._children):
                self.stop(name)
            self._children.clear()

    def command_of(self, name: str) -> Sequence[str]:
        return self._children[name].command

    def set_command(self, name: str, command: Sequence[str]) -> None:
        """For its next start."""
        self._children[name].command = command

    def log(self, name: str) -> Path:
        return self._directory / "logs" / f"{name}.log"

    def check(self) -> None:
        """Raises if a process has ended that is not started again."""
        with self._lock:
            for name, child in self._children.items():
                if child.process and child.died_at and not child.restarts:
                    last = self.log(name).read_text(errors="replace").strip().rpartition("\n")[2][:300]
                    raise SandboxError(
                        f"{name} ended with status {child.process.returncode}; see {self.log(name)}: {last}"
                    )

    def wait_for(self, what: str, condition: Callable[[], object]) -> None:
        deadline, last = time.monotonic() + _PATIENCE_SECONDS, ""
        while time.monotonic() < deadline:
            self.check()
            try:
                if condition():
                    return
            except (ClusterError, OSError) as error:
                last = f" ({error})"
            time.sleep(0.1)
        raise SandboxError(f"gave up waiting for {what}{last}; see {self._directory / 'logs'}")

    def _watch(self) -> None:
        while True:
            time.sleep(0.05)
            with self._lock:
                for name, child in self._children.items():
                    if child.process and child.died_at is None and child.process.poll() is not None:
                        _kill_group(child.process)  # A gunicorn worker outlives its master, and would keep the port.
                        child.died_at = time.monotonic()
                    if (
                        child.process
                        and child.restarts
                        and child.died_at
                        and time.monotonic() > child.died_at + _RESTART_SECONDS
                    ):
                        self.start(name)


def _kill_group(leader: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, signal.SIGKILL)
    leader.wait()
