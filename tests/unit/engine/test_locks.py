from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from berth.engine.queue import Locks


def test_only_plans_with_a_lock_in_common_wait_and_they_are_woken_one_by_one():
    turns, woken = Locks(), []

    def take(who, *locks):
        return turns.take(who, set(locks), partial(woken.append, who))

    assert [take(1, "a"), take(2, "b"), take(3, "a", "r"), take(4, "a")] == [True, True, False, False]
    turns.leave(2)
    assert woken == []
    turns.leave(1)
    assert woken == [3]
    turns.leave(3)  # Its new plan had nothing to write.
    assert woken == [3, 4]


@given(st.lists(st.sets(st.sampled_from("abc"), min_size=1), max_size=8), st.randoms())
def test_in_any_order_no_lock_is_shared_and_everybody_gets_a_turn(plans, random):
    turns, ready, writing, done = Locks(), set(range(len(plans))), set(), set()

    while ready or writing:
        who = random.choice(sorted(ready | writing))
        ready.discard(who)
        if who in writing:
            writing.remove(who)
            done.add(who)
            turns.leave(who)
        elif random.random() < 0.5 and turns.join_line(who, plans[who], partial(ready.add, who)):
            continue
        elif turns.take(who, plans[who], partial(ready.add, who)):
            assert all(plans[who].isdisjoint(plans[other]) for other in writing)
            writing.add(who)
        else:
            turns.leave(who, stays_in_line=True)

    assert len(done) == len(plans)
