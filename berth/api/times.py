"""Durations and timestamps as Kubernetes writes them."""

import re
from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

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
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    minutes, seconds = divmod(duration.total_seconds(), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{n:.10g}{unit}" for n, unit in ((hours, "h"), (minutes, "m"), (seconds, "s")) if n) or "0s"


def format_time(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def whole_second(moment: datetime) -> datetime:
    """The API server's own timestamps carry no fraction."""
    return moment.replace(microsecond=0)
