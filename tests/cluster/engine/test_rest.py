from tests.support import make
from tests.support.read import condition


def test_controllers_that_look_at_everything_again_write_nothing(cluster):
    cluster.add_nodes(a=2)
    held = cluster.reserve(make.reservation("held"))
    hopeless = cluster.create(make.reservation("hopeless", cpu=100))
    cluster.until(hopeless, lambda it: "Insufficient" in condition(it, "Scheduled").get("message", ""))
    settled = {each["metadata"]["name"] for each in (held, hopeless, *cluster.holds())}

    with cluster.down("controllers"):
        before = len(cluster.writes())
    cluster.reserve(make.reservation("later"))  # Queued behind the others, so they have had their turn.

    written = {write["objectRef"].get("name") for write in cluster.writes()[before:]}
    assert "later" in written
    assert not written & settled
