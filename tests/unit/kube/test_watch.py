"""A write's reply and its watch event race to the cache. Whichever way they interleave, the cache must be right."""

import json
from types import SimpleNamespace

import msgspec
import pytest

from berth.api.pod import Pod
from berth.kube.cache import Cache
from berth.kube.client import Page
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


class Restored:
    """The one list that a watch asks for."""

    def __init__(self, version, meanwhile=lambda: None, **pods):
        items = [{"metadata": {"name": n, "namespace": "default", "uid": n, "resourceVersion": pods[n]}} for n in pods]
        self._list = json.dumps({"metadata": {"resourceVersion": version}, "items": items})
        self._meanwhile = meanwhile

    def pages(self, *_):
        self._meanwhile()
        yield msgspec.json.decode(self._list, type=Page)


@pytest.mark.parametrize("version", ["50", "500"], ids=["still behind", "ahead again"])
def test_a_relist_after_a_restore_repairs_the_cache_and_keeps_a_reply_that_came_meanwhile(version):
    def write():
        cache.absorb(pod("written", metadata={"resourceVersion": "501"}))

    cache = Cache(Restored(version, write, rewound="40", same="30", revived="20"), [Pod])
    for name, old in {"ghost": "90", "rewound": "95", "same": "30"}.items():
        cache.put(pod(name, metadata={"resourceVersion": old}))
    cache.watches[Pod].version = 100

    cache.watches[Pod]._list(cache)

    assert {key: each.resource_version for key, each in cache.metadata_of(Pod).items()} == {
        f"default/{name}": each
        for name, each in {"rewound": "40", "same": "30", "revived": "20", "written": "501"}.items()
    }


def test_an_unreadable_object_is_left_out_of_a_list_and_logged_outside_the_lock(monkeypatch):
    bad = {"metadata": {"name": "bad", "namespace": "default"}, "spec": {"priority": "high"}}
    good = {"metadata": {"name": "good", "namespace": "default", "uid": "good", "resourceVersion": "2"}}
    page = msgspec.json.decode(json.dumps({"metadata": {"resourceVersion": "3"}, "items": [bad, good]}), type=Page)
    cache, logged = Cache(SimpleNamespace(pages=lambda *_: [page]), [Pod]), []
    monkeypatch.setattr(
        "berth.kube.cache.log.error", lambda _, extra: logged.append((extra["key"], cache._lock._is_owned()))
    )

    cache.watches[Pod]._list(cache)

    assert (cached(cache), logged) == (["2"], [("default/bad", False)])
