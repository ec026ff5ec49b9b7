"""Where a command's drain runs: in the cluster as a NodeDrain, or else in the command, by the same rule."""

import math
import time
from contextlib import suppress
from datetime import UTC, datetime
from uuid import uuid4

from msgspec.structs import replace

from berth.api import keys
from berth.api.core import ConfigMap
from berth.api.drain import DrainSpec, NodeDrain
from berth.api.job import PodMigrationJob
from berth.api.meta import Metadata, oldest_first, to_json
from berth.cluster.errors import ClusterError, Forbidden, NotFound, Unreachable
from berth.cluster.events import Recorder
from berth.engine.executor import Executor, is_outdated
from berth.engine.outlooks import look_ahead
from berth.rules.drains.lifecycle import next_step
from berth.rules.plan import RecordEvent
from berth.rules.wakeups import Change
from berthctl.session import Session
from berthctl.source import FOR_MOVES
from berthctl.terminal.output import say

_PATIENCE_SECONDS = 25  # More than a new leader takes.
_MOST_REFUSALS = 5


class NoPlace(Exception):
    """Why the drain cannot be left with the cluster."""


def leave_with_cluster(session: Session, spec: DrainSpec) -> NodeDrain:
    """Creates a NodeDrain, unless the same one is under way."""
    try:
        same = [each for each in session.client.list(NodeDrain) if _goes_on_as(each, spec)]
        labels = {keys.CREATED_BY: keys.CREATOR, keys.ORIGIN: keys.FROM_DRAIN}
        manifest = {"metadata": {"generateName": "drain-", "labels": labels}, "spec": to_json(spec)}
        drain = min(same, key=oldest_first) if same else session.client.create(NodeDrain, manifest)
    except NotFound:
        raise NoPlace("the CRD for NodeDrain is missing") from None
    except Forbidden as error:
        if error.by_admission:  # That is a no to the drain itself.
            raise
        raise NoPlace(str(error)) from None
    say(f"nodedrain/{drain.name} {'is under way; attaching' if same else 'created'}", aside=True)
    return drain


def _goes_on_as(drain: NodeDrain, spec: DrainSpec) -> bool:
    return not (drain.ended or drain.terminating) and replace(drain.spec, paused=False) == spec


def _is_taken_up(drain: NodeDrain) -> bool:
    return bool(drain.metadata.finalizers or drain.status.phase)


class InCluster:
    def __init__(self, session: Session, spec: DrainSpec) -> None:
        self._client = session.client
        self.cache = session.watch((PodMigrationJob, NodeDrain))
        with self.cache.reading() as snapshot:
            if not snapshot.has(NodeDrain):
                raise NoPlace("the CRD for NodeDrain is missing, or you may not read the kind")
        self.drain = leave_with_cluster(session, spec)
        self.gone = False
        self._patient_until = time.monotonic() + _PATIENCE_SECONDS
        self.cache.subscribe(self._notice)

    def advance(self) -> None:
        """That is the controllers' to do. But those of a release without NodeDrains would leave it lying."""
        if not (_is_taken_up(self.drain) or self.gone) and time.monotonic() > self._patient_until:
            self._patient_until = time.monotonic() + _PATIENCE_SECONDS
            with suppress(Unreachable, NotFound):
                if (found := self._client.get(NodeDrain, self.drain.name)) and not _is_taken_up(found):
                    self._client.delete(found)
                    raise NoPlace(f"no controller has taken up nodedrain/{found.name}")

    def abort(self, cause: str) -> None:
        self._patient_until = math.inf
        with suppress(NotFound):
            changes = {"spec": {"abort": True}, "metadata": {"annotations": {keys.ABORTED_BECAUSE: cause}}}
            self._client.patch(self.drain, changes)

    def _notice(self, change: Change) -> None:
        if change.new and change.new.uid == self.drain.uid:
            self.drain = change.new
        elif change.old and change.old.uid == self.drain.uid:
            self.gone = True


class InCommand:
    gone = False

    def __init__(self, session: Session, spec: DrainSpec) -> None:
        self._config = session.config()
        self.cache = session.watch(FOR_MOVES)
        self.cache.set_read(ConfigMap, True)  # Its user need not have the right to see a pause, which its jobs heed.
        recorder = Recorder(session.client, "berth drain")
        self._executor = Executor(session.client, self.cache, recorder, lambda: True, self._config)
        self.drain = NodeDrain(Metadata("-", uid=str(uuid4())), spec)
        self._refusals = 0

    def advance(self) -> None:
        """Raises only what trying again has not helped against."""
        try:
            self._step()
            self._refusals = 0
        except ClusterError as error:
            self._refusals += not (isinstance(error, Unreachable) or is_outdated(error))
            if self._refusals >= _MOST_REFUSALS:
                self._refusals = 0
                raise

    def _step(self) -> None:
        look_ahead(self.drain, self.cache, self._config)
        with self.cache.reading() as snapshot:
            status, plan = next_step(self.drain, snapshot, datetime.now(UTC), self._config)
        self.drain = replace(self.drain, status=status)
        self._executor.apply([action for action in plan.actions if not isinstance(action, RecordEvent)])

    def abort(self, cause: str) -> None:
        metadata = replace(self.drain.metadata, annotations={keys.ABORTED_BECAUSE: cause})
        self.drain = replace(self.drain, metadata=metadata, spec=replace(self.drain.spec, abort=True))
