"""RemovePodsViolatingInterPodAntiAffinity. Once one side of a conflict is to go, the other stays."""

from collections.abc import Iterator

from berth.api.pod import Pod
from berth.api.policy import RemovePodsViolatingInterPodAntiAffinity
from berth.rules.placement.restriction import Assuming
from berth.rules.placement.topology import selected_by
from berth.rules.planners.rebalance.survey import Proposal, Survey, in_scope


def propose_by_anti_affinity(args: RemovePodsViolatingInterPodAntiAffinity, survey: Survey) -> Iterator[Proposal]:
    nodes = {node.name for node in survey.nodes}
    pods = in_scope((pod for pod in survey.snapshot.pods_with_anti_affinity() if pod.node in nodes), args)
    for pod in survey.harmless_first(pod for pod in pods if _conflict(args, survey, pod)):
        if reason := _conflict(args, survey, pod):
            yield Proposal(pod, reason)


def _conflict(args: RemovePodsViolatingInterPodAntiAffinity, survey: Survey, pod: Pod) -> str:
    snapshot = survey.snapshot
    for term in pod.spec.required_anti_affinity:
        here = snapshot.domain(pod.node, term.topology_key)
        others = selected_by(term, pod, snapshot, Assuming()) if here is not None else []
        if near := in_scope(
            (other for other in others if snapshot.domain(other.node, term.topology_key) == here), args
        ):
            return f"it shares its {term.topology_key} with {near[0].key}, against its anti-affinity"
    return ""
