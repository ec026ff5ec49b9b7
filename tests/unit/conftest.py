import pytest

from tests.support.cast import Cast


@pytest.fixture
def stage():
    return Cast()
