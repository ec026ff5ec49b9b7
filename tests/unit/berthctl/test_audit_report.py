import pytest

from berth.plan.audit.findings import PodFinding
from berthctl.render.audit import WorkloadRow
from berthctl.render.terminal import money
from tests.support import make
from tests.support.commands import berth


def test_a_workloads_row_has_each_fix_and_each_outcomes_reason_once():
    def on(node, kubectl, reason, fix):
        return node, PodFinding("shop", f"web-{node}", "Deployment/web", kubectl, "no gap", reason, fix)

    row = WorkloadRow.of(
        [
            on("a", "down", "It is alone", "Add a replica. Raise the quota."),
            on("b", "stranded", "No room", "Add a node like b. Raise the quota."),
            on("c", "stranded", "No room", "Add a node like c."),
        ]
    )

    assert row.reasons == ["On node b: No room.", "On node a: It is alone."]
    assert row.fixes == ["Add a node like b.", "Raise the quota.", "Add a node like c.", "Add a replica."]


def test_the_summary_names_the_worst_workload_and_its_fix(stage):
    stage.serving("lone")
    stage.make_ready(stage.add(make.pod("bare", nodeName="b"), namespace="lab"))

    assert (
        "Start with Pod lab/bare, which fares worst. Run it under" in berth("audit --from -", stage.manifests()).stdout
    )
    said = berth("audit b -n default --from -", stage.manifests()).stdout
    assert "1 of the cluster's 2 nodes" in said
    assert "Do not count on kubectl drain to empty node b without harm." in said


@pytest.mark.parametrize(
    ("fields", "safe_with"),
    [
        ({}, ["kubectl", "berth"]),
        ({"tolerations": [{"operator": "Exists"}]}, ["berth"]),
        ({"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}, []),
    ],
)
def test_a_node_is_not_called_safe_if_a_pod_comes_back_or_loses_data(stage, fields, safe_with):
    stage.serving(replicas=2, node=["a", "b"], **fields)

    said = " ".join(berth("audit a --from -", stage.manifests()).stdout.split())

    assert [tool for tool in ("kubectl", "berth") if f"{tool} drain would empty node a" in said] == safe_with


@pytest.mark.parametrize("command", ["drain a", "drain a --detach", "consolidate"])
def test_a_page_of_a_real_run_is_refused_before_any_connection(command):
    assert "needs --dry-run" in berth(f"{command} -o html --kubeconfig=/nonexistent", status=2).stderr


def test_prices_have_two_decimals_unless_they_need_more():
    assert list(map(money, (1234.5, 2, 0.5, 0.096, 0.0042, 0))) == [
        "1,234.50",
        "2.00",
        "0.50",
        "0.096",
        "0.0042",
        "0.00",
    ]
