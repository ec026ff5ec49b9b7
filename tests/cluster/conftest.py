import pytest

from tests.support.devices import assert_guarded_and_gone, claim_template, device_class


@pytest.fixture
def gpus(cluster):
    cluster.create_all([device_class(), claim_template()])
    yield cluster
    assert_guarded_and_gone(cluster)
