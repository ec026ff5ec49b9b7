"""Strategies that spoil good input."""

import copy

from hypothesis import strategies as st

_ODD = [
    *(
        "",
        " ",
        "1e400",
        "-1e99999999999999999999",
        "1ns",
        "9" * 5000,
        "\x00",
        "\ud800",
        "²",
        "{}",
        "[]",
        "null",
        "pod/a",
    ),
    *("9999-12-31T23:59:59Z", "0001-01-01T00:00:00+23:00", "2026-01-01T00:00:00", '{"\\ud800": 1}'),
    *(0, -1, 2**63, 10**30, 1.5, 1e308, True, None, [], {}, [None], [[]], [{}], {"": None}, {"a": {}}),
]
junk = st.sampled_from(_ODD) | st.text(max_size=8)
_GONE = object()


def _places(value, path=()):
    yield path
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, each in inner:
        yield from _places(each, (*path, key))


@st.composite
def spoiled(draw, good):
    """A JSON value with one part replaced or removed."""
    root = [copy.deepcopy(good)]
    *path, last = draw(st.sampled_from(list(_places(good, (0,)))))
    parent = root
    for key in path:
        parent = parent[key]
    parent[last] = draw(junk | st.just(_GONE) if path else junk)
    if parent[last] is _GONE:
        del parent[last]
    return root[0]
