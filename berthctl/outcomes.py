"""What became, or would become, of each pod: the table that `drain` and `migrate` end with."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import msgspec

from berth.api.job import CHECKED, EVICT_DIRECTLY, SUCCEEDED, PodMigrationJob
from berth.api.meta import Reference
from berth.rules.moves.verdict import Verdict
from berthctl.terminal.output import is_data, print_data, print_table, say

MOVED, EVICTED, STAYED, FAILED, IGNORED = "moved", "evicted", "stayed", "failed", "ignored"
STOPPED, RELEASED, UNFINISHED = "stopped", "released", "unfinished"
WOULD_MOVE, WOULD_EVICT, BLOCKED = "would move", "would evict", "blocked"
_SHORTFALLS = (STAYED, FAILED, UNFINISHED, BLOCKED)


class Outcome(msgspec.Struct, rename="camel"):
    namespace: str
    pod: str
    node: str
    result: str
    reason: str = ""
    mode: str = ""
    destination: str = ""
    new_pod: str = ""
    gap: bool | None = None
    """Whether its workload is, or would be, without a Ready pod for a time."""
    job: str = ""
    unchecked: str = ""

    @classmethod
    def of(cls, pod: Reference, node: str, result: str, reason: str = "") -> "Outcome":
        return cls(pod.namespace, pod.name, node, result, reason)


def of_job(job: PodMigrationJob, node: str, why_direct: str = "") -> Outcome:
    status, outcome = job.status, Outcome.of(job.spec.pod_ref, node, UNFINISHED, job.status.message)
    outcome.mode, outcome.job = job.move.mode, job.name
    if status.phase == SUCCEEDED and job.move.mode == EVICT_DIRECTLY:
        outcome.result, outcome.reason = EVICTED, _directly(why_direct)
    elif status.phase == SUCCEEDED:
        outcome.result, outcome.reason, outcome.destination = MOVED, "", status.node_name
    elif status.completion_time:
        outcome.result = FAILED if job.move.evict_time else STOPPED if status.reason == "MissingPod" else STAYED
    outcome.gap = job.move.gap and job.move.evict_time is not None
    if job.move.evict_time:
        outcome.unchecked = job.condition(CHECKED).message
    if status.pod_ref and outcome.result != STAYED:
        outcome.new_pod = status.pod_ref.name
    return outcome


def of_verdict(pod: Reference, node: str, verdict: Verdict, why_direct: str = "") -> Outcome:
    outcome = Outcome(pod.namespace, pod.name, node, WOULD_MOVE, mode=verdict.mode, gap=False)
    if verdict.obstacle:
        outcome.result, outcome.reason = BLOCKED, verdict.obstacle.message
        return outcome
    if verdict.mode == EVICT_DIRECTLY:
        outcome.result, outcome.reason = WOULD_EVICT, _directly(why_direct)
    outcome.destination, outcome.gap = verdict.destination, verdict.gap
    outcome.unchecked = "; ".join(verdict.unchecked)
    return outcome


def _directly(why: str) -> str:
    return f"directly, without room: {why}" if why else "directly, without room"


def report(outcomes: Sequence[Outcome], output: str | None, *, dry_run: bool) -> bool:
    """Prints them, and tells whether all is well."""
    complete = not any(outcome.result in _SHORTFALLS for outcome in outcomes)
    if is_data(output):
        print_data({"dryRun": dry_run, "complete": complete, "pods": outcomes}, output)
        return complete
    columns: dict[str, Callable[[Outcome], str]] = {
        "POD": lambda o: f"{o.namespace}/{o.pod}",
        "FROM": lambda o: o.node,
        "RESULT": lambda o: o.result,
        "MODE": lambda o: o.mode,
        "TO (ESTIMATE)" if dry_run else "TO": lambda o: o.destination,
        **({"GAP": lambda o: "yes" if o.gap else "no"} if dry_run else {}),
        **({"NEW POD": lambda o: o.new_pod, "JOB": lambda o: o.job} if output == "wide" else {}),
        "REASON": lambda o: o.reason,
    }
    if outcomes:
        print_table(list(columns), ([cell(outcome) for cell in columns.values()] for outcome in outcomes))
    for what, pods in _remarks(outcomes, dry_run=dry_run).items():
        more = f" and {len(pods) - 3} more" if len(pods) > 3 else ""
        say(f"{', '.join(pods[:3])}{more}: {what}")
    counts = Counter(outcome.result for outcome in outcomes)
    say(", ".join(f"{count} {result}" for result, count in sorted(counts.items())) or "no pods to move")
    return complete


def _remarks(outcomes: Sequence[Outcome], *, dry_run: bool) -> dict[str, list[str]]:
    remarks = defaultdict(list)
    for outcome in outcomes:
        if outcome.gap and not dry_run:
            remarks["had a gap in service"].append(f"{outcome.namespace}/{outcome.pod}")
        if outcome.unchecked:
            remarks[f"not checked: {outcome.unchecked}"].append(f"{outcome.namespace}/{outcome.pod}")
    return remarks
