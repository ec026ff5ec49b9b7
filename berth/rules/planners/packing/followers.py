"""Pods that must be near others. Kubernetes lets them be parted, but then has no place for their replacements."""

from collections import defaultdict
from collections.abc import Container

from msgspec.structs import replace

from berth.api.pod import Pod
from berth.rules.placement.restriction import Assuming
from berth.rules.placement.topology import has_its_company, namespaces_of, selects
from berth.rules.snapshot import Snapshot


class Followers:
    def __init__(self, world: Snapshot) -> None:
        self._world = world
        alike: dict[object, list[Pod]] = defaultdict(list)
        for pod in (pod for pod in world.pods_with_affinity() if pod.active):
            alike[pod.namespace, (pod.controller or pod).uid, *pod.labels.items()].append(pod)
        self._looking_into: dict[str, list[list[Pod]]] = defaultdict(list)
        for pods in alike.values():
            for namespace in {
                name for term in pods[0].spec.required_affinity for name in namespaces_of(term, pods[0], world)
            }:
                self._looking_into[namespace].append(pods)

    def of(self, pod: Pod) -> list[Pod]:
        def follows(other: Pod) -> bool:
            return all(selects(term, other, pod, self._world) for term in other.spec.required_affinity)

        return [each for pods in self._looking_into.get(pod.namespace, ()) if follows(pods[0]) for each in pods]

    def counting_on(self, pod: Pod, yet_to_move: Container[str]) -> list[Pod]:
        """Those that would lack company without it, as they are now."""
        world, without = self._world, Assuming({pod.uid})
        staying = (world.pods.get(each.key) for each in self.of(pod) if each.uid not in yet_to_move)
        return [
            each
            for each in filter(None, staying)
            if not has_its_company(each, world, without) and has_its_company(each, world, Assuming())
        ]

    def keep_company(self, followers: list[Pod], pod: Pod, node: str) -> bool:
        there = Pod(replace(pod.metadata, uid=""), replace(pod.spec, node_name=node))
        return all(has_its_company(each, self._world, Assuming({pod.uid}, company=[there])) for each in followers)
