from hypothesis import given
from hypothesis import strategies as st

from berth.engine.failures import Backoff, culprit_in


def run(attempts, seconds, mended_at=float("inf"), retry_after=0):
    """Each attempt asks again when it is told to. Returns the time and the name of each try."""
    now, tries = 0, []
    backoff, due = Backoff(lambda: now), dict(attempts)
    while due and (now := min(due.values())) < seconds:
        name = min(due, key=due.get)
        if not backoff.wait("sort", name):
            tries.append((now, name))
            if now >= mended_at:
                backoff.succeeded("sort", name)
                del due[name]
                continue
            backoff.failed("sort", name, retry_after)
        due[name] = now + max(backoff.wait("sort", name), 1e-6)
    return tries


starts = st.dictionaries(st.integers(), st.floats(0, 20), min_size=1, max_size=25)


def test_the_pauses_grow():
    assert [round(at, 1) for at, _ in run({"a": 0}, 30)] == [0, 0.1, 0.4, 1.3, 3.3, 5.3, 7.3, 9.3, 19.3, 29.3]


@given(starts)
def test_any_number_cost_one_try_in_ten_seconds_and_each_gets_its_turn(attempts):
    late = [name for at, name in run(attempts, 400) if at > 60]

    assert len(late) <= 34
    assert set(late) == set(attempts)


@given(starts, st.floats(20, 200))
def test_all_go_on_soon_after_the_cause_has_gone(attempts, mended_at):
    after = [(at, name) for at, name in run(attempts, 999, mended_at) if at >= mended_at]

    assert {name for _, name in after} == set(attempts)
    assert max(after)[0] < mended_at + 22


def test_retry_after_is_honoured():
    assert [round(at) for at, _ in run({"a": 0}, 100, retry_after=45)] == [0, 45, 90]


def test_one_culprits_line_does_not_hold_up_anothers():
    now = 0
    backoff = Backoff(lambda: now)
    refusals = {"a": "ValidatingAdmissionPolicy 'x' denied a", "b": "ValidatingAdmissionPolicy 'x' denied b"}
    for now in (0, 9):  # noqa: B007
        for name, refusal in (refusals | {"c": 'admission webhook "y" denied the request'}).items():
            backoff.failed("sort", name, culprit=culprit_in(refusal))
    now = 20

    assert [backoff.wait("sort", name) == 0 for name in "abc"] == [True, False, True]
