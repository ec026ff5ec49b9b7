from concurrent.futures import ThreadPoolExecutor

from berth.engine.queue import WorkQueue


def test_a_stalled_queue_hands_out_the_keys_that_wait_but_not_the_one_in_work():
    queue = WorkQueue()
    for key in ("slow", "next"):
        queue.add(key)
    assert queue.take() == "slow"
    queue.add("slow")

    with ThreadPoolExecutor() as pool:
        assert pool.submit(queue.take_when_stalled, 1, 0.01).result(30) == "next"
        queue.done("next", again_in=0.01)
        assert pool.submit(queue.take_when_stalled, 1, 0.01).result(30) == "next"
    assert len(queue) == 0
