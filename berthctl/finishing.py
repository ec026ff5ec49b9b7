"""Waiting for the moves whose pods have gone, and finishing those that the controllers do not."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeVar

from berth.api import keys
from berth.api.core import Namespace, Node
from berth.api.job import PodMigrationJob
from berth.api.meta import Object
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.cluster.client import Client
from berth.cluster.errors import NotFound
from berth.rules.jobs.unattended import Unfinished, unfinished_moves
from berth.rules.snapshot import WORKLOADS, Snapshot
from berthctl.writing import Writer

T = TypeVar("T", bound=Object)

_FOR_THE_CONTROLLERS_SECONDS = 5
_NAMESPACED: tuple[type[Object], ...] = (Pod, *WORKLOADS.values())


def list_own(client: Client, kind: type[T]) -> list[T]:
    """For a kind of Berth's, whose CRD may be gone already."""
    with suppress(NotFound):
        return client.list(kind)
    return []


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
        # In this order, the job that has caused a gated pod is seen too.
        gated = [pod for pod in self._client.each(Pod, fieldSelector="spec.nodeName=") if pod.gated and pod.active]
        self.snapshot = self._read(gated)
        self.moves = unfinished_moves(self.snapshot, datetime.now(UTC))
        replacements = {move.replacement.uid for move in self.moves if move.replacement}
        latest = (self.snapshot.pod(pod.reference) for pod in gated if pod.uid not in replacements)
        self.other_gated = [pod for pod in latest if pod and pod.gated and not pod.hold_role]

    def step_in(self, moves: Sequence[Unfinished], *, at_once: bool = False) -> None:
        """The controllers know more, so they get a few seconds to make each handover themselves."""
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
