"""The taint that keeps other pods off a node while its devices change hands. A nomination protects no device.

The pods that are being handed room get a toleration, which can never be removed. So each handover's taint has a value
of its own.
"""

from collections.abc import Iterable, Sequence

from berth.api import keys
from berth.api.core import Node
from berth.api.meta import Json, to_json
from berth.api.pod import Pod
from berth.api.selectors import Taint, Toleration, untolerated
from berth.model.plan import Action, JsonPatch

ANY_HANDOVER = Toleration(keys.HANDOVER_TAINT, "Exists", effect="NoSchedule")
"""For holds without devices, which can take none."""


def closing(node: Node, incoming: Sequence[Pod]) -> list[Action]:
    """The writes that are still needed to close the node to all but these pods."""
    if not incoming:
        return [] if node.handover_taint else [tainting(node, Taint(keys.HANDOVER_TAINT, "NoSchedule"))]
    taint = node.handover_taint
    if taint is None or not any(
        pod.uid == taint.value or _toleration_of(taint) in pod.spec.tolerations for pod in incoming
    ):
        taint = Taint(keys.HANDOVER_TAINT, "NoSchedule", incoming[0].uid)
    tolerations = [tolerating(pod, taint) for pod in incoming if untolerated([taint], pod.spec.tolerations)]
    return [*tolerations, *([] if taint == node.handover_taint else [tainting(node, taint)])]


def reopening(node: Node) -> list[Action]:
    return [_on_taints(node, {"op": "remove", "path": _path_in(node)})] if node.handover_taint else []


def tainting(node: Node, taint: Taint) -> JsonPatch:
    if node.handover_taint:
        return _on_taints(node, {"op": "replace", "path": _path_in(node), "value": to_json(taint)})
    return _on_taints(node, _appending("/spec/taints", node.spec.taints, taint))


def tolerating(pod: Pod, taint: Taint) -> JsonPatch:
    return JsonPatch(pod, [_appending("/spec/tolerations", pod.spec.tolerations, _toleration_of(taint))])


def without_a_way_in(tolerations: Sequence[Toleration], nodes: Iterable[Node]) -> tuple[Toleration, ...]:
    """For a hold with devices, which must not pass another handover's taint even if its owner tolerates everything."""
    passing = _passing(tolerations)
    spelled_out = [Toleration(key, "Exists", effect="NoSchedule") for key in keys_to_spell_out(tolerations, nodes)]
    if any(not each.effect for each in passing):
        spelled_out += [Toleration("", "Exists", effect=effect) for effect in ("NoExecute", "PreferNoSchedule")]
    return (*(each for each in tolerations if each not in passing), *spelled_out)


def keys_to_spell_out(tolerations: Sequence[Toleration], nodes: Iterable[Node]) -> list[str]:
    taints = (taint for node in nodes for taint in node.taints) if _passing(tolerations) else ()
    return sorted({taint.key for taint in taints if taint.effect == "NoSchedule"})


def _passing(tolerations: Sequence[Toleration]) -> list[Toleration]:
    return [each for each in tolerations if not each.key and each.tolerates(Taint(keys.HANDOVER_TAINT, "NoSchedule"))]


def _toleration_of(taint: Taint) -> Toleration:
    return Toleration(taint.key, "Equal", taint.value, taint.effect)


def _appending(path: str, present: Sequence[object], item: object) -> Json:
    return {"op": "add", "path": f"{path}/-" if present else path, "value": to_json(item if present else [item])}


def _path_in(node: Node) -> str:
    return f"/spec/taints/{[taint.key for taint in node.spec.taints].index(keys.HANDOVER_TAINT)}"


def _on_taints(node: Node, operation: Json) -> JsonPatch:
    """With the version, somebody else's change to the list is a conflict. A merge patch would drop `timeAdded`."""
    version = {"op": "replace", "path": "/metadata/resourceVersion", "value": node.metadata.resource_version}
    return JsonPatch(node, [version, operation])
