"""RemovePodsViolatingInterPodAntiAffinity. Once one side of a conflict is to go, the other stays."""

from collections.abc import Iterator

from berth.api.policy import RemovePodsViolatingInterPodAntiAffinity
from berth.rules.placement.restriction import Assuming
from berth.rules.placement.topology import selected_by
from berth.rules.planners.rebalance.survey import Proposal, Survey, in_scope


def propose(args: RemovePodsViolatingInterPodAntiAffinity, survey: Survey) -> Iterator[Proposal]:
    snapshot, nodes = survey.snapshot, {node.name for node in survey.nodes}
    for pod in in_scope((pod for pod in snapshot.repelling_pods() if pod.node in nodes), args):
        for term in pod.spec.repulsions:
            here = snapshot.domain(pod.node, term.topology_key)
            others = selected_by(term, pod, snapshot, Assuming())
            near = in_scope(
                (o for o in others if here is not None and snapshot.domain(o.node, term.topology_key) == here), args
            )
            if near:
                yield Proposal(pod, f"it shares its {term.topology_key} with {near[0].key}, against its anti-affinity")
                break
