"""What became, or would become, of each pod: the table that `drain` and `migrate` end with."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from berth.api.job import EVICT_DIRECTLY
from berth.api.meta import Json
from berth.api.outcome import BLOCKED, SHORTFALLS, WOULD_EVICT, WOULD_MOVE, Outcome
from berth.drain.status import direct_eviction_reason
from berth.plan.forecast import Move
from berthctl.render.terminal import is_data, print_data, print_table, say, some_of

_NOT_CHECKED = "not checked: "


def of_move(move: Move, why_direct: str = "") -> Outcome:
    pod, destination, verdict = move
    outcome = Outcome(pod.namespace, pod.name, pod.node, WOULD_MOVE, mode=verdict.mode, gap=False)
    if verdict.obstacle:
        outcome.result, outcome.reason = BLOCKED, verdict.obstacle.message
        return outcome
    if verdict.mode == EVICT_DIRECTLY:
        outcome.result, outcome.reason = WOULD_EVICT, direct_eviction_reason(why_direct)
    outcome.destination, outcome.gap, outcome.unchecked = destination, verdict.gap, "; ".join(verdict.unchecked)
    return outcome


def is_complete(outcomes: Sequence[Outcome]) -> bool:
    return not any(outcome.result in SHORTFALLS for outcome in outcomes)


def report(
    outcomes: Sequence[Outcome], output: str | None, *, dry_run: bool, complete: bool = True, plan: Json | None = None
) -> bool:
    """Prints the outcomes, and returns whether all is well. Pass `complete=False` for a failure that no pod shows.

    `plan` has further data, from a command that has chosen the destinations itself.
    """
    complete = complete and is_complete(outcomes)
    if is_data(output):
        print_data({"dryRun": dry_run, "complete": complete, **(plan or {}), "pods": outcomes}, output)
        return complete
    columns: dict[str, Callable[[Outcome], str]] = {
        "POD": lambda o: o.key,
        "FROM": lambda o: o.node,
        "RESULT": lambda o: o.result,
        "MODE": lambda o: o.mode,
        "TO (ESTIMATE)" if dry_run and not plan else "TO": lambda o: o.destination,
        "GAP": _gap,
        **({"NEW POD": lambda o: o.new_pod, "JOB": lambda o: o.job} if output == "wide" else {}),
        "REASON": lambda o: o.reason,
    }
    if outcomes:
        print_table(list(columns), ([cell(outcome) for cell in columns.values()] for outcome in outcomes))
    for what, pods in _remarks(outcomes, dry_run=dry_run).items():
        say(f"{some_of(pods, 3)}: {what}")
    counts = Counter(outcome.result for outcome in outcomes)
    say(", ".join(f"{count} {result}" for result, count in sorted(counts.items())) or "no pods to move")
    return complete


def unchecked_in(forecast: Sequence[Outcome]) -> list[str]:
    remarks = _remarks(forecast, dry_run=True).items()
    return [f"for {some_of(pods, 3)}: {what.removeprefix(_NOT_CHECKED)}" for what, pods in remarks]


def _gap(outcome: Outcome) -> str:
    return f"{outcome.gap_seconds:g}s" if outcome.gap_seconds else "yes" if outcome.gap else "no"


def _remarks(outcomes: Sequence[Outcome], *, dry_run: bool) -> dict[str, list[str]]:
    remarks = defaultdict(list)
    for outcome in outcomes:
        if outcome.gap and not dry_run:
            remarks["had downtime"].append(outcome.key)
        if outcome.unchecked:
            remarks[_NOT_CHECKED + outcome.unchecked].append(outcome.key)
    return remarks
