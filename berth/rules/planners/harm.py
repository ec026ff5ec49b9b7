"""What a move costs its workload. A planner chooses its own pods, so it needs consent for any such cost."""

from berth.api.pod import Pod
from berth.rules.moves.verdict import Verdict
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.succession import restarts_work

CONSENT = "--allow-gap"


def harm_of(pod: Pod, verdict: Verdict, snapshot: Snapshot) -> str:
    """Empty if the move is neither a gap in service nor a restart of work."""
    if restarts_work(pod, snapshot):
        return f"Pod {pod.key} cannot move without restarting its work"
    return f"Pod {pod.key} cannot move without a gap in service" if verdict.gap else ""
