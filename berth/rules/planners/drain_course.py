"""The course of a drain: what its dry run shows, and what the run does to make that come true."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

import msgspec

from berth.api.config import Config
from berth.api.core import ResourceQuota
from berth.api.job import EVICT_DIRECTLY, PodMigrationJob
from berth.api.meta import Json
from berth.api.pod import Pod
from berth.rules.moves.forecast import CHOICES, Forecast
from berth.rules.moves.verdict import Verdict
from berth.rules.placement.fit import footprint, used_on
from berth.rules.planners.drain import DrainOptions, Item, Treatment, in_queue_order, items_on, job_with_room
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.replacement import as_recreated


class _Step(NamedTuple):
    pod: Pod
    verdict: Verdict
    round: int
    recounts: bool
    """Whether it changes what a quota has left."""
    unheld: bool


@dataclass(frozen=True)
class Course:
    """All by the pod's UID."""

    destinations: dict[str, str] = field(default_factory=dict)
    """Only where room is so tight that another choice of the scheduler's could keep a pod from moving, or
    could make it move twice."""
    after: dict[str, list[str]] = field(default_factory=dict)
    """In the order of asking, each with the moves on whose end its verdict rests."""
    without_room: frozenset[str] = frozenset()
    """These wait only until the others have their room, so that an autoscaler sees their holds early."""
    refused: frozenset[str] = frozenset()
    """Those for which no room can be held, and none is free. Asked to move with room, their jobs fail and say why."""
    verdicts: dict[str, Verdict] = field(default_factory=dict, compare=False)


def foresee(snapshot: Snapshot, options: DrainOptions, config: Config, now: datetime) -> dict[str, Verdict]:
    """By the pod's UID. A job that has its room already is left out."""
    return foresee_on(Forecast.after_open_jobs(snapshot, now, config, options.nodes), snapshot, options, config)


def foresee_on(forecast: Forecast, snapshot: Snapshot, options: DrainOptions, config: Config) -> dict[str, Verdict]:
    """Likewise, on a forecast in which the nodes are cordoned already."""
    return {step.pod.uid: step.verdict for step in _on_nodes(options.nodes, snapshot, forecast, options, config)}


def course_for(
    nodes: Sequence[str], snapshot: Snapshot, options: DrainOptions, config: Config, now: datetime
) -> Course:
    """For those of the drain's nodes that are being emptied now."""
    steps = list(_steps(nodes, snapshot, options, config, now))
    movers = [step for step in steps if step.verdict.destination and not step.verdict.obstacle]
    without_room = frozenset(
        step.pod.uid for step in steps if step.verdict.obstacle and step.verdict.obstacle is step.verdict.room
    )
    roomy = not without_room and not options.last_resort and _is_roomy(movers, snapshot)
    return Course(
        {} if roomy else {step.pod.uid: step.verdict.destination for step in movers},
        {step.pod.uid: [s.pod.uid for s in steps[:n] if _must_follow(step, s)] for n, step in enumerate(steps)},
        without_room,
        frozenset(step.pod.uid for step in steps if step.unheld and step.verdict.mode != EVICT_DIRECTLY),
        {step.pod.uid: step.verdict for step in steps},
    )


def _must_follow(step: _Step, earlier: _Step) -> bool:
    """A blocked pod's job would take a slot and room from the others."""
    if earlier.verdict.obstacle or step.verdict.refusal:
        return False
    by_quota = step.pod.namespace == earlier.pod.namespace and (step.recounts or earlier.recounts)
    return bool(step.verdict.obstacle) or step.unheld or earlier.round < step.round or by_quota


def _steps(
    nodes: Sequence[str], snapshot: Snapshot, options: DrainOptions, config: Config, now: datetime
) -> Iterator[_Step]:
    return _on_nodes(nodes, snapshot, Forecast.after_open_jobs(snapshot, now, config, options.nodes), options, config)


def foresee_rolling(
    snapshot: Snapshot, options: DrainOptions, max_nodes: int, config: Config, now: datetime
) -> dict[str, Verdict]:
    """Each pod's first move, if every node is handed back before the next are started."""
    verdicts: dict[str, Verdict] = {}
    world = snapshot
    for first in range(0, len(options.nodes), max_nodes):
        active, later = options.nodes[first : first + max_nodes], options.nodes[first + max_nodes :]
        forecast = (
            Forecast(world, now, config, active) if first else Forecast.after_open_jobs(world, now, config, active)
        )
        batch = replace(options, nodes=active, last_resort=frozenset(later))
        verdicts = {step.pod.uid: step.verdict for step in _on_nodes(active, world, forecast, batch, config)} | verdicts
        world = forecast.world
        for node in filter(None, map(snapshot.nodes.get, active)):
            world.put(node)
    return verdicts


def _on_nodes(
    nodes: Sequence[str], snapshot: Snapshot, forecast: Forecast, options: DrainOptions, config: Config
) -> Iterator[_Step]:
    forecast.last_resort = options.last_resort
    for node in nodes:
        items = in_queue_order(items_on(node, snapshot, options, config.protections))
        moving = (item for item in items if item.treatment is Treatment.MOVE and not _has_room(item.pod, snapshot))
        yield from _play(forecast, sorted(moving, key=lambda item: item.unheld), options)


def _has_room(pod: Pod, snapshot: Snapshot) -> bool:
    job = snapshot.job_moving(pod)
    return job is not None and bool(job.status.node_name or job.move.intent_time)


def _play(forecast: Forecast, items: list[Item], options: DrainOptions, round_: int = 0) -> Iterator[_Step]:
    """Pods that are blocked get another round, on the cluster as the others leave it."""
    world, blocked = forecast.world, []
    for item in items:
        pod, job = item.pod, world.open_job_for(item.pod) or _as_job(item.job or {})
        if item.unheld and not forecast.consider(job, pod).fitting:
            job = _as_job(job_with_room(item, options))
        quotas = [*world[ResourceQuota].under("namespace", pod.namespace)]
        verdict = forecast.play(job, pod)
        recounts = any(quota is not world[ResourceQuota].get(quota.key) for quota in quotas)
        step = _Step(pod, verdict, round_, recounts, item.unheld)
        if verdict.obstacle:
            blocked.append((item, step))
        else:
            yield step
    if 0 < len(blocked) < len(items):
        yield from _play(forecast, [item for item, _ in blocked], options, round_ + 1)
    else:
        yield from (step for _, step in blocked)


def _as_job(manifest: Json) -> PodMigrationJob:
    """Berth's own need no checking, which would take as long as their verdict."""
    return msgspec.convert(manifest, PodMigrationJob)


def _is_roomy(movers: list[_Step], snapshot: Snapshot) -> bool:
    """Whether each has a wide choice, or a node that could take them all."""
    replacements = [as_recreated(step.pod, snapshot) for step in movers]
    everyone = footprint(replacements)

    def takes_all(name: str) -> bool:
        node = snapshot.nodes.get(name)
        return node is not None and everyone <= node.allocatable - used_on(name, snapshot)

    may_clash = len(movers) > 1 and any(pod.spec.depends_on_other_pods or pod.room.ports for pod in replacements)
    choices = (step.verdict.fitting for step in movers)
    return all(len(nodes) >= CHOICES or (not may_clash and any(map(takes_all, nodes))) for nodes in choices)
