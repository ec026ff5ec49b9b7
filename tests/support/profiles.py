"""The owners and labels of operators' pods, and configurations with profiles."""

from berth.api.schemas.config import read_config
from berth.plan.audit.auditing import audit_nodes
from berth.plan.drain_pods import DrainOptions
from berthctl.forecasting import forecast_drain, forecast_roll
from tests.support import make
from tests.support.cast import Cast
from tests.support.objects import typed

INSTANCE_MANAGER = "longhorn.io/v1beta2", "InstanceManager"
MACHINE = "kubevirt.io/v1", "VirtualMachineInstance"
POD_SET = "core.strimzi.io/v1beta2", "StrimziPodSet"
POSTGRES = "postgresql.cnpg.io/v1", "Cluster"
WORKFLOW = "argoproj.io/v1alpha1", "Workflow"
ROLLOUT = "argoproj.io/v1alpha1", "Rollout"
CLONE_SET = "apps.kruise.io/v1alpha1", "CloneSet"
RAY_CLUSTER = "ray.io/v1", "RayCluster"
SPILO = {"application": "spilo"}
GROUP = {"leaderworkerset.sigs.k8s.io/name": "llm", "leaderworkerset.sigs.k8s.io/group-index": "0"}


def stage_with(behavior, match=None, **keys):
    profile = {"name": "mine", "match": match or {"ownerKind": "Thing"}, "behavior": behavior, **keys}
    return Cast(read_config({"workloads": [profile]}))


def owned_by(stage, obj, owner, name="above"):
    reference = {"apiVersion": owner[0], "kind": owner[1], "name": name, "uid": name, "controller": True}
    return stage.patch(obj, metadata={"ownerReferences": [reference]})


def forecast(stage, nodes="a", **options):
    """By pod, its row in a dry run."""
    chosen = DrainOptions(tuple(nodes), **options)
    if not chosen.rolls:
        return {row.pod: row for row in forecast_drain(stage.snapshot, chosen, stage.config, stage.now)}
    spec = {"mode": chosen.mode, "force": chosen.force, "ignoreMovePolicies": chosen.ignore_move_policies}
    return {row.pod: row for row in reversed(whole_run(stage, *nodes, **spec)[0])}


def whole_run(stage, *nodes, **spec):
    """The rows and the summary of a rolling drain's dry run."""
    drain = typed(make.drain(*nodes, strategy="Rolling", **spec))
    assert not drain.problem
    return forecast_roll(stage.snapshot, drain, nodes, stage.config, stage.now)


def audited(stage, node="a"):
    return {row.pod: row for row in audit_nodes(stage.snapshot, [node], stage.now, stage.config).nodes[0].pods}


def rows(stage, drain):
    return {row.pod: row for row in stage[drain].status.pods}


def phases(stage, drain):
    return [state.phase for state in stage[drain].status.nodes]


def cordoned(stage):
    return "".join(sorted(node.name for node in stage.snapshot.nodes if node.spec.unschedulable))


def allow(stage, budget):
    return stage.patch(budget, status={"disruptionsAllowed": 1, "desiredHealthy": 0})


def unready(stage, name):
    return stage.patch(stage.snapshot.pods.get(f"default/{name}"), status={"conditions": []})


def shared_claim(stage):
    stage.add(make.volume("data"))
    stage.add(make.claim("data", volumeName="data"), {"phase": "Bound"})
    return make.mounts("data")
