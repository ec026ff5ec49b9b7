import gc

import pytest

from tests.support.cast import Cast

# These download Helm or promtool, or build a wheel.
_SLOW = ("manifests/test_chart.py", "manifests/test_alerts.py::test_promtool_agrees", "test_packaging.py")
_QUICK_SEEDS = 3


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: a long search, a download or a build; `make quick` leaves it out")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that is repeated for many seeds is quick only for the first few."""
    for item in (item for item in items if item.nodeid.startswith("tests/unit/")):
        seed = item.callspec.params.get("seed", 0) if hasattr(item, "callspec") else 0
        if seed >= _QUICK_SEEDS or item.nodeid.removeprefix("tests/unit/").startswith(_SLOW):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection walks every module and test item.


@pytest.fixture
def stage():
    return Cast()
