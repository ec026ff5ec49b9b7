"""The extender's three verbs. It learns everything from its own watch, and writes nothing."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial

import msgspec
from flask import Flask, Response, abort

from berth.api.core import Namespace, Node
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.resources import Room
from berth.kube.cache import Cache
from berth.model import wakeups
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Change
from berth.reserve.fence import Fence, allocated_node, fence_on, refusals, scores
from berth.runtime.serving import body_as, decoded, json_application, reply
from berth.runtime.settings import Settings
from certs.server import serve

_NOT_NODE_CACHE_CAPABLE = "the request names no nodes; configure the extender with nodeCacheCapable: true"

_Lookup = Callable[[str], Fence | None]
_MOST_SIZES = 32


class Envelope(msgspec.Struct, frozen=True, rename="pascal"):
    pass


class ExtenderArgs(Envelope, frozen=True):
    pod: msgspec.Raw
    node_names: list[str] | None = None


class FilterResult(Envelope, frozen=True):
    node_names: list[str]
    failed_and_unresolvable_nodes: dict[str, str]
    """Unlike `FailedNodes`, these are no candidates for preemption."""


class HostPriority(Envelope, frozen=True):
    host: str
    score: int


class MetaPod(Envelope, frozen=True):
    uid: str = msgspec.field(name="UID")


class Victims(Envelope, frozen=True):
    pods: list[MetaPod] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")

    @property
    def uids(self) -> set[str]:
        return {pod.uid for pod in self.pods or ()}


class PreemptionArgs(Envelope, frozen=True):
    pod: Pod
    node_name_to_meta_victims: dict[str, Victims] | None = None


class PreemptionResult(Envelope, frozen=True):
    node_name_to_meta_victims: dict[str, Victims]


def run(settings: Settings) -> None:
    kinds, strict = (Pod, Node, Namespace, Reservation), settings.config.certificates.require_client_certificate
    serve("extender", settings, kinds, lambda cache, _: create_app(cache), verify_clients=strict)


def create_app(cache: Cache) -> Flask:
    app = json_application(__name__)
    fences = Fences()
    cache.subscribe(fences.forget)

    def refuse_to_guess() -> None:
        # The extender is ignorable, so the scheduler goes on without it.
        if not cache.usable:
            abort(503, "the cache is not in step with the API server")

    @app.post("/filter")
    def filter_nodes() -> Response:
        refuse_to_guess()
        pod, nodes = _pod_and_nodes()
        with cache.reading() as snapshot:
            # During a relist, the cache may lack the Reservation that a pod is allocated to, or is a hold for.
            trusted = (pod.allocation or pod.hold_role) and not cache.fresh
            refused = {} if trusted else refusals(pod, nodes, snapshot, fences.against(pod, snapshot))
        return reply(FilterResult([node for node in nodes if node not in refused] if refused else nodes, refused))

    @app.post("/prioritize")
    def prioritize() -> Response:
        refuse_to_guess()
        pod, nodes = _pod_and_nodes()
        with cache.reading() as snapshot:
            wanted = scores(pod, snapshot)
        return reply([HostPriority(node, wanted[node]) for node in nodes if node in wanted] if wanted else [])

    @app.post("/preempt")
    def preempt() -> Response:
        refuse_to_guess()
        args = body_as(PreemptionArgs)
        candidates = args.node_name_to_meta_victims
        if candidates is None:
            abort(400, _NOT_NODE_CACHE_CAPABLE)
        with cache.reading() as snapshot:
            # An allocated owner already has its room. Vetoing every candidate also keeps its nomination.
            if allocated_node(args.pod, snapshot) or (args.pod.allocation and not cache.fresh):
                return reply(PreemptionResult({}))
            refused = refusals(args.pod, candidates, snapshot, lambda n: fence_on(n, snapshot, candidates[n].uids))
        return reply(PreemptionResult({node: victims for node, victims in candidates.items() if node not in refused}))

    return app


def _pod_and_nodes() -> tuple[Pod, list[str]]:
    args = body_as(ExtenderArgs)
    pod = _pod_in(bytes(args.pod))
    if args.node_names is None:
        abort(400, _NOT_NODE_CACHE_CAPABLE)
    return pod, args.node_names


@lru_cache(maxsize=1)
def _pod_in(data: bytes) -> Pod:
    """The scheduler sends each pod twice in a row."""
    return decoded(data, Pod, "the request's Pod")


class _Known(dict[str, Fence | None]):
    """Fences by node, computed on demand. A dict, since a request looks up hundreds of nodes."""

    snapshot: Snapshot

    def __init__(self, work_out: Callable[[str, Snapshot], Fence | None]) -> None:
        self._work_out = work_out

    def __missing__(self, node: str) -> Fence | None:
        if self.snapshot.nodes.get(node) is None:
            return None
        return self.setdefault(node, self._work_out(node, self.snapshot))

    def lookup(self, snapshot: Snapshot) -> _Lookup:
        self.snapshot = snapshot
        return self.__getitem__


class Fences:
    """A cache of fences. Use it only inside `Cache.reading`, whose lock guards it."""

    def __init__(self) -> None:
        self._all = _Known(fence_on)
        self._by_size: dict[Hashable, _Known] = {}
        self._last_size: Hashable = None

    def forget(self, change: Change) -> None:
        if change.kind is Pod and not any(self._may_concern(pod) for pod in change.versions):
            return
        for topic, node in wakeups.topics(change):
            if topic in (wakeups.ROOM, Node.__name__) and node in self._all:
                for known in (self._all, *self._by_size.values()):
                    known.pop(node, None)

    def _may_concern(self, pod: Pod) -> object:
        """Most pods are on no node that has a fence."""
        return self._all.get(pod.node) or pod.status.nominated_node_name or pod.allocation or pod.hold_role

    def against(self, pod: Pod, snapshot: Snapshot) -> _Lookup:
        """The fences that may refuse a pod of this size. In a burst, pods come in few sizes."""
        room, claims_devices = pod.room, bool(pod.spec.resource_claims)
        size = room.key, claims_devices
        in_a_row, self._last_size = size == self._last_size, size
        if size not in self._by_size:
            if len(self._by_size) >= _MOST_SIZES:
                if not in_a_row:  # Alternating sizes would evict each other before they paid off.
                    return self._all.lookup(snapshot)
                del self._by_size[next(iter(self._by_size))]
            self._by_size[size] = _Known(partial(self._refusing, room, claims_devices))
        return self._by_size[size].lookup(snapshot)

    def _refusing(self, room: Room, claims_devices: bool, node: str, snapshot: Snapshot) -> Fence | None:
        fence = self._all.lookup(snapshot)(node)
        return fence if fence and fence.refusal_of(room, claims_devices) else None
