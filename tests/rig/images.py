"""Berth's image from the project's Dockerfile, and the pause image, as archives for the nodes."""

import re
import shutil
import sys
import tomllib
from pathlib import Path

from berth.api.config import HoldConfig
from sandbox.binaries import cache_folder
from sandbox.errors import SandboxError
from tests.rig.isolation import isolated
from tests.rig.machine import run, say

PROJECT = Path(__file__).parents[2]
BERTH = "localhost/kube-berth:rig"
PATRONI = "localhost/patroni:rig"
PAUSE = HoldConfig().image
_PATRONI_RELEASE = "patroni==4.1.6"

_BASE = re.search(r"FROM (\S+)", (PROJECT / "Dockerfile").read_text())[1]


class _Buildah:
    """With a store of its own. It has the machine's network only to pull."""

    def __init__(self, folder):
        store = [f"--root={folder}/store", f"--runroot={folder}/run", "--storage-driver=overlay"]
        hide_cache = 'mount --types=tmpfs tmpfs /var/lib/containers 2>/dev/null; exec "$@"'  # It has no flag for that.
        self._command = ["sh", "-c", hide_cache, "sh", "env", f"TMPDIR={folder}", "buildah", *store]

    def __call__(self, *arguments):
        return run(*isolated("images", *self._command, *arguments))

    def pull(self, image):
        try:
            run(*isolated("images", *self._command, "pull", "--retry=0", image, online=True))
        except SandboxError as error:
            say(f"cannot pull {image}: {str(error).splitlines()[-1]}")
            return False
        return True

    def assemble(self, image, content, destination, *settings):
        self("from", "--name=draft", "scratch")
        self("add", "draft", content, destination)
        self("config", *settings, "draft")
        self("commit", "--rm", "draft", image)


def build(folder, stand_in, with_patroni=False):
    folder.mkdir()
    buildah, base = _Buildah(folder), f"docker.io/library/{_BASE}"
    if stand_in or not buildah.pull(PAUSE):
        say(f"{PAUSE} is a stand-in, made of catatonit")
        buildah.assemble(PAUSE, shutil.which("catatonit"), "/pause", '--entrypoint=["/pause", "-P"]', "--user=65535")
    if stand_in or not buildah.pull(base):
        say(f"{_BASE} is a stand-in, made of Debian 12 and its Python")
        buildah.assemble(
            base,
            _debian(folder, "python", "python3-venv,python-is-python3"),
            "/",
            "--env=PATH=/usr/bin",
            "--env=LANG=C.UTF-8",
        )

    say(f"building {BERTH} from the Dockerfile")
    (offline := folder / "pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    mounts = [f"--volume={_wheels()}:/wheels:ro", f"--volume={offline}:/etc/pip.conf:ro"]
    buildah("build", "--isolation=chroot", "--pull-never", *mounts, f"--tag={BERTH}", PROJECT)
    built = {"berth": BERTH, "pause": PAUSE}
    if with_patroni:
        _build_patroni(buildah, folder)
        built["patroni"] = PATRONI
    for name, image in built.items():
        buildah("push", image, f"docker-archive:{folder / name}.tar:{image}")


def _build_patroni(buildah, scratch):
    """Debian's package of Patroni is too old, and is installed for what it depends on."""
    say(f"building {PATRONI} from Debian 12's PostgreSQL and {_PATRONI_RELEASE}")
    run(sys.executable, "-m", "pip", "install", "--no-deps", f"--target={scratch / 'patroni'}", _PATRONI_RELEASE)
    buildah.assemble(
        PATRONI,
        _debian(scratch, "patroni", "patroni,postgresql,python3-kubernetes,python-is-python3"),
        "/",
        "--env=PATH=/usr/bin",
    )
    buildah("from", "--pull-never", "--name=draft", PATRONI)
    buildah("add", "draft", scratch / "patroni", "/opt/patroni")
    buildah("config", "--env=PYTHONPATH=/opt/patroni", "--env=LANG=C.UTF-8", "--user=postgres", "draft")
    buildah("commit", "--rm", "draft", PATRONI)


def _debian(scratch, name, packages):
    archive = cache_folder() / f"debian-12-{name}.tar"
    if not archive.exists():
        draft, packages = archive.with_stem("draft"), f"--include={packages}"
        bootstrap = ["env", f"TMPDIR={scratch}", "mmdebstrap", "--variant=essential", packages, "bookworm", draft]
        run(*isolated("images", *bootstrap, online=True))
        draft.rename(archive)
    return archive


def _wheels():
    """All that the Dockerfile installs, fetched with the machine's own pip settings."""
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    wanted = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    python, folder = re.search(r"3\.\d+", _BASE)[0], cache_folder() / "wheels"
    choice = [f"--python-version={python}", "--only-binary=:all:", f"--constraint={PROJECT / 'constraints.txt'}"]
    run(sys.executable, "-m", "pip", "download", *choice, f"--dest={folder}", *wanted)
    return folder
