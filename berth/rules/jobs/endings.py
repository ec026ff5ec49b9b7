"""How a job ends."""

from typing import NamedTuple

from berth.api.job import ABORTED, FAILED, SUCCEEDED
from berth.rules.moves.obstacle import FORBIDDEN, Obstacle

COMPLETE = "Complete"


class Ending(NamedTuple):
    phase: str
    reason: str
    message: str


def failure(reason: str, message: str) -> Ending:
    return Ending(FAILED, reason, message)


def forbidden(message: str) -> Ending:
    return failure(FORBIDDEN, message)


def aborted(message: str) -> Ending:
    return Ending(ABORTED, ABORTED, message)


def success(message: str) -> Ending:
    return Ending(SUCCEEDED, COMPLETE, message)


def blocked_by(obstacle: Obstacle) -> Ending:
    return failure(obstacle.reason, obstacle.message)
