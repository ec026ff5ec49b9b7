import itertools
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from sandbox import defaults
from sandbox.cluster import Options, running
from tests.support.cluster import Cluster
from tests.support.history import History
from tests.support.view import path_of

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

collect_ignore = ["browser", "e2e"]  # They run only when named: one needs chromium, the other real nodes.

_numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--kubernetes", default=defaults.KUBERNETES, help="the control plane's version")


def pytest_configure(config):
    config.addinivalue_line("markers", "soak: a long run, for `make soak`")
    config.addinivalue_line("markers", "both_ways: run with and without the extender")
    config.addinivalue_line("markers", "with_extender: run with the extender; the default is without")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_ways"):
        metafunc.parametrize("extender", [False, True], ids=["plain", "extender"])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that need the same control plane run together, since only one runs at a time."""

    def control_plane(item):
        if "cluster" not in item.fixturenames:
            return 3 if {"own_sandbox", "disposable_cluster"} & set(item.fixturenames) else 0
        params = getattr(item, "callspec", None) and item.callspec.params
        return 2 if (params and params.get("extender")) or item.get_closest_marker("with_extender") else 1

    items.sort(key=control_plane)
    slow = Path(__file__).with_name("soak.txt").read_text().splitlines()
    for item in (item for item in items if item.name in slow):
        item.add_marker(pytest.mark.soak)


class SharedSandbox:
    def __init__(self, folders, kubernetes):
        self._folders = folders
        self._kubernetes = kubernetes
        self._stack = ExitStack()
        self._running = None

    def get(self, extender):
        if self._running is None or self._running[0] != extender:
            self.stop()
            folder = self._folders.mktemp("sandbox")
            config = folder / "config.yaml"
            config.write_text("{}\n")
            box = self._stack.enter_context(running(folder, Options(0, extender, self._kubernetes, config)))
            history = History(
                box.client,
                {
                    kind: path_of(kind)
                    for kind in ("Pod", "Node", "Reservation", "PodMigrationJob", "NodeDrain", "ResourceClaim")
                },
            )
            self._stack.callback(history.close)
            self._running = extender, box, history, config
        return self._running[1:]

    def stop(self):
        self._running = None
        self._stack.close()


@pytest.fixture(scope="session")
def kubernetes(request):
    return request.config.getoption("--kubernetes")


@pytest.fixture(scope="session")
def shared_sandbox(tmp_path_factory, kubernetes):
    shared = SharedSandbox(tmp_path_factory, kubernetes)
    yield shared
    shared.stop()


@pytest.fixture
def own_sandbox(shared_sandbox):
    """For tests that start a control plane themselves."""
    shared_sandbox.stop()


@pytest.fixture
def extender(request):
    return request.node.get_closest_marker("with_extender") is not None


@pytest.fixture
def disposable_cluster(shared_sandbox):
    """For tests that leave Berth unfit for the next."""
    yield Cluster(*shared_sandbox.get(False), f"test-{next(_numbers)}")
    shared_sandbox.stop()


@pytest.fixture
def cluster(shared_sandbox, extender):
    """A cluster with no nodes and no pods, and a namespace of the test's own."""
    box, history, config = shared_sandbox.get(extender)
    history.clear()
    cluster = Cluster(box, history, config, f"test-{next(_numbers)}")
    yield cluster
    try:
        cluster.clear()
        cluster.configure()
    except BaseException:
        shared_sandbox.stop()
        raise
    for part, log in cluster.logs().items():
        print(f"--- {part}\n{log[-6000:]}")
        assert "traceback" not in log.lower()
        # An API server that is starting refuses everybody until it has read its roles.
        assert "is forbidden: User" not in log or "cannot reach" in log, "the shipped RBAC lacks a right"
