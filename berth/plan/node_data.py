"""Data that lives on a node. Planners must not leave it behind. A drain may, since the user has chosen that node."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import PROTECTION_NAMES, Protections
from berth.api.pod import Pod, PodStatus
from berth.api.selectors import NodeSelector, NodeTerm, Requirement
from berth.api.storage import PersistentVolume, PersistentVolumeClaim
from berth.fit.topology import own_node_rules
from berth.fit.volumes import storage_of
from berth.model.snapshot import Snapshot
from berth.workloads.kinds import belongs_to_its_node, without_pods
from berth.workloads.protections import local_data, protections

_NAME = "metadata.name"
_AREAS = ("zone", "region")


class NodeData:
    def __init__(self, snapshot: Snapshot, config: Protections, *, scratch_may_go: bool = False) -> None:
        """Scratch is the data in a generic ephemeral volume, which is deleted with its pod as an emptyDir is."""
        self._snapshot, self._config = snapshot, config
        self._pins: dict[str, list[str]] = defaultdict(list)
        self.shared: set[frozenset[str]] = set()
        """Sets of nodes, such as a zone's, of which one must stay for a volume to be usable."""
        self._labelled: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._reaches: dict[NodeSelector, frozenset[str]] = {}
        for node in snapshot.nodes:
            for label in (*node.labels.items(), (_NAME, node.name)):
                self._labelled[label].append(node.name)
        claims = {claim.spec.volume_name: claim for claim in snapshot[PersistentVolumeClaim]}
        for volume in sorted(snapshot.volumes, key=lambda volume: volume.name):
            claim = claims.get(volume.name)
            scratch = bool(claim and claim.controller and claim.controller.kind == "Pod")
            if (claim or volume.spec.claim_ref) and not (
                scratch and scratch_may_go
            ):  # An unclaimed volume has no data.
                self._note(volume, claim, "; use --delete-emptydir-data" * scratch)
        for workload, pod in without_pods(snapshot):
            if why := left_behind_by(pod, snapshot, config):
                for name in self._named_by(pod):
                    self._pins[name].append(f"{workload.kind} {workload.key} has no pod, but {why}")

    def pins(self, node: str) -> Iterator[str]:
        """Why the node must not be emptied. For its running pods, see `left_behind_by`."""
        yield from self._pins.get(node, ())
        for pod in self._snapshot.all_pods_on(node):
            if pod.finished and not belongs_to_its_node(
                pod, self._snapshot
            ):  # A CronJob's next run will look for the data.
                why = left_behind_by(replace(pod, status=PodStatus()), self._snapshot, self._config)
                yield from [f"Pod {pod.key} has finished, but {why}"] if why else ()

    def _note(self, volume: PersistentVolume, claim: PersistentVolumeClaim | None, remedy: str) -> None:
        what = f"PersistentVolume {volume.name} ({f'claim {claim.key}' if claim else 'released'})"
        required, on_a_disk = volume.spec.node_affinity.required, _is_a_directory(volume)
        if required is None:
            chosen = claim.annotations.get(keys.SELECTED_NODE) if claim and on_a_disk else None
            holders: Collection[str] = [chosen] if chosen else ()
        elif on_a_disk or all(map(self._names_nodes, required.node_selector_terms)):
            holders = self._reach(required)
        else:
            holders, nodes = (), self._reach(required)
            if claim and len(nodes) > 1:
                self.shared.add(nodes)
            elif len(nodes) == 1 and (claim or not _is_in_an_area(required)):
                self._pins[min(nodes)].append(f"No other node can reach {what}{remedy}")
        for node in holders:
            self._pins[node].append(f"It holds the data of {what}{remedy}")

    def _named_by(self, pod: Pod) -> Collection[str]:
        """The nodes that a template ties its pods to."""
        if pod.node or (rules := own_node_rules(pod)) is None:
            return [pod.node] if pod.node else ()
        nodes = self._reach(rules)
        return nodes if len(nodes) == 1 or all(map(self._names_nodes, rules.node_selector_terms)) else ()

    def _names_nodes(self, term: NodeTerm) -> bool:
        """Whether the term names single nodes. CSI drivers have their own labels for that, so any unique one counts."""
        return any(
            not _is_an_area(rule) and all(len(self._labelled.get((rule.key, value), ())) <= 1 for value in rule.values)
            for rule in _lists_in(term)
        )

    def _reach(self, required: NodeSelector) -> frozenset[str]:
        if required not in self._reaches:
            nodes = self._snapshot.nodes
            likely = {name for term in required.node_selector_terms for name in self._candidates(term)}
            found = filter(None, map(nodes.get, likely))
            self._reaches[required] = frozenset(node.name for node in found if required.matches(node.name, node.labels))
        return self._reaches[required]

    def _candidates(self, term: NodeTerm) -> list[str]:
        """Likely nodes from an index, so that thousands of local volumes are not each tried on every node."""
        labelled, rules = self._labelled, _lists_in(term)
        lists = ([name for value in rule.values for name in labelled.get((rule.key, value), ())] for rule in rules)
        return min(lists, key=len) if rules else [node.name for node in self._snapshot.nodes]


def left_behind_by(pod: Pod, snapshot: Snapshot, config: Protections, waived: Collection[str] = ()) -> str:
    """The pod's data in a directory of its node, which its replacement would not find; empty if there is none."""
    if "localStorage" in waived or not config.local_storage or not pod.spec.volumes:
        return ""
    for storage in storage_of(pod, snapshot):
        # With node affinity, the scheduler keeps the replacement with its data.
        if storage.volume and _is_a_directory(storage.volume) and storage.volume.spec.node_affinity.required is None:
            return f"its claim {storage.key} is a hostPath on node {pod.node}"
    if not any(volume.host_path and volume.name in local_data(pod, config) for volume in pod.spec.volumes):
        return ""
    return "; ".join(protections(pod, snapshot, config, pod.created, set(PROTECTION_NAMES) - {"localStorage"}))


def scratch_lost_by(pod: Pod, snapshot: Snapshot, config: Protections, waived: Collection[str] = ()) -> str:
    """The data in a generic ephemeral volume that only the pod's node can reach, which is lost like an emptyDir's."""
    if "localStorage" in waived or not config.local_storage:
        return ""
    for name in (v.name for v in pod.spec.volumes if v.ephemeral and v.name not in config.disposable_volumes):
        claim = snapshot[PersistentVolumeClaim].get(f"{pod.key}-{name}")
        if volume := snapshot.volumes.get(claim.spec.volume_name) if claim else None:
            required = volume.spec.node_affinity.required
            others = (node for node in snapshot.nodes if node.name != pod.node)
            if _is_a_directory(volume) or (required and not any(required.matches(n.name, n.labels) for n in others)):
                return f"it would lose the local data in {name} (localStorage)"
    return ""


def _is_a_directory(volume: PersistentVolume) -> bool:
    return volume.spec.local is not None or volume.spec.host_path is not None


def _lists_in(term: NodeTerm) -> list[Requirement]:
    return [rule for rule in (*term.match_expressions, *term.match_fields) if rule.operator == "In"]


def _is_an_area(rule: Requirement) -> bool:
    return rule.key.rpartition("/")[2] in _AREAS


def _is_in_an_area(required: NodeSelector) -> bool:
    return all(any(map(_is_an_area, term.match_expressions)) for term in required.node_selector_terms)
