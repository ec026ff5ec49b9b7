"""What Berth's processes cost in a cluster of 5,000 nodes, beside one of 500."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPSConnection
from itertools import cycle
from statistics import median

import msgspec
import yaml

from benchmarks import objects, planning
from benchmarks.fed_process import FedProcess
from benchmarks.feed import FETCHING, Feed
from benchmarks.figures import Figure, alternate, p99
from benchmarks.generated import SIZES, SMALLER, Generated
from benchmarks.run import Run
from berth.api.meta import Json
from berth.kube.client import Client
from sandbox.errors import SandboxError

_CALLS = 1000
_NAMES_PER_CALL = 500  # What the scheduler sends in a cluster of 5,000 nodes.
_EVENTS = 2000
_EVENT_PAUSE_SECONDS = 0.001  # Events that arrive together share their work, which would flatter the smaller cluster.

Call = tuple[str, bytes]


def measure(run: Run) -> Iterator[Figure]:
    with run.sandbox(nodes=0, extender=True) as sandbox, ExitStack() as stack:
        for part in sandbox.berth.parts:
            sandbox.processes.stop(part)
        feeds = [stack.enter_context(closing(Feed(sandbox.client, Generated(size)))) for size in SIZES]
        reader = Client.connect(feeds[0].kubeconfig_like(sandbox.plane.kubeconfig))
        for part in ("webhook", "extender", "controllers"):
            if part == "webhook":  # It gates only while there is a leader.
                sandbox.processes.start("controllers")
            large, small = (FedProcess(part, feed, sandbox) for feed in feeds)
            if part == "controllers":
                yield _start_up(large, reader, run.few_repeats)
            for process in (large, small):
                process.start()
                process.wait_until_idle()
            yield from _MEASURES[part](large, small, run)
            peak = large.peak_mebibytes()
            load, most = (
                ("a relist and a cycle that moves nothing", 300) if part == "controllers" else ("a relist", 512)
            )
            yield Figure(f"Peak memory at 150,000 pods, with {load}: {part}", "MiB", [peak], at_most=most)
            for process in (large, small):
                process.stop()
            sandbox.processes.stop("controllers")
        if writes := [write for feed in feeds for write in feed.writes]:
            raise SandboxError(f"the generated cluster was not at rest: {writes[0]}, and {len(writes) - 1} more")


def _webhook(large: FedProcess, small: FedProcess, run: Run) -> Iterator[Figure]:
    yield _growth("CPU for a webhook call", partial(_cpu_per_call, _reviews), large, small, run.repeats)
    yield from _during_a_relist("A webhook call", large, _reviews(large), run.few_repeats)


def _extender(large: FedProcess, small: FedProcess, run: Run) -> Iterator[Figure]:
    yield _growth("CPU for a filter call", partial(_cpu_per_call, _filters), large, small, run.repeats)
    yield _growth("CPU for a pod event: extender", _cpu_per_event, large, small, run.repeats)
    yield from _during_a_relist("A filter call", large, _filters(large), run.few_repeats)


def _controllers(large: FedProcess, small: FedProcess, run: Run) -> Iterator[Figure]:
    if not all(process.metric("berth_leader") for process in (large, small)):
        raise SandboxError("the controllers are not leading, so their loops would go unmeasured")
    yield _growth("CPU for a pod event: controllers", _cpu_per_event, large, small, run.repeats)
    _relist(large, lambda: time.sleep(0.1))
    large.wait_until_idle()
    large.rebalance_once(_surveying())


def _surveying() -> Json:
    """The cycle of `planning`, but that it may move no pod, since the API server behind the feed has none."""
    policy: Json = yaml.safe_load(planning.POLICY.read_text())
    policy["profiles"][0]["pluginConfig"][0]["args"] = {"labelSelector": {"matchLabels": {"app": "none"}}}
    return policy


_MEASURES = {"webhook": _webhook, "extender": _extender, "controllers": _controllers}


def _growth(
    what: str, cost: Callable[[FedProcess], float], large: FedProcess, small: FedProcess, repeats: int
) -> Figure:
    alternate(1, partial(cost, large), partial(cost, small))  # Warms both up.
    ours, theirs = alternate(repeats, partial(cost, large), partial(cost, small))
    return Figure(f"{what}, at 5,000 nodes", "µs", ours, SMALLER, theirs, at_most=1.5)


def _reviews(process: FedProcess) -> list[Call]:
    """One pod in ten is an owner."""
    pods = process.feed.cluster.sample_of_pods(_CALLS)
    pods[::10] = [objects.pod("owner", f"spare-{number:04}") for number in range(_CALLS // 10)]
    requests = ({"uid": "1", "namespace": pod["metadata"]["namespace"], "object": _unbound(pod)} for pod in pods)
    return [("/mutate", msgspec.json.encode({"request": request})) for request in requests]


def _filters(process: FedProcess) -> list[Call]:
    """The scheduler goes round the nodes, each time from where it stopped."""
    cluster = process.feed.cluster
    starts = cycle(range(0, len(cluster.nodes), _NAMES_PER_CALL))
    return [
        ("/filter", msgspec.json.encode({"Pod": _unbound(pod), "NodeNames": cluster.nodes[at : at + _NAMES_PER_CALL]}))
        for pod, at in zip(cluster.sample_of_pods(_CALLS), starts, strict=False)
    ]


def _unbound(pod: Json) -> Json:
    return pod | {"spec": pod["spec"] | {"nodeName": ""}, "status": {}}


def _call(connection: HTTPSConnection, call: Call) -> float:
    """Returns the milliseconds that it took."""
    began = time.perf_counter()
    connection.request("POST", *call)
    response = connection.getresponse()
    body = response.read()
    if response.status != 200:
        raise SandboxError(f"{call[0]} answered {response.status}: {body[:200]!r}")
    return (time.perf_counter() - began) * 1e3


def _cpu_per_call(make_calls: Callable[[FedProcess], list[Call]], process: FedProcess) -> float:
    """As in a scheduler's cycle, a pod changes before each call, and its node has to be worked out again."""
    calls = make_calls(process)
    events = _events(process, len(calls))
    with closing(process.connect()) as connection:
        before = process.cpu_seconds()
        for call, event in zip(calls, events, strict=True):
            process.feed.send(*event)
            _call(connection, call)
        return (process.cpu_seconds() - before) / len(calls) * 1e6


def _events(process: FedProcess, count: int) -> list[tuple[str, Json]]:
    cluster = process.feed.cluster
    return [event for pod in cluster.sample_of_pods(count // 4) for event in cluster.life_of(pod)]


def _cpu_per_event(process: FedProcess) -> float:
    events = _events(process, _EVENTS)
    before = process.cpu_seconds()
    for event in events:
        process.feed.send(*event)
        time.sleep(_EVENT_PAUSE_SECONDS)
    process.wait_until_idle()
    return (process.cpu_seconds() - before) / len(events) * 1e6


def _relist(process: FedProcess, meanwhile: Callable[[], object]) -> None:
    process.feed.expire_watches()
    while not process.metric("berth_cache_relisting"):
        time.sleep(0.01)
    while process.metric("berth_cache_relisting"):
        meanwhile()


def _during_a_relist(what: str, process: FedProcess, calls: list[Call], repeats: int) -> Iterator[Figure]:
    with closing(process.connect()) as connection:
        upcoming = cycle(calls)

        def some_calls(count: int) -> list[float]:
            return [_call(connection, next(upcoming)) for _ in range(count)]

        def relisting() -> list[float]:
            latencies: list[float] = []
            _relist(process, lambda: latencies.extend(some_calls(50)))
            return latencies

        busy, quiet = alternate(repeats, relisting, partial(some_calls, _CALLS))
    for name, summary in (("median", median), ("p99", p99)):
        ours, theirs = ([summary(latencies) for latencies in side] for side in (busy, quiet))
        yield Figure(f"{what} during a relist, {name}", "ms", ours, "a call at rest", theirs)


def _start_up(process: FedProcess, reader: Client, repeats: int) -> Figure:
    def start() -> float:
        seconds = process.start()
        process.stop()
        return seconds

    ours, theirs = alternate(repeats, start, partial(process.feed.seconds_to_fetch, reader))
    return Figure("Controllers' start-up to a synced cache, at 5,000 nodes", "s", ours, FETCHING, theirs, at_most=3)
