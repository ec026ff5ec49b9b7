"""How the time to plan grows with the cluster. Ten times the cluster has ten times the misplaced pods."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from benchmarks.command import Cost, berth, growth, seconds_of
from benchmarks.feed import FETCHING, Feed
from benchmarks.figures import Figure, alternate
from benchmarks.generated import PODS_PER_NODE, SIZES, SMALLER, Generated
from benchmarks.objects import HOST
from benchmarks.run import Run
from berth.api.config import Config
from berth.api.outcome import WOULD_MOVE
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.model.snapshot import Snapshot
from berth.rebalance.cycle import Cycle
from berth.rebalance.policy_file import load_policy
from berthctl.sources.source import FOR_MOVES
from sandbox.errors import SandboxError

POLICY = Path(__file__).with_name("policy.yaml")
_PACKING_POLICY = Path(__file__).with_name("packing-policy.yaml")


def measure(run: Run) -> Iterator[Figure]:
    with run.sandbox() as sandbox, ExitStack() as stack:
        feeds = [stack.enter_context(closing(Feed(sandbox.client, Generated(size)))) for size in SIZES]
        kubeconfigs = [feed.kubeconfig_like(sandbox.plane.kubeconfig) for feed in feeds]
        snapshots = [_cached(kubeconfig) for kubeconfig in kubeconfigs]

        drains = [partial(_drain, *pair) for pair in zip(kubeconfigs, map(_average_node, snapshots), strict=True)]
        fetch = partial(feeds[0].seconds_to_fetch, Client.connect(kubeconfigs[0]))
        large, small, fetching = zip(
            *((drains[0](), drains[1](), fetch()) for _ in range(run.few_repeats)), strict=True
        )
        yield from growth("`berth drain --dry-run`, at 5,000 nodes", large, small, SMALLER)
        yield Figure("That dry run, beside its lists", "s", seconds_of(large), FETCHING, fetching, at_most=3)

        ours, theirs = alternate(run.few_repeats, *(partial(_cycle, POLICY, each, 1) for each in snapshots))
        yield Figure("Planning a rebalance cycle, at 5,000 nodes", "s", ours, SMALLER, theirs, at_most=12)

        packings = (partial(_cycle, _PACKING_POLICY, _without_reservations(each), 0.4) for each in snapshots)
        ours, theirs = alternate(run.few_repeats, *packings)
        yield Figure("Planning a cycle that empties nodes, at 5,000 nodes", "s", ours, SMALLER, theirs, at_most=12)


def _cached(kubeconfig: Path) -> Snapshot:
    cache = Cache(Client.connect(kubeconfig), FOR_MOVES)
    cache.start()
    cache.wait_until_fresh()
    with cache.reading() as snapshot:
        return snapshot


def _average_node(snapshot: Snapshot) -> str:
    return next(node.name for node in snapshot.nodes if len(snapshot.pods_on(node.name)) == PODS_PER_NODE)


def _drain(kubeconfig: Path, node: str) -> Cost:
    cost = berth("drain", f"--selector={HOST}={node}", "--dry-run", f"--kubeconfig={kubeconfig}")
    if WOULD_MOVE not in cost.output:
        raise SandboxError(f"the dry run would move nothing: {cost.output[:300]}")
    return cost


def _without_reservations(snapshot: Snapshot) -> Snapshot:
    """A node with reserved room is never emptied."""
    plain = snapshot.copy()
    for reservation in snapshot.reservations:
        plain.reservations.remove(reservation.key)
        for hold in snapshot.holds(reservation.uid):
            plain.pods.remove(hold.key)
    return plain


def _cycle(policy: Path, snapshot: Snapshot, least_moves_per_node: float) -> float:
    began, moves = time.perf_counter(), 0
    planner = Cycle(load_policy(policy), snapshot, datetime.now(UTC), Config())
    for candidate in planner.candidates(lambda _: False):
        if not candidate.refusal:
            planner.accept(candidate)
            moves += 1
    if moves < least_moves_per_node * len(snapshot.nodes):
        raise SandboxError(f"the cycle moved only {moves} pods on {len(snapshot.nodes)} nodes")
    return time.perf_counter() - began
