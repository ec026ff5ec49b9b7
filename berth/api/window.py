"""A weekly time window, in a time zone."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from berth.api.meta import Struct

DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class Window(Struct, frozen=True):
    days: tuple[str, ...] = DAYS
    start: str = "00:00"
    end: str = "00:00"
    time_zone: str = "UTC"

    def next_span(self, now: datetime) -> tuple[datetime, datetime]:
        """The start and end of the current or next opening. One that crosses midnight belongs to its first day."""
        midnight = now.astimezone(ZoneInfo(self.time_zone)).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
        start, end = (timedelta(hours=int(text[:2]), minutes=int(text[3:])) for text in (self.start, self.end))
        end += timedelta(days=end <= start)
        days = (day for n in range(-1, 9) if DAYS[(day := midnight + timedelta(days=n)).weekday()] in self.days)
        spans = (((day + start).astimezone(UTC), (day + end).astimezone(UTC)) for day in days)
        return next(span for span in spans if now < span[1])
