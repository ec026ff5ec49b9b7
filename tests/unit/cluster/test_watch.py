"""A write's reply and its watch event race to the cache. Whichever way they interleave, the cache must be right."""

import json

from berth.api.pod import Pod
from berth.cluster.cache import Cache
from tests.support.objects import pod


def event(type_, version):
    metadata = {"name": "p", "namespace": "default", "uid": "p", "resourceVersion": version}
    return json.dumps({"type": type_, "object": {"metadata": metadata}}).encode()


def cached(cache):
    with cache.reading() as snapshot:
        return [p.metadata.resource_version for p in snapshot.pods]


def test_a_reply_that_overtakes_its_event_is_seen_at_once():
    cache, seen = Cache(None, [Pod]), []

    class Overtaken:
        def put(self, obj):
            cache.absorb(pod("p", metadata={"resourceVersion": "7"}))
            seen.extend(cached(cache))

    cache.watches[Pod].deliver(event("MODIFIED", "7"), Overtaken())
    assert seen == ["7"]


def test_a_late_reply_neither_revives_nor_rewinds():
    cache = Cache(None, [Pod])
    cache.watches[Pod].deliver(event("ADDED", "8"), cache)
    cache.absorb(pod("p", metadata={"resourceVersion": "7"}))
    assert cached(cache) == ["8"]

    cache.watches[Pod].deliver(event("DELETED", "10"), cache)
    cache.absorb(pod("p", metadata={"resourceVersion": "9"}))
    assert cached(cache) == []
