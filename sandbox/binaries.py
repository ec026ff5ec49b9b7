"""Fetching the control plane from conda-forge, once."""

import asyncio
import fcntl
import os
import re
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from sandbox.errors import SandboxError

PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl")
OVERRIDE = "BERTH_SANDBOX_BINARIES"


def control_plane(version: str) -> Path:
    """The folder that has the programs."""
    if own := os.environ.get(OVERRIDE):
        if missing := _missing(Path(own)):
            raise SandboxError(f"{OVERRIDE} is {own}, which lacks {', '.join(missing)}")
        return Path(own).absolute()
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise SandboxError(f"{version!r} is not a Kubernetes version such as 1.34.3")
    specs = [f"kubernetes-server =={version}", f"kubernetes-client =={version}", "etcd"]
    advice = (
        "Choose another version with --kubernetes, run on Linux x86-64 (a container or a VM will do), "
        f"or set {OVERRIDE} to a folder that has {', '.join(PROGRAMS)}"
    )
    return fetched(f"Kubernetes {version}", specs, PROGRAMS, advice)


def helm() -> Path:
    return (
        fetched("Helm", ["kubernetes-helm ==4.2.0"], ["helm"], "Install Helm yourself, and name it with HELM") / "helm"
    )


def fetched(what: str, specs: Sequence[str], programs: Sequence[str], advice: str = "") -> Path:
    """The folder that has the programs of these packages."""
    cache = cache_folder()
    prefix = cache / what.lower().replace(" ", "-")
    complete = prefix / ".complete"
    with (cache / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists() or _missing(prefix / "bin", programs):
            print(f"fetching {what} from conda-forge into {prefix}", file=sys.stderr, flush=True)
            shutil.rmtree(prefix, ignore_errors=True)
            # Rattler's threads cannot be stopped, and now and then crash an interpreter that is shutting down.
            with ProcessPoolExecutor(1, get_context("forkserver")) as child:
                child.submit(_run_install, what, specs, prefix, cache / "packages", advice).result()
            complete.touch()
    return prefix / "bin"


def cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _missing(folder: Path, programs: Sequence[str] = PROGRAMS) -> list[str]:
    return [program for program in programs if not os.access(folder / program, os.X_OK)]


def _run_install(what: str, specs: Sequence[str], prefix: Path, downloads: Path, advice: str) -> None:
    asyncio.run(_install(what, specs, prefix, downloads, advice))


async def _install(what: str, specs: Sequence[str], prefix: Path, downloads: Path, advice: str) -> None:
    try:
        import rattler
        from rattler.exceptions import SolverError
    except ImportError as error:
        raise SandboxError(
            "the sandbox needs py-rattler: install Berth with its extra, as kube-berth[sandbox]"
        ) from error
    try:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=prefix, cache_dir=downloads, show_progress=False)
    except SolverError as error:
        raise SandboxError(f"conda-forge has no build of {what} for {rattler.Subdir.current()}. {advice}") from error
    except Exception as error:  # Rattler's errors have no base class of their own.
        raise SandboxError(f"cannot fetch {what} from conda-forge: {error}") from error
