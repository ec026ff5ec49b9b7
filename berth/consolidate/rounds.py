"""A Consolidation's NodeDrains, one for each round."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import accumulate

from berth.api import keys
from berth.api.consolidation import Consolidation
from berth.api.drain import DrainSpec, NodeDrain
from berth.api.job import aborting
from berth.api.meta import Json, Reference, to_json
from berth.model.plan import Action, Patch
from berth.model.snapshot import Snapshot
from berth.plan.wishes import ConsolidationPlan, planned_moves
from berth.reserve.holds import digest

_MOST_MOVES_AT_ONCE = 1000
_MOST_NODES_AT_ONCE = 200
_LONGEST_NAME = 200


def drains_of(consolidation: Consolidation, snapshot: Snapshot) -> list[NodeDrain]:
    ours = (drain for drain in snapshot.drains() if drain.labels.get(keys.CONSOLIDATION_UID) == consolidation.uid)
    return sorted(ours, key=lambda drain: (len(drain.name), drain.name))


def aborting_orphans(snapshot: Snapshot) -> list[Action]:
    """With `once`, drains outlive their Consolidation, to keep their nodes' conditions. None goes on without it."""
    known = {"", *(consolidation.uid for consolidation in snapshot[Consolidation])}
    orphans = (drain for drain in snapshot.drains() if drain.labels.get(keys.CONSOLIDATION_UID, "") not in known)
    going_on = (drain for drain in orphans if not (drain.ended or drain.spec.abort))
    return [Patch(drain, aborting("its Consolidation was deleted")) for drain in going_on]


def name_of_drain(consolidation: Consolidation, round_: int) -> str:
    return f"{consolidation.name[:_LONGEST_NAME].rstrip('.-')}-{digest(consolidation.uid.encode())[:5]}-{round_}"


def next_nodes(plan: ConsolidationPlan, ready: Collection[str], most: int) -> list[str]:
    """Those that save the most for a move. A NodeDrain lists its moves, so a large plan takes several rounds."""
    moves, most = Counter(move.pod.node for move in plan.moves), min(most, _MOST_NODES_AT_ONCE)
    nodes = sorted((n for n in plan.nodes if n in ready), key=lambda n: moves[n] / (plan.prices.of([n]) or 1))
    for start in range(len(nodes)):
        some = nodes[start : start + most]
        some = some[: max(sum(total <= _MOST_MOVES_AT_ONCE for total in accumulate(moves[n] for n in some)), 1)]
        if len(some) == len(plan.nodes) or plan.can_go_first(set(some)):
            return some
    return next(([node] for node in nodes if plan.can_go_first([node])), [])


def drain_spec(consolidation: Consolidation, plan: ConsolidationPlan, nodes: Sequence[str]) -> DrainSpec:
    spec = consolidation.spec
    return DrainSpec(
        node_names=tuple(nodes),
        reason="Consolidation",
        max_nodes=len(nodes),
        ignore_daemon_sets=True,
        delete_empty_dir_data=spec.delete_empty_dir_data,
        give_up_after=spec.replan_after,
        keep_cordoned=spec.once is not None,
        uncordon_on_failure=True,
        moves=planned_moves([move for move in plan.moves if move.pod.node in nodes]),
        only_planned=True,
    )


def drain_manifest(consolidation: Consolidation, name: str, spec: DrainSpec) -> Json:
    """A standing Consolidation owns its drains, so its deletion uncordons the nodes that nobody would hand back."""
    labels = {keys.CREATED_BY: keys.CREATOR, keys.ORIGIN: keys.FROM_DRAIN, keys.CONSOLIDATION_UID: consolidation.uid}
    owner = Reference(keys.OWN_GROUP_VERSION, Consolidation.__name__, "", consolidation.name, consolidation.uid, True)
    owners = {} if consolidation.spec.once else {"ownerReferences": [to_json(owner)]}
    return {"metadata": {"name": name, "labels": labels, **owners}, "spec": to_json(spec)}
