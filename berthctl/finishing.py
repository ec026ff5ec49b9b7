"""For `pause` and `uninstall`: finishing moves without the controllers, and going on after refused writes."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from berth.api import keys
from berth.api.core import Namespace, Node
from berth.api.job import PodMigrationJob
from berth.api.meta import Object
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.workloads import WORKLOADS
from berth.engine.executor import Executor, is_outdated
from berth.engine.failures import write_in
from berth.kube.client import Client
from berth.kube.errors import ClusterError, NotFound
from berth.model.plan import Action
from berth.model.snapshot import Snapshot
from berth.move.unattended import Unfinished, unfinished_moves
from berth.reserve.taint import reopening
from berthctl.sources.session import wait_for

ROUND_SECONDS = 0.3
_PATIENCE_SECONDS = 5
_LEAST_ROUNDS = 3
_TO_BE_BOUND = timedelta(seconds=10)

T = TypeVar("T", bound=Object)

_FOR_THE_CONTROLLERS_SECONDS = 5
_NAMESPACED: tuple[type[Object], ...] = (Pod, *WORKLOADS.values())


class Writer:
    def __init__(self, client: Client, command: str) -> None:
        self._executor = Executor.for_command(client, command)
        self._refusals: dict[str, str] = {}

    def refusal_of(self, uid: str) -> str:
        """Why the last write to the object failed; empty if it succeeded."""
        return self._refusals.get(uid, "")

    def apply(self, actions: Sequence[Action]) -> bool:
        """Whether all writes succeeded. A conflict stops the rest, since the next round reads the object again."""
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
        """Applies the writes that are `due` until none is. If their number stops falling, returns why they fail."""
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


def list_own(client: Client, kind: type[T]) -> list[T]:
    """Lists one of Berth's own kinds, whose CRD may be gone already."""
    with suppress(NotFound):
        return client.list(kind)
    return []


def lift_taints(client: Client, writer: Writer, *, after_the_controllers: bool = False) -> list[str]:
    """Pods that are about to be bound get a moment to take their devices first. Returns why writes fail."""

    def still_needed() -> bool:
        tainted = {node.name for node in client.each(Node) if node.handover_taint}
        waiting = client.each(Pod, fieldSelector="spec.nodeName=") if tainted else ()
        return any(pod.destination in tainted and (after_the_controllers or not pod.gated) for pod in waiting)

    wait_for(lambda: not still_needed(), _TO_BE_BOUND)
    return writer.until_none_left(lambda: map(reopening, client.list(Node)))


class Finisher:
    def __init__(self, client: Client, writer: Writer) -> None:
        self._client = client
        self._writer = writer
        self._possible_since: dict[str, float] = {}
        self.snapshot = Snapshot()
        self.moves: list[Unfinished] = []
        self.other_gated: list[Pod] = []
        """The gated pods that are no part of `moves`. A gated keeper is not among them: it holds room."""

    def look(self) -> None:
        # Pods are read before jobs, so that the job behind each gated pod is seen too.
        gated = [pod for pod in self._client.each(Pod, fieldSelector="spec.nodeName=") if pod.gated and pod.active]
        self.snapshot = self._read(gated)
        self.moves = unfinished_moves(self.snapshot, datetime.now(UTC))
        replacements = {move.replacement.uid for move in self.moves if move.replacement}
        latest = (self.snapshot.pod(pod.reference) for pod in gated if pod.uid not in replacements)
        self.other_gated = [pod for pod in latest if pod and pod.gated and not pod.hold_role]

    def step_in(self, moves: Sequence[Unfinished], *, at_once: bool = False) -> None:
        """Unless `at_once`, the controllers get a few seconds to make each handover themselves, as they know more."""
        for move in moves:
            if move.actions and (subject := move.replacement or move.job):
                since = self._possible_since.setdefault(subject.uid, time.monotonic())
                if at_once or time.monotonic() >= since + _FOR_THE_CONTROLLERS_SECONDS:
                    self._writer.apply(move.actions)

    def describe(self, move: Unfinished) -> str:
        refusal = self._writer.refusal_of(move.replacement.uid) if move.replacement else ""
        return f"{move.why} ({refusal})" if refusal else move.why

    def _read(self, gated: list[Pod]) -> Snapshot:
        client, gated_in = self._client, {pod.namespace for pod in gated}
        jobs = [job for job in list_own(client, PodMigrationJob) if job.move.intent_time or job.under_way]
        namespaces = {job.move.pod.namespace for job in jobs if job.under_way or job.move.pod.namespace in gated_in}
        objects: list[Object] = [*jobs, *(pod for pod in gated if pod.namespace not in namespaces)]
        if namespaces or gated:
            objects += client.list(Pod, keys.HOLDS_NAMESPACE)
        if namespaces:
            objects += [*list_own(client, Reservation), *client.list(Node), *client.list(Namespace)]
        for namespace in namespaces:
            objects += [obj for kind in _NAMESPACED for obj in client.list(kind, namespace)]
        return Snapshot(objects)
