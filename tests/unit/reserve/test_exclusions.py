import msgspec
from hypothesis import given
from hypothesis import strategies as st

from berth.api import keys
from berth.api.pod import Pod
from berth.api.selectors import NodeSelector
from berth.model.snapshot import Snapshot
from berth.reserve.seeking import seeker_affinity
from tests.support import make
from tests.support.cast import Cast
from tests.support.objects import stored, typed

NAMES = ["a", "b", "c", "d"]
some = st.lists(st.sampled_from([*NAMES, "gone"]), min_size=1, max_size=3)
operators = st.sampled_from(["In", "NotIn", "NotIn", "NotIn"])
labels = st.one_of(
    st.builds(lambda o, v: {"key": make.HOST, "operator": o, "values": [f"host-{n}" for n in v]}, operators, some),
    st.builds(lambda o, v: {"key": "pool", "operator": o, "values": v}, operators, some),
    st.just({"key": make.HOST, "operator": "Exists"}),
)
fields = st.builds(lambda o, v: {"key": "metadata.name", "operator": o, "values": v[:1]}, operators, some)
terms = st.fixed_dictionaries(
    {"matchExpressions": st.lists(labels, max_size=3), "matchFields": st.lists(fields, max_size=2)}
)


@given(st.lists(terms, min_size=1, max_size=2), st.sets(st.sampled_from(NAMES)), st.booleans())
def test_every_wording_allows_the_same_nodes(terms, cordoned, lacks_room):
    marks = {name: {"pool": name} | ({} if name == "d" else {make.HOST: f"host-{name}"}) for name in NAMES}
    snapshot = Snapshot(typed(stored(make.node(n, labels=marks[n], unschedulable=n in cordoned))) for n in NAMES)
    conditions = [{"type": "Scheduled", "status": "False", "reason": "Unschedulable" if lacks_room else "Seeking"}]
    reservation = typed(stored(make.reservation("room"), {"phase": "Pending", "conditions": conditions}))
    wanted = msgspec.convert({"nodeSelectorTerms": terms}, NodeSelector)

    for _ in ("by name", "by label"):
        wording = seeker_affinity(wanted, Pod(), reservation, snapshot)
        said = wording.affinity.required
        for node in (node for node in snapshot.nodes if node.name not in cordoned):
            assert (said is None or said.matches(node.name, node.labels)) == wanted.matches(node.name, node.labels)
        for patch in wording.plan.actions:
            patch.target.labels.update(patch.changes["metadata"]["labels"])

    assert not wording.plan.actions
    rules = [rule for term in terms for rule in term["matchExpressions"] + term["matchFields"] if rule["key"] != "pool"]
    if lacks_room and all(rule["operator"] != "In" for rule in rules):
        assert not {keys.HOSTNAME, "metadata.name"} & {
            r.key for t in (said or NodeSelector()).node_selector_terms for r in t.match_expressions + t.match_fields
        }


def test_a_slow_scheduler_sees_one_new_seeker_and_no_more():
    stage = Cast()
    reservation = stage.reservation_of(stage.move(stage.serving(schedulerName="volcano")))
    for _ in range(4):
        stage.find_no_room(reservation)
        stage.advance(6)

    assert [hold.name.rpartition("-")[2] for hold in stage.holds()] == ["1"]
    assert [node.name for node in stage.snapshot.nodes_with_an_id()] == ["a"]
