import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from berth.api.window import DAYS, Window
from berth.drain.nodes import opening_of

NIGHTS = Window(("Sat",), "22:00", "06:00", "Europe/Berlin")


@pytest.mark.parametrize(
    ("window", "now", "opens"),
    [
        (None, "2030-01-01 12:00", "2030-01-01 12:00"),
        (Window(), "2030-01-01 00:00", "2030-01-01 00:00"),
        (Window(start="13:00", end="24:00"), "2030-01-01 12:00", "2030-01-01 13:00"),
        (Window(start="09:00", end="12:00"), "2030-01-01 12:00", "2030-01-02 09:00"),
        (Window(("Mon",)), "2030-01-01 12:00", "2030-01-07 00:00"),
        (NIGHTS, "2030-01-01 12:00", "2030-01-05 21:00"),
        (NIGHTS, "2030-01-06 04:59", "2030-01-06 04:59"),
        (NIGHTS, "2030-01-06 05:00", "2030-01-12 21:00"),
        (NIGHTS, "2030-03-31 04:00", "2030-04-06 20:00"),  # The clocks went forward in that night.
    ],
)
def test_when_a_window_opens(window, now, opens):
    assert opening_of(window, datetime.fromisoformat(f"{now}Z")) == datetime.fromisoformat(f"{opens}Z")


@pytest.mark.parametrize("seed", range(20))
def test_it_is_open_when_the_clock_on_the_wall_says_so(seed):
    dice = random.Random(seed)
    start, end = (f"{dice.randrange(4, 24):02}:{dice.choice(['00', '30'])}" for _ in "ab")
    window = Window(tuple(dice.sample(DAYS, 3)), start, end, dice.choice(["America/New_York", "Asia/Kathmandu"]))

    def is_open(moment):
        wall = moment.astimezone(ZoneInfo(window.time_zone))
        today, yesterday, time = DAYS[wall.weekday()], DAYS[wall.weekday() - 1], f"{wall:%H:%M}"
        if start < end:
            return today in window.days and start <= time < end
        return (today in window.days and start <= time) or (yesterday in window.days and time < end)

    for now in (datetime(2030, 3, 1, tzinfo=UTC) + timedelta(minutes=dice.randrange(30_000)) for _ in range(50)):
        opening = opening_of(window, now)
        assert (opening == now) == is_open(now)
        assert is_open(opening)
        assert opening == now or not is_open(opening - timedelta(minutes=1))
