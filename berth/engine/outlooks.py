"""Making a drain's outlook, on a copy of the cluster, so that nobody waits for it."""

from collections.abc import Iterable
from datetime import UTC, datetime

from berth.api.config import Config
from berth.api.drain import NodeDrain
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.engine.previews import add_previews
from berth.rules.drains.choosing import options_of
from berth.rules.drains.outlooks import emptying, make_drain_plan, needs_a_drain_plan
from berth.rules.planners.drain import DrainOptions, to_be_replaced
from berth.rules.snapshot import Snapshot


def with_previews(snapshot: Snapshot, client: Client, options: DrainOptions, nodes: Iterable[str]) -> Snapshot:
    """The snapshot must be the caller's own."""
    return add_previews(snapshot, client, to_be_replaced(nodes, snapshot, options))


def look_ahead(drain: NodeDrain, cache: Cache, config: Config) -> None:
    now = datetime.now(UTC)
    with cache.reading() as live:
        if not needs_a_drain_plan(drain, live, now):
            return
        snapshot = live.copy()
    with_previews(snapshot, cache.client, options_of(drain, snapshot), emptying(drain))
    cache.note(make_drain_plan(drain, snapshot, now, config))
