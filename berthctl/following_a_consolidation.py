"""Following a Consolidation that runs once, drain by drain."""

from contextlib import suppress

from berth.api import outcome
from berth.api.consolidation import READY, Consolidation, ConsolidationStatus, PlanSummary
from berth.api.drain import NodeDrain
from berth.api.meta import find_condition
from berth.api.outcome import Outcome
from berth.consolidate.once import emptied_by
from berth.consolidate.rounds import drains_of
from berth.kube.cache import Cache
from berth.kube.errors import NotFound
from berthctl.following import Dismissed
from berthctl.following_a_drain import DrainFollower, Silence
from berthctl.planning import with_its_bound
from berthctl.render.terminal import Progress, count_of, say
from berthctl.sources.session import Session, wait_for

_WAITS = ("Waiting", "Paused", "OutsideWindow")


def follow_consolidation(
    session: Session, cache: Cache, started: Consolidation
) -> tuple[ConsolidationStatus, list[Outcome], list[str]]:
    """Returns its last status, the pods' outcomes and the nodes that were freed. Ctrl-C aborts it."""
    last, followed, rows = started, dict[str, NodeDrain](), list[Outcome]()
    silence, is_gone, said = Silence(session), False, set[str]()

    def next_drain() -> NodeDrain | None:
        nonlocal last, is_gone
        with cache.reading() as snapshot:
            current = snapshot[Consolidation].get(started.key)
            is_gone, last = current is None and last is not started, current or last
            drains = drains_of(started, snapshot)
        if find_condition(last.status.conditions, READY).reason in _WAITS and last.status.message not in said:
            said.add(last.status.message)
            say(f"consolidation/{last.name}: {last.status.message}", aside=True)
        return next((drain for drain in drains if drain.uid not in followed), None)

    try:
        while wait_for(lambda: next_drain() or last.ended or is_gone or silence.has_lasted(), None):
            if (drain := next_drain()) is None:
                break
            say("Planning the rest again" if followed else _announcement(last.status.plan), aside=True)
            with Progress("NODE OR POD") as progress:
                (follower := DrainFollower(session, cache, drain, progress)).to_the_end()
            followed[drain.uid] = follower.drain
            rows += (row for row in follower.rows() if row.result != outcome.IGNORED)
            if follower.interrupted:  # Its drain may have ended just before it could be aborted.
                _abort(last, session)
            if not (follower.drain.ended or follower.gone):
                break
    except KeyboardInterrupt as interrupt:
        if not isinstance(interrupt, Dismissed):
            _abort(last, session)
            return last.status, rows, _freed(followed)
    if not (last.ended or is_gone):
        say(f"consolidation/{last.name} goes on. The same command attaches again", aside=True)
    return last.status, rows, _freed(followed)


def _abort(consolidation: Consolidation, session: Session) -> None:
    with suppress(NotFound):
        session.client.patch(consolidation, {"spec": {"once": {"abort": True}}})


def _announcement(plan: PlanSummary) -> str:
    return f"Freeing {count_of(len(plan.nodes), 'node')}, by {with_its_bound(plan.moves, plan.fewest_moves)}"


def _freed(drains: dict[str, NodeDrain]) -> list[str]:
    return [node for drain in drains.values() for node in emptied_by(drain)]
