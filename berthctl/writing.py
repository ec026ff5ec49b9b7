"""Writes of a command that must go on past one that is refused."""

import time
from collections.abc import Callable, Iterable, Sequence

from berth.cluster.client import Client
from berth.cluster.errors import ClusterError
from berth.engine.executor import Executor, is_outdated
from berth.engine.writes import write_in
from berth.rules.plan import Action

ROUND_SECONDS = 0.3
_PATIENCE_SECONDS = 5
_LEAST_ROUNDS = 3


class Writer:
    def __init__(self, client: Client, command: str) -> None:
        self._executor = Executor.for_command(client, command)
        self._refusals: dict[str, str] = {}

    def refusal_of(self, uid: str) -> str:
        """Why a write to the object failed, when writes to it were last tried; empty if none did."""
        return self._refusals.get(uid, "")

    def apply(self, actions: Sequence[Action]) -> bool:
        """Whether all went through. It stops at an object that has changed: the next round will see how."""
        versions: dict[str, str] = {}
        writes = [write_in(action) for action in actions]
        for uid in {write.target.uid for write in writes if write}:
            self._refusals.pop(uid, None)
        complete = True
        for action, write in zip(actions, writes, strict=True):
            try:
                self._executor.step(action, versions)
            except ClusterError as error:
                if is_outdated(error):
                    return False
                complete = False
                if write:
                    self._refusals[write.target.uid] = f"cannot {write}: {error}"
        return complete

    def until_none_left(self, due: Callable[[], Iterable[Sequence[Action]]]) -> list[str]:
        """Asks again and again which writes are due. Returns why some still are, once they have stopped dwindling."""
        fewest: int | None = None
        since, rounds = 0.0, 0
        while plans := [actions for actions in due() if actions]:
            if fewest is None or len(plans) < fewest:
                fewest, since, rounds = len(plans), time.monotonic(), 0
            elif rounds >= _LEAST_ROUNDS and time.monotonic() > since + _PATIENCE_SECONDS:
                writes = (write for actions in plans for write in map(write_in, actions) if write)
                whys = (self.refusal_of(w.target.uid) or f"cannot {w}: it keeps changing" for w in writes)
                return list(dict.fromkeys(whys))
            done = [self.apply(actions) for actions in plans]
            rounds += 1
            if rounds > 1 or not all(done):
                time.sleep(ROUND_SECONDS)
        return []
