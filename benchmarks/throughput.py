"""What Berth costs the pods that have nothing to do with it."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from benchmarks import objects, usage
from benchmarks.do_nothing import in_place_of, without
from benchmarks.figures import Figure, alternate
from benchmarks.live import Live
from benchmarks.run import Run
from berth.api.meta import Json
from berth.api.pod import Pod
from sandbox.cluster import Sandbox
from sandbox.errors import SandboxError

_NODES = 1000
_RESERVATIONS = 200
_PODS = 2000
_UNLIMITED = 10**6
_UNIT = "pods/s"

Setting = Callable[[], AbstractContextManager[object]]


def measure(run: Run) -> Iterator[Figure]:
    with run.sandbox(extender=True) as sandbox:
        live = Live(sandbox)
        live.add_nodes(objects.node(f"node-{number}", number % 3) for number in range(_NODES))
        live.reserve(objects.reservation(f"spare-{number}") for number in range(_RESERVATIONS))
        # The simulated kubelet would take CPU from both sides alike, and so hide their difference.
        for name in ("kubelet", "kube-scheduler"):
            sandbox.processes.stop(name)
        extended = sandbox.berth.scheduler_configuration()
        plain: Json = extended | {"extenders": []}

        def creating(setting: Setting) -> Callable[[], float]:
            return partial(_creation_rate, live, setting)

        def scheduling(configuration: Json, setting: Setting) -> Callable[[], float]:
            return partial(_scheduling_rate, live, configuration, setting)

        idle_extender = partial(in_place_of, "extender", sandbox)
        ours, idle = alternate(
            run.repeats,
            scheduling(extended, partial(_answering, sandbox, "extender", "/prioritize")),
            scheduling(extended, idle_extender),
        )
        yield Figure("Scheduling, with the extender", _UNIT, ours, "an extender that does nothing", idle, at_least=0.95)

        no_extender, no_berth = partial(without, sandbox, "extender"), partial(without, sandbox, *sandbox.berth.parts)
        ours, alone = alternate(run.repeats, scheduling(plain, no_extender), scheduling(plain, no_berth))
        yield Figure("Scheduling, without the extender", _UNIT, ours, "no Berth", alone, at_least=0.9)
        yield Figure("Scheduling, with an extender that does nothing", _UNIT, idle, "no Berth", alone)

        ours, idle = alternate(
            run.repeats,
            creating(partial(_answering, sandbox, "webhook", "/mutate")),
            creating(partial(in_place_of, "webhook", sandbox)),
        )
        yield Figure("Creating pods", _UNIT, ours, "a webhook that does nothing", idle, at_least=0.9)


@contextmanager
def _answering(sandbox: Sandbox, part: str, route: str) -> Iterator[None]:
    """Both servers fail open, so one that was never called would look fast."""
    calls = partial(usage.metric, sandbox, part, "berth_call_duration_seconds_count", route=route)
    before = calls()
    yield
    sandbox.berth.health(part, "readyz")
    if (count := calls() - before) < _PODS:
        raise SandboxError(f"the {part} answered only {count:.0f} calls for {_PODS} pods")


def _create_pods(live: Live) -> None:
    live.create_all(Pod, (objects.pod(f"pod-{number}", f"app-{number // 10}") for number in range(_PODS)))
    live.until("the pods", lambda: len(live.pods()) == _PODS)


def _creation_rate(live: Live, setting: Setting) -> float:
    with setting():
        live.until_quiet()
        began = time.perf_counter()
        _create_pods(live)
        seconds = time.perf_counter() - began
    live.remove_pods()
    return _PODS / seconds


def _scheduling_rate(live: Live, configuration: Json, setting: Setting) -> float:
    """The pods wait for a scheduler that starts afresh, and are timed from the first binding to the last."""
    _create_pods(live)
    with setting():
        live.until_quiet()
        live.sandbox.plane.start_scheduler(configuration, _UNLIMITED)
        live.until("the pods to be bound", lambda: len(live.bound_at) == _PODS)
        live.sandbox.processes.stop("kube-scheduler")
    seconds = max(live.bound_at.values()) - min(live.bound_at.values())
    live.remove_pods()
    return (_PODS - 1) / seconds
