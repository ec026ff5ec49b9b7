"""A drained node is kept out of external load balancers."""

import pytest

from berth.api import keys
from tests.support import make


def exclusion(stage):
    return stage.snapshot.nodes.get("a").labels.get(keys.EXCLUDE_FROM_LOAD_BALANCERS)


@pytest.mark.parametrize("own", [None, ""])
@pytest.mark.parametrize("deleted", [False, True])
def test_it_lasts_from_the_last_pod_to_the_uncordon_and_only_berths_own_is_removed(stage, own, deleted):
    node, pod = stage.snapshot.nodes.get("a"), stage.serving(kind="StatefulSet")
    stage.patch(node, metadata={"labels": {keys.EXCLUDE_FROM_LOAD_BALANCERS: own}})
    drain = stage.add(make.drain("a", keepCordoned=True))
    assert exclusion(stage) == own
    stage.play_out(stage.job_for(pod))
    if deleted:
        stage.delete(drain)
    assert exclusion(stage) == ("berth" if own is None else own)
    stage.patch(node, spec={"unschedulable": None})
    assert exclusion(stage) == own


def test_a_node_that_keeps_pods_is_not_excluded(stage):
    stage.serving()
    drain = stage.add(make.drain("a", podSelector=make.selector("other")))
    assert (stage[drain].status.phase, exclusion(stage)) == ("Succeeded", None)
