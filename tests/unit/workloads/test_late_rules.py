"""Rules that a pod gets after its creation, or only in a real one, and that a dry run therefore lacks."""

import pytest

from berth.api import keys
from berth.plan.audit.auditing import audit_nodes
from berth.plan.drain_pods import DrainOptions
from berthctl.forecasting import forecast_drain
from tests.support import make

GATED = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
SPOT = {"flavor": "spot"}
TAINT = {"key": "flavor", "effect": "NoSchedule"}


def forecast(stage):
    return forecast_drain(stage.snapshot, DrainOptions(("a",)), stage.config, stage.now)[0]


@pytest.mark.parametrize("gates", [GATED, {}])
@pytest.mark.parametrize("rule", [{"nodeSelector": SPOT}, {"affinity": make.only_on("flavor", "spot")}])
def test_the_replacement_is_taken_to_get_them_too(stage, gates, rule):
    stage.patch(stage.add_node("c", 2, SPOT), spec={"taints": [TAINT]})
    pod = stage.patch(stage.serving(), spec=rule | {"tolerations": [TAINT | {"operator": "Exists"}]})
    stage.preview(pod, **gates)
    assert forecast(stage).destination == "c"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"nodeSelector": {"flavor": "old"}}, {"nodeSelector": SPOT}),
        ({"affinity": make.only_on("flavor", "old")}, {"affinity": make.only_on("flavor", "spot")}),
    ],
)
def test_where_the_dry_run_has_a_rule_of_its_own_that_counts(stage, old, new):
    stage.add_node("c", 2, SPOT)
    stage.preview(stage.patch(stage.serving(), spec=old), **new)
    assert forecast(stage).destination == "c"


def test_a_toleration_alone_is_not_counted_on(stage):
    stage.patch(stage.snapshot.nodes.get("b"), spec={"taints": [TAINT]})
    stage.preview(stage.patch(stage.serving(), spec={"tolerations": [TAINT | {"operator": "Exists"}]}))
    assert forecast(stage).result == "blocked"


def test_nothing_is_held_where_a_gates_owner_picks_the_node(stage):
    pod = stage.patch(stage.serving(), spec={"nodeSelector": {make.HOST: "a"}})
    stage.preview(pod, **GATED)
    job = stage.move(pod)
    assert (job.status.phase, "chooses its node" in job.status.message, stage.holds()) == ("Failed", True, [])


def test_a_pod_that_kueue_has_placed_is_not_stranded_by_kubectl(stage):
    stage.patch(
        stage.serving(annotations={keys.KUEUE_REQUIRED_TOPOLOGY: "rack"}), spec={"nodeSelector": {make.HOST: "a"}}
    )
    (finding,) = audit_nodes(stage.snapshot, ["a"], stage.now, stage.config).nodes[0].pods
    assert (finding.kubectl, finding.berth) == ("down", "stays")


def test_a_surge_under_kueue_names_the_quota_that_it_takes_on_trust(stage):
    stage.serving(labels={keys.KUEUE_MANAGED: "true"})
    assert "Kueue has the quota to admit a second copy" in forecast(stage).unchecked
