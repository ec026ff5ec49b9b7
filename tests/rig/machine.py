"""What the rig needs of the machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from sandbox.errors import SandboxError

CNI_PLUGINS = Path("/usr/lib/cni")

# Each program, and the Debian package that has it.
_PROGRAMS = {
    "buildah": "buildah",
    "catatonit": "catatonit",
    "conntrack": "conntrack",
    "containerd": "containerd",
    "ip": "iproute2",
    "iptables": "iptables",
    "mmdebstrap": "mmdebstrap",
    "runc": "runc",
    str(CNI_PLUGINS / "bridge"): "containernetworking-plugins",
}
# Each is tried in namespaces that end with the attempt.
_KERNEL_FEATURES = {
    "namespaces": "true",
    "veth devices": "ip link add type veth",
    "bridges": "ip link add type bridge",
    "NAT with iptables": "iptables --table nat --append OUTPUT --jump DNAT --to-destination 127.0.0.1",
    "iptables on bridges (modprobe br_netfilter)": "test -e /proc/sys/net/bridge/bridge-nf-call-iptables",
    "overlayfs (modprobe overlay)": "grep -w overlay /proc/filesystems",
}


def prepare():
    if sys.platform != "linux" or os.geteuid() != 0:
        raise SandboxError("real nodes need root on Linux, for their namespaces, mounts and cgroups")
    if packages := [package for program, package in _PROGRAMS.items() if not shutil.which(program)]:
        install(packages)
    for feature, trial in _KERNEL_FEATURES.items():
        unshare = ["unshare", "--mount", "--net", "--pid", "--cgroup", "--fork"]
        tried = subprocess.run([*unshare, *trial.split()], capture_output=True, text=True)
        if tried.returncode:
            raise SandboxError(f"real nodes need {feature}, which this kernel does not give. {tried.stderr}".strip())


def run(*command, **options):
    """Its output is shown only if it fails."""
    words = [str(word) for word in command]
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if done.returncode:
        raise SandboxError(f"{' '.join(words)} failed:\n{done.stdout[-3000:]}")
    return done.stdout.strip()


def say(text):
    print(f"rig: {text}", file=sys.stderr, flush=True)


def install(packages):
    if not shutil.which("apt-get"):
        raise SandboxError(f"this needs these packages, as Debian names them: {', '.join(packages)}")
    say(f"installing {', '.join(packages)}")
    # The nodes run their own containerd, so the package is not to start one, now or at the next boot.
    quiet = os.environ | {"DEBIAN_FRONTEND": "noninteractive", "SYSTEMD_OFFLINE": "1"}
    run("apt-get", "update", env=quiet)
    run("apt-get", "install", "--yes", "--no-install-recommends", "--no-remove", *packages, env=quiet)
    if "containerd" in packages:
        Path("/etc/systemd/system/multi-user.target.wants/containerd.service").unlink(missing_ok=True)
