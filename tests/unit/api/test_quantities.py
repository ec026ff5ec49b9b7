from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.resources import HostPort, Room, format_quantity, parse_quantity
from berth.api.times import format_duration, parse_duration

amounts = st.integers(0, 2**62)
rooms = st.builds(
    Room.of,
    st.dictionaries(st.sampled_from(["cpu", "memory", "gpu"]), st.integers(0, 9)),
    st.sets(st.builds(HostPort, st.integers(1, 3), st.just("TCP"), st.just("0.0.0.0"))),
)


@pytest.mark.parametrize(
    ("resource", "quantity", "amount"),
    [
        ("cpu", "1", 1000),
        ("cpu", "250m", 250),
        ("cpu", 0.1, 100),
        ("cpu", ".5", 500),
        ("cpu", "100u", 1),
        ("cpu", 2, 2000),
        ("memory", "1Gi", 2**30),
        ("memory", "1.5Ki", 1536),
        ("memory", "1G", 10**9),
        ("memory", "12e3", 12000),
        ("memory", "1E", 10**18),
        ("memory", "1Ei", 2**60),
        ("memory", "100m", 1),
    ],
)
def test_quantities(resource, quantity, amount):
    assert parse_quantity(resource, quantity) == amount


@pytest.mark.parametrize("text", ["", "Gi", "1GB", "1 Gi", "1K", "1ki", "1,5", "1e", "1e999999999", "nan", "٣", True])
def test_what_is_not_a_quantity(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity("memory", text)


@given(
    st.sampled_from(["cpu", "memory", "hugepages-2Mi", "example.com/gpu"]),
    amounts | amounts.map(lambda n: n >> 40 << 20),
)
def test_formatting_loses_nothing(resource, amount):
    assert parse_quantity(resource, format_quantity(resource, amount)) == amount


@given(st.integers(0, 10**9))
def test_suffixes_agree(n):
    assert parse_quantity("memory", f"{n}Mi") == parse_quantity("memory", f"{n * 1024}Ki") == n * 2**20
    assert parse_quantity("cpu", f"{n}k") == parse_quantity("cpu", f"{n}e3") == parse_quantity("cpu", f"{n * 10**6}m")


@given(st.text("0123456789.+-eEmKiGhs "))
def test_any_text_is_read_or_refused(text):
    with suppress(ValueError):
        assert isinstance(parse_quantity("cpu", text), int)
    with suppress(ValueError):
        assert parse_duration(text) >= timedelta()


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("1h30m", 5400), ("1.5h", 5400), ("500ms", 0.5), ("24h0m0s", 86400)]
)
def test_durations(text, seconds):
    assert parse_duration(text).total_seconds() == seconds


@given(st.integers(0, 10**8))
def test_durations_survive_formatting(seconds):
    assert parse_duration(format_duration(timedelta(seconds=seconds))).total_seconds() == seconds


@given(rooms, rooms)
def test_room_arithmetic(a, b):
    assert a <= a | b <= a + b
    assert a - b <= a <= (a - b) + b
    assert (a <= b and b <= a) == (a == b)


def test_host_ports_clash_by_protocol_and_address():
    taken = Room.of({}, [HostPort(80, "TCP", "127.0.0.2")])
    assert taken.blocks(HostPort(80))
    assert not taken.blocks(HostPort(80, "UDP"))
    assert not taken.blocks(HostPort(80, "TCP", "127.0.0.3"))
