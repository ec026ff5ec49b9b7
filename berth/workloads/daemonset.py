"""On which nodes a DaemonSet runs a pod."""

from berth.api.core import Node
from berth.api.meta import object_key
from berth.api.pod import Pod
from berth.api.selectors import untolerated
from berth.api.workloads import DaemonSet
from berth.fit.topology import own_node_rules
from berth.model.snapshot import Snapshot
from berth.workloads.behavior import from_its_template

# The taints for a node's conditions and its cordon. The DaemonSet controller adds tolerations for them.
_TOLERATED_PREFIX = "node.kubernetes.io/"


def why_it_skips(daemon_set: DaemonSet, node: Node) -> str:
    """Empty if the DaemonSet wants a pod on the node."""
    pod = from_its_template(daemon_set)
    rules = own_node_rules(pod)
    if pod.node not in ("", node.name) or (rules is not None and not rules.matches(node.name, node.labels)):
        return "its node selector or affinity does not match"
    taint = untolerated((t for t in node.taints if not t.key.startswith(_TOLERATED_PREFIX)), pod.spec.tolerations)
    return f"it does not tolerate the taint {taint}" if taint else ""


def daemon_pods_on(node: str, snapshot: Snapshot) -> list[tuple[str, Pod]]:
    """Each with the key of its DaemonSet."""
    pods = snapshot.all_pods_on(node)
    daemons = ((pod.controller, pod) for pod in pods if pod.controller and pod.controller.kind == DaemonSet.__name__)
    return [(object_key(pod.namespace, owner.name), pod) for owner, pod in daemons]
