"""The controller that keeps Headrooms' spare places."""

from collections.abc import Iterator

from berth.api.headroom import Headroom
from berth.api.reservation import Reservation
from berth.engine.loop import Controller
from berth.engine.shapes import look_at_the_template
from berth.rules.headroom.lifecycle import plan_headroom
from berth.rules.wakeups import Change


def _concerned(change: Change) -> Iterator[str]:
    for obj in change.versions:
        if isinstance(obj, Headroom):
            yield obj.key
        elif isinstance(obj, Reservation) and obj.headroom:
            yield obj.headroom


HEADROOMS = Controller("headrooms", plan_headroom, _concerned, double_check=look_at_the_template, kind=Headroom)
