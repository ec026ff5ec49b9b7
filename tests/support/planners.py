"""Running each planner on a stage, and reading its plan."""

from berth.api import keys
from berth.api.config import Config, RebalanceConfig
from berth.api.schemas.policy import read_policy
from berth.model.lookups import Figures, Reading
from berth.plan.consolidation import plan_consolidation
from berth.plan.making_room import plan_room
from berth.plan.packing import Effort
from berth.plan.wishes import Wishes
from berth.rebalance.cycle import Cycle
from tests.support import make

KEPT = {keys.DO_NOT_DISRUPT: "true"}
GATED = {"schedulingGates": [{"name": "example.com/queue"}]}
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def plan(stage, measured=None, only=None, **wishes):
    nodes = only or [node.name for node in stage.snapshot.nodes]
    use = {f"default/{name}": {"cpu": cpu} for name, cpu in (measured or {}).items()}
    return plan_consolidation(stage.snapshot, Wishes(nodes, **wishes), stage.now, Config(), Effort(6), use)


def moves(found):
    return {move.pod.name: move.destination for move in found.moves}


def pins(found):
    return {each.node: "; ".join(each.reasons) for each in found.pinned}


def anchor(stage, node, cpu="1m"):
    stage.make_ready(stage.add(make.pod(f"anchor-{node}", cpu, nodeName=node)))


def room_for(stage, *waiting, **how):
    return plan_room(waiting, stage.snapshot, stage.now, Config(), Effort(6), {}, **how)


def cycle(stage, allow_gap=False, measured=None, figures=None, **strategies):
    """By pod, its candidate."""
    policy, config = read_policy(make.policy(**strategies)), Config(rebalance=RebalanceConfig(allow_gap=allow_gap))
    use = {f"default/{name}": {"cpu": cpu} for name, cpu in (measured or {}).items()}
    readings = {node: [Reading(stage.now, stage.now, {"cpu": cpu})] for node, cpu in (figures or {}).items()}
    asked = dict.fromkeys(policy.measurements, Figures(readings, use))
    run, found = Cycle(policy, stage.snapshot, stage.now, config, asked, use), {}
    for candidate in run.candidates(lambda _: False):
        found[candidate.pod.name] = candidate
        if not candidate.refusal:
            run.accept(candidate)
    return found


def going(candidates):
    return {name: each.verdict.destination for name, each in candidates.items() if not each.refusal}
