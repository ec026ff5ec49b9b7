import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.meta import Metadata, Reference
from berth.api.pod import Pod
from berth.api.reservation import Owner, Reservation, ReservationSpec
from berth.api.schemas.kinds import check_reservation
from berth.api.selectors import LabelSelector, NodeSelector, NodeTerm, Requirement, Taint, Toleration, untolerated
from berth.model.snapshot import Snapshot
from berth.reserve.owners import owns
from tests.support import make

keys = st.sampled_from("ab")
values = st.sampled_from("12")
labels = st.dictionaries(keys, values)


def tuples(strategy, **sizes):
    return st.lists(strategy, max_size=2, **sizes).map(tuple)


requirements = st.builds(Requirement, keys, st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist"]), tuples(values))
label_selectors = st.builds(LabelSelector, labels, tuples(requirements))
node_selectors = st.builds(NodeSelector, tuples(st.builds(NodeTerm, tuples(requirements), st.just(()))))


@pytest.mark.parametrize(
    ("operator", "operands", "matching"),
    [
        ("In", ("5",), ["5"]),
        ("NotIn", ("5",), ["7", "x", None]),
        ("Exists", (), ["5", "7", "x"]),
        ("DoesNotExist", (), [None]),
        ("Gt", ("5",), ["7"]),
        ("Lt", ("6",), ["5"]),
    ],
)
def test_operators(operator, operands, matching):
    requirement = Requirement("k", operator, operands)
    assert [value for value in ("5", "7", "x", None) if requirement.matches({"k": value} if value else {})] == matching


def test_empty_selectors():
    assert LabelSelector().matches({})
    assert not NodeSelector((NodeTerm(),)).matches("n", {})


@given(label_selectors, labels)
def test_a_selector_is_its_requirements(selector, labels):
    assert selector.matches(labels) == all(requirement.matches(labels) for requirement in selector.requirements)


@given(node_selectors, node_selectors, labels)
def test_an_intersection_allows_what_both_allow(a, b, labels):
    assert (a & b).matches("n", labels) == (a.matches("n", labels) and b.matches("n", labels))


maybe = st.sampled_from(["", "1", "2"])
kinds = st.sampled_from(["ReplicaSet", "Job", "Deployment", "CronJob"])
references = st.builds(Reference, st.just(""), kinds, maybe, maybe, maybe, st.none())
owners = st.builds(Owner, st.none() | references, st.none() | references, st.none() | label_selectors)


@given(tuples(owners, min_size=1), values, values, labels, tuples(references))
def test_the_index_misses_no_owner(owners, name, namespace, labels, parents):
    reservation = Reservation(Metadata(name="r", uid="r"), ReservationSpec(owners=owners))
    pod = Pod(Metadata(name=name, namespace=namespace, labels=labels, owner_references=parents))
    snapshot = Snapshot([reservation])
    assert not owns(pod, reservation, snapshot) or snapshot.reservations_near(pod) == [reservation]


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        (Toleration("k", "", "v"), True),
        (Toleration("k", "Equal", "other"), False),
        (Toleration("k", "Exists"), True),
        (Toleration("", "Exists"), True),
        (Toleration("k", "Exists", effect="NoExecute"), False),
    ],
)
def test_tolerations(toleration, tolerated):
    assert (
        untolerated([Taint("soft", "PreferNoSchedule"), Taint("k", "NoSchedule", "v")], [toleration]) is None
    ) == tolerated


@pytest.mark.parametrize(
    ("operator", "value", "tolerated"),
    [("Gt", "899", True), ("Gt", "900", False), ("Lt", "1000", True), ("Lt", "900", False), ("Gt", "low", False)],
)
def test_a_numeric_toleration_compares_the_taints_value_with_its_own(operator, value, tolerated):
    given = {"key": "sla", "operator": operator, "value": value}
    assert Toleration(**given).tolerates(Taint("sla", "NoSchedule", "900")) == tolerated
    assert check_reservation(make.reservation("r", pod={"tolerations": [given]})) == []
