"""How a job ends."""

from typing import NamedTuple

from berth.api.job import ABORTED, FAILED, SUCCEEDED

COMPLETE = "Complete"


class Ending(NamedTuple):
    phase: str
    reason: str
    message: str


def failure(reason: str, message: str) -> Ending:
    return Ending(FAILED, reason, message)


def forbidden(message: str) -> Ending:
    return failure("ForbiddenMigratePod", message)


def aborted(message: str) -> Ending:
    return Ending(ABORTED, ABORTED, message)


def success(message: str) -> Ending:
    return Ending(SUCCEEDED, COMPLETE, message)
