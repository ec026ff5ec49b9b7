"""The jobs that Berth itself asks for."""

from collections.abc import Mapping

from berth.api import keys
from berth.api.meta import Json, to_json
from berth.api.pod import Pod
from berth.api.podspec import Affinity, NodeAffinity, WeightedNodeTerm
from berth.api.selectors import NodeSelector

_LONGEST_NAME = 200


def job_for(
    pod: Pod,
    origin: str,
    spec: Json,
    annotations: Mapping[str, str],
    *,
    name: str = "",
    to: NodeSelector | None = None,
    rather: str = "",
) -> Json:
    """`to` confines the destination; `rather` is a node to prefer. Without a name, the API server makes one up."""
    metadata = {"name": name} if name else {"generateName": f"{origin}-{pod.name[:_LONGEST_NAME].rstrip('.-')}-"}
    labels = {keys.CREATED_BY: keys.CREATOR, keys.ORIGIN: origin}
    spec = {"podRef": to_json(pod.reference)} | {key: value for key, value in spec.items() if value is not None}
    if to is not None or rather:
        preferred = (WeightedNodeTerm(100, *NodeSelector.named("In", rather).node_selector_terms),) if rather else ()
        template = {"spec": {"affinity": to_json(Affinity(NodeAffinity(to, preferred)))}}
        spec["reservationOptions"] = {"template": {"spec": {"template": template}}}
    annotations = {keys.EVICT_TRIGGER: origin.capitalize(), **annotations}
    return {"metadata": metadata | {"labels": labels, "annotations": annotations}, "spec": spec}
