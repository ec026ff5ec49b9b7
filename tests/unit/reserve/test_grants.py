"""Room is never granted twice."""

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from berth.api.config import Config
from berth.api.pod import Pod
from berth.model.plan import Patch
from berth.model.snapshot import Snapshot
from berth.reserve.gates import plan_pod
from tests.support.objects import NOW, available, keeper, node, pod

GATED = {"labels": {"app": "owner"}, "schedulingGates": [{"name": "berth.dev/reservation"}]}


def decide(snapshot, candidate):
    """One pass of the claims loop, with its annotations written back."""
    for action in plan_pod(candidate.key, snapshot, NOW, Config()).actions:
        if isinstance(action, Patch):
            current = snapshot.pods.get(candidate.key)
            merged = current.annotations | action.changes["metadata"]["annotations"]
            annotations = {key: value for key, value in merged.items() if value is not None}
            snapshot.put(Pod(replace(current.metadata, annotations=annotations), current.spec))


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.integers(1, 4), st.booleans(), st.sampled_from(["Aligned", "Restricted"])),
        min_size=1,
        max_size=4,
    ),
    st.integers(0, 3),
    st.lists(st.integers(1, 5), min_size=1, max_size=8),
    st.randoms(use_true_random=False),
)
def test_room_is_never_granted_twice(shapes, spare, sizes, random):
    rooms = {
        f"r{n}": (available(f"r{n}", where, cpu, allocateOnce=once, allocatePolicy=policy), cpu)
        for n, (where, cpu, once, policy) in enumerate(shapes)
    }
    capacity = {name: spare + sum(cpu for where, cpu, *_ in shapes if where == name) for name in "ab"}
    pods = [pod(f"p{n}", cpu=size, **GATED) for n, size in enumerate(sizes)]
    snapshot = Snapshot([*(node(name, cpu) for name, cpu in capacity.items()), *pods])
    for reservation, cpu in rooms.values():
        snapshot.put(reservation)
        snapshot.put(keeper(reservation, cpu))

    for candidate in random.sample(pods * 2, 2 * len(pods)):
        decide(snapshot, candidate)

    needed = dict.fromkeys("ab", 0)
    for uid, (reservation, cpu) in rooms.items():
        granted = [claimant.room["cpu"] // 1000 for claimant in snapshot.allocated_pods(uid)]
        if reservation.spec.allocate_once:
            assert len(granted) <= 1
        if reservation.spec.allocate_policy == "Restricted":
            assert sum(granted) <= cpu
        needed[reservation.node] += (
            sum(granted) if granted and reservation.spec.allocate_once else max(sum(granted), cpu)
        )
    assert all(needed[name] <= capacity[name] for name in "ab")
    # Granting nothing would be safe too.
    if min(sizes) <= max(cpu for _, cpu in rooms.values()):
        assert any(snapshot.allocated_pods(uid) for uid in rooms)
