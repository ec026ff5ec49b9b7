import secrets

import pytest

from berth.kube.errors import ClusterError
from tests.e2e.scene import Scene
from tests.e2e.target import Target, Unfit

_TARGET = pytest.StashKey()


def pytest_addoption(parser):
    group = parser.getgroup("e2e")
    group.addoption("--kubeconfig", help="of a spare cluster: the suite installs Berth, and drains nodes")
    group.addoption("--image", help="Berth's image, as that cluster's nodes can pull it")
    group.addoption("--configure-scheduler", help="a program that gives the scheduler the files in a folder")
    group.addoption("--brief", action="store_true", help="fewer rounds and variants, for CI")


def pytest_configure(config):
    config.addinivalue_line("markers", "not_brief: left out by --brief, since CI has a test much like it")


def pytest_runtest_setup(item):
    if item.config.option.brief and item.get_closest_marker("not_brief"):
        pytest.skip("left out by --brief")


def pytest_sessionstart(session):
    options = session.config.option
    if not (options.kubeconfig and options.image):
        raise pytest.UsageError("name a cluster with --kubeconfig=FILE and --image=IMAGE, or run `make e2e`")
    try:
        session.config.stash[_TARGET] = Target(options.kubeconfig, options.image, options.configure_scheduler)
    except (Unfit, ClusterError) as error:
        raise pytest.UsageError(str(error)) from error


def pytest_report_header(config):
    target = config.stash[_TARGET]
    return f"cluster: {target.client.configuration.host}, with the nodes {', '.join(target.nodes)}"


@pytest.fixture(scope="session")
def target(pytestconfig):
    target = pytestconfig.stash[_TARGET]
    yield target
    if target.installed:
        target.remove()


@pytest.fixture
def scene(target):
    """Berth installed as the manual says, and a namespace of the test's own."""
    if not target.installed:
        target.install()
    scene = Scene(target, f"berth-e2e-{secrets.token_hex(3)}")
    yield scene
    print(scene.shell("kubectl get pods -A -o wide; kubectl get podmigrationjobs,reservations || true"))
    scene.clear()
