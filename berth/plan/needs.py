"""Pods that are yet to come, and that a consolidation must leave room for."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from berth.api import keys
from berth.api.pod import Pod
from berth.api.podspec import PodTerm, Spread
from berth.api.resources import Room
from berth.fit.checks import needed_by
from berth.model.snapshot import Snapshot
from berth.workloads.behavior import Rollout
from berth.workloads.kinds import belongs_to_its_node, missing_replicas, rollouts, surging_daemons
from berth.workloads.replacement import as_recreated, at_least, replacement_of

Rule = TypeVar("Rule", PodTerm, Spread)

_NEXT_REVISION = "next"
_MOST_MISSING = 1000  # Of one workload.


class Need(NamedTuple):
    what: str
    pod: Pod
    """A stand-in, without a node."""
    lasting: bool = False
    """Whether the pod takes its room for good. A rollout gives its room back, so rollouts can share room."""
    instead_of: Pod | None = None
    """The pod that is deleted before this one is created."""
    otherwise: "Need | None" = None
    """A smaller need to keep room for, if this one has no room even now."""


def needs_in(world: Snapshot) -> Iterator[Need]:
    for pod in sorted((pod for pod in world.pods if pod.unscheduled), key=lambda pod: pod.key):
        # Nominated pods are counted on their nodes already, and so are those that a Reservation has room for.
        if not (pod.status.nominated_node_name or pod.allocation or pod.demand or belongs_to_its_node(pod, world)):
            yield Need(f"Pending pod {pod.key}", _stand_in(pod, pod.key), lasting=True)
    for workload, model, count in missing_replicas(world):
        what, new = f"the missing replicas of {workload.kind} {workload.key}", as_recreated(model, world)
        for number in range(min(count, _MOST_MISSING)):
            yield Need(what, _stand_in(new, f"{workload.uid}-{number}"), lasting=True)
    for rollout in rollouts(world):
        yield _for_a_rollout(rollout, world)


def room_for_daemons(world: Snapshot) -> dict[str, list[Room]]:
    """By node, the second copies that DaemonSets start there in a rollout."""
    rooms: dict[str, list[Room]] = {}
    for pod in surging_daemons(world):
        rooms.setdefault(pod.node, []).append(needed_by([pod], world))
    return rooms


def _for_a_rollout(rollout: Rollout, world: Snapshot) -> Need:
    workload, old, surges, paused_at = rollout
    new = as_recreated(old, world)
    if paused_at:
        new = replace(new, spec=at_least(new.spec, paused_at))
    pod = _of_the_next_revision(_stand_in(new, workload.uid))
    in_place = Need(f"a rollout of {workload.kind} {workload.key}", pod, instead_of=old)
    return in_place._replace(instead_of=None, otherwise=in_place) if surges else in_place


def _stand_in(pod: Pod, name: str) -> Pod:
    needs = replacement_of(pod)
    return Pod(replace(needs.metadata, uid=f"yet to come: {name}"), needs.spec)


def _of_the_next_revision(pod: Pod) -> Pod:
    """The pod with a new revision's labels, so that rules with `matchLabelKeys` no longer select today's pods."""
    marks = {key: _NEXT_REVISION for key in (keys.TEMPLATE_HASH, keys.REVISION_HASH) if key in pod.labels}
    spec = pod.spec

    def renewed(rule: Rule) -> Rule:
        # The API server has merged the old values into the selector.
        stale = marks.keys() & {*rule.match_label_keys, *getattr(rule, "mismatch_label_keys", ())}
        if not stale or rule.label_selector is None:
            return rule
        kept = tuple(each for each in rule.label_selector.match_expressions if each.key not in stale)
        return replace(rule, label_selector=replace(rule.label_selector, match_expressions=kept))

    if spec.depends_on_other_pods:
        near = replace(spec.affinity.pod_affinity, required=tuple(map(renewed, spec.required_affinity)))
        apart = replace(spec.affinity.pod_anti_affinity, required=tuple(map(renewed, spec.required_anti_affinity)))
        affinity = replace(spec.affinity, pod_affinity=near, pod_anti_affinity=apart)
        spec = replace(spec, affinity=affinity, topology_spread_constraints=tuple(map(renewed, spec.hard_spreads)))
    return Pod(replace(pod.metadata, labels=pod.labels | marks), spec)
