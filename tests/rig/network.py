"""The cluster's network: one bridge, a subnet of pods behind each node, and no route to anywhere else."""

import json
from pathlib import Path

from tests.rig.machine import run

NODES = (1, 2, 3)
CONTROL = "10.77.0.1"
SERVICES = "10.79.0.0/16"

_PODS = "10.78.0.0/16"
_EVERYTHING = "10.76.0.0/14"


def node_name(number):
    return f"node-{number}"


def node_address(number):
    return f"10.77.0.1{number}"


def namespace_of(number):
    return f"/run/netns/{node_name(number)}"


def _pods_of(number):
    return f"10.78.{number}.0/24"


def lay_out():
    """From the control plane's namespace, which has the bridge."""
    _ip("link add switch type bridge", *_addressing("switch", CONTROL))
    # It only switches. Or the control plane's kube-proxy would see, and track, the traffic between nodes.
    Path("/proc/sys/net/bridge/bridge-nf-call-iptables").write_text("0")
    for number in NODES:
        node = node_name(number)
        _ip(f"netns add {node}", f"link add {node} up master switch type veth peer name eth0 netns {node}")
        _ip(*_addressing("eth0", node_address(number)), options=["-netns", node])


def forward():
    """On a node."""
    for setting, value in {"ip_forward": "1", "conf/all/send_redirects": "0", "conf/eth0/send_redirects": "0"}.items():
        Path("/proc/sys/net/ipv4", setting).write_text(value)


def cni_configuration(number):
    addresses = {"type": "host-local", "subnet": _pods_of(number), "routes": [{"dst": _EVERYTHING}]}
    bridge = {"type": "bridge", "isGateway": True, "hairpinMode": True, "ipam": addresses}
    host_ports = {"type": "portmap", "capabilities": {"portMappings": True}}
    return json.dumps({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge, host_ports]})


def proxy_command(binaries, kubeconfig, node):
    """The zeros leave conntrack's machine-wide settings as they are."""
    return [
        binaries / "kube-proxy",
        *(f"--kubeconfig={kubeconfig}", f"--hostname-override={node}", f"--cluster-cidr={_PODS}"),
        *(
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        ),
        "--oom-score-adj=0",
    ]


def _addressing(device, address):
    others = [number for number in NODES if node_address(number) != address]
    return [
        f"address add {address}/24 dev {device}",
        f"link set {device} up",
        f"route add {SERVICES} dev {device}",
        *(f"route add {_pods_of(number)} via {node_address(number)}" for number in others),
    ]


def _ip(*commands, options=()):
    run("ip", *options, "-batch", "-", input="\n".join(commands))
