"""The controller that shows failing writes on the objects that wait for them."""

from collections.abc import Iterator

from berth.api.drain import NodeDrain
from berth.api.job import PodMigrationJob
from berth.api.reservation import Reservation
from berth.api.setback import WRITES_ACCEPTED, WriteFailure
from berth.engine.loop import Controller
from berth.rules.jobs.setbacks import plan_failure_condition
from berth.rules.wakeups import Change


def _concerned(change: Change) -> Iterator[str]:
    for obj in change.versions:
        if isinstance(obj, WriteFailure):
            yield from obj.waiting
        elif isinstance(obj, PodMigrationJob | Reservation | NodeDrain):
            yield from (obj.uid for condition in obj.status.conditions if condition.type == WRITES_ACCEPTED)


WRITE_FAILURES = Controller("setbacks", plan_failure_condition, _concerned)
