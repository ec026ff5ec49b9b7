"""A node's first process: containerd, the kubelet and kube-proxy."""

import json
import socket
import sys
import time
import uuid
from pathlib import Path

from sandbox.processes import Supervisor
from tests.rig import images, network
from tests.rig.isolation import bind, fence, fence_kubelet
from tests.rig.machine import CNI_PLUGINS, run

_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # It would make a folder in /opt.
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{pause}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = {{bin_dir = "{plugins}", conf_dir = "/run/cni-configuration"}}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    # Only the cluster itself can reach it.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "volumePluginDir": "/var/lib/kubelet/volumeplugins",
    # It is a guest here, and takes the machine's swap, limits and full disk as they come.
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "maxOpenFiles": 20000,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "100Mi"},
}


def _boot(folder, binaries, number):
    name, kubeconfig = network.node_name(number), folder / "kubeconfig"
    fence()
    fence_kubelet()
    bind(_write("boot_id", f"{uuid.uuid4()}\n"), "/proc/sys/kernel/random/boot_id")
    socket.sethostname(name)
    network.forward()
    for target in ("/var/lib", "/var/log"):
        (disk := folder / "state" / name / Path(target).name).mkdir(parents=True, exist_ok=True)
        bind(disk, target)
    run("mount", "--make-rshared", "/")

    processes = Supervisor(folder)
    _write("cni-configuration/pods.conflist", network.cni_configuration(number))
    settings = _write("containerd.toml", _CONTAINERD.format(pause=images.PAUSE, plugins=CNI_PLUGINS))
    processes.add(f"{name}-containerd", ["containerd", f"--config={settings}"])
    processes.wait_for("containerd", Path("/run/containerd/containerd.sock").exists)
    for archive in (folder / "state" / "images").glob("*.tar"):
        run("ctr", "--namespace=k8s.io", "images", "import", archive)
    flags = [f"--kubeconfig={kubeconfig}", f"--node-ip={network.node_address(number)}", "--v=2"]
    settings = _write("kubelet.json", json.dumps(_KUBELET))
    processes.add(f"{name}-kubelet", [binaries / "kubelet", f"--config={settings}", *flags])
    processes.add(f"{name}-proxy", network.proxy_command(binaries, kubeconfig, name))
    while True:
        processes.check()
        time.sleep(1)


def _write(name, text):
    path = Path("/run", name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


if __name__ == "__main__":
    _boot(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
