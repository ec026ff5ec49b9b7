"""`python -m tests.rig COMMAND...`"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from berthctl.following import interrupt_once
from sandbox import defaults
from sandbox.binaries import control_plane
from sandbox.errors import SandboxError
from tests.rig import cgroups, images, machine
from tests.rig.isolation import isolated


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--kubernetes", default=defaults.KUBERNETES, show_default=True, help="The cluster's version.")
@click.option("--stand-in", is_flag=True, help="Make stand-ins for public images, without asking a registry first.")
@click.option(
    "--start-after", type=int, metavar="PID", help="Build now, but start the cluster once this process has ended."
)
@click.option("--patroni", is_flag=True, help=f"Give the nodes the image {images.PATRONI} too.")
@click.argument("command", nargs=-1, required=True)
def main(kubernetes, stand_in, start_after, patroni, command):
    """Start a cluster with real nodes, run COMMAND beside its control plane, and remove the cluster.

    COMMAND is also given --kubeconfig, --image and --configure-scheduler, and the BERTH_E2E_ variables.
    Its exit status is the rig's.
    """
    interrupt_once()
    try:
        machine.prepare()
        sys.exit(_run(control_plane(kubernetes), stand_in, start_after, patroni, command))
    except SandboxError as error:
        raise click.ClickException(str(error)) from error


def _run(binaries, stand_in, start_after, patroni, command):
    with cgroups.claimed():
        folder, status = Path(tempfile.mkdtemp(prefix="berth-rig-")), None
        try:
            for name in ("logs", "pids", "state"):
                (folder / name).mkdir()
            images.build(folder / "state" / "images", stand_in, patroni)
            if start_after:
                subprocess.run(["tail", f"--pid={start_after}", "--follow", "/dev/null"], check=True)
            cluster = isolated("control", sys.executable, "-m", "tests.rig.cluster", folder, binaries, *command)
            # In a session of its own, so that Ctrl-C reaches this process alone.
            status = subprocess.run(cluster, start_new_session=True).returncode
            return status
        finally:
            cgroups.remove()
            shutil.rmtree(folder / "state" if status else folder)
            if status:
                click.echo(f"rig: the cluster's logs are in {folder / 'logs'}", err=True)


if __name__ == "__main__":
    main()
