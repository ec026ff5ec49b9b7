"""Durations, timestamps and backoff."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TypeVar

Span = TypeVar("Span", float, timedelta)

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
FAR_FUTURE = EPOCH.replace(year=9000)
"""Early enough that adding a few of the longest durations does not overflow a datetime."""

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(r"(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|μs|ms|s|m|h)", re.ASCII)
_LONGEST_SECONDS = 2**63 / 1e9


def parse_duration(text: str) -> timedelta:
    """Read a Go duration that is not negative. Raises ValueError otherwise."""
    if text == "0":
        return timedelta()
    if not text or len(text) > 64 or _PART.sub("", text):
        raise ValueError(f"{text!r} is not a duration such as 90s, 30m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
    if seconds > _LONGEST_SECONDS:
        raise ValueError(f"{text!r} is longer than the longest duration, about 292 years")
    return timedelta(seconds=seconds and max(seconds, 1e-6))  # 1ns must not round to 0, which means no limit.


def format_duration(duration: timedelta) -> str:
    minutes, rest = divmod(duration, timedelta(minutes=1))
    hours, minutes = divmod(minutes, 60)
    seconds = f"{rest.total_seconds():f}".rstrip("0").rstrip(".")
    return "".join(f"{n}{unit}" for n, unit in ((hours, "h"), (minutes, "m"), (seconds, "s")) if float(n)) or "0s"


def format_time(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def format_second(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def later(moment: datetime, seconds: float) -> datetime:
    """Adds seconds that a user chose, such as a grace period. They are clamped, so the date cannot overflow."""
    return moment + timedelta(seconds=min(max(seconds, 0), _LONGEST_SECONDS))


def whole_second(moment: datetime) -> datetime:
    """The API server's own timestamps carry no fraction."""
    return moment.replace(microsecond=0)


def read_time(text: str) -> datetime | None:
    """Parses a time from an annotation, which anybody may have written. None if it is malformed or out of range."""
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text).astimezone(UTC)
        return moment if EPOCH <= moment < FAR_FUTURE else None
    return None
