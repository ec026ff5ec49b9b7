"""The catalogue has every reason that the code can give.

A reason reaches a status through tuples, tables and helpers that no simple analysis follows. But each begins as a
CamelCase string. So every such string in the processes' source must be in the catalogue, or in NO_REASONS.
"""

import ast
import re

import pytest

from berth.api.reasons import catalogue, naming, remedies
from tests.support.manual import ROOT

CATALOGUED = {word for reasons in catalogue().values() for word in reasons}
WORD = re.compile(r"([A-Z][a-z]+)+")
TREES = {
    str(path.relative_to(ROOT)): ast.parse(path.read_text())
    for package in ("berth", "certs", "controllers", "extender", "webhook")
    for path in (ROOT / package).rglob("*.py")
    if path.parent != ROOT / "berth/api/schemas"  # These only check what users write.
}

# The reasons that f-strings put together, by the fixed part.
COMPOSED = {
    "{}{}Limit": {"TotalLimit", "PerNodeLimit", "PerNamespaceLimit", "PerWorkloadLimit"},
    "Node{}": {"NodePending", "NodeDraining", "NodeDrained", "NodeHandedBack", "NodeRemoved", "NodeFailed"},
}
NO_REASONS = """
AdmissionReview All Always Authorization Auto BearerToken BelongsToNode BestEffort Burstable Cluster Consolidation
ContainerCreating Count CronJob CrossNamespacePodAffinity DaemonSet DaemonSetPods Deferred Delete Deployment
DeschedulerPolicy DoNotSchedule DoesNotExist Done Drain DrainInProgress Drained Ei Equal EvictDirectly Eviction
ExactCount Exists FailIndex FailJob FailureTarget Filesystem Found Fri Gi Group Gt Guaranteed Honor Ignore
IgnoreExtraneous Immediate In Intended Job Ki Known KnownPod KubernetesMetrics Listed Location Lt Managed MetricResource
Mi Migrating Migration Mon Move MovesItself NoExecute NoSchedule Node None Normal NotBestEffort NotFound NotIn
NotTerminating OpensOnCordon Own Parent Pi Planned Pod PodInitializing PodMigrationJob PodsWithLocalStorage Preemption
PreferNoSchedule PriorityClass Prometheus Queued Ready Recovering Removed Replace Replaced ReplacementChecked Replacing
ReplicaFailure ReplicaSet ReplicationController Rescue Reservation ReservationBound ReservationFirst Reserving Restart
RestartAllContainers RestartAllContainersOnContainerExits ReturnsToNode Rolling Rule Running RunsToCompletion
RuntimeDefault Sat Service SoftEviction Span StatefulSet Stay SuccessCriteriaMet Sun Surge Surging SystemCriticalPods
Terminating Thu Ti ToBeDeletedByClusterAutoscaler TooManyRequests Tue Turn UserNamespacesHostNetworkSupport
VolumeBindMountOptions Warning Wed WritesAccepted
"""
# The functions that take a reason, and its place among their arguments.
TAKE_A_REASON = {
    **dict.fromkeys(("Obstacle", "failure", "announce"), 0),
    **dict.fromkeys(("RecordEvent", "record", "waiting", "headline", "with_reason", "back_to_the_queue"), 1),
    **dict.fromkeys(("Reply", "Ending", "ended_unstarted", "report_failed", "report_unplaced", "_saying"), 1),
    "with_condition": 3,
}


def is_text(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def words_in(node):
    """Leaves out the strings that are only compared or are a type's name."""
    if is_text(node) and WORD.fullmatch(node.value):
        yield node.value
    elif isinstance(node, ast.JoinedStr):
        pattern = "".join(part.value if is_text(part) else "{}" for part in node.values)
        if WORD.fullmatch(pattern.replace("{}", "")):
            yield from COMPOSED.get(pattern, [pattern])
    elif not isinstance(node, ast.Compare):
        types = [getattr(node, name, None) for name in ("annotation", "returns")]
        for child in ast.iter_child_nodes(node):
            if child not in types:
                yield from words_in(child)


def reasons_passed_in(tree, constants):
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        place = TAKE_A_REASON.get(ast.unparse(call.func).rpartition(".")[2], len(call.args))
        for argument in call.args[place : place + 1]:
            yield from words_in(argument)
            yield from constants.get(ast.unparse(argument).rpartition(".")[2], ())


def test_every_word_in_the_source_is_a_known_reason_or_known_to_be_none():
    known = CATALOGUED | set(NO_REASONS.split())
    unknown = {(path, word) for path, tree in TREES.items() for word in set(words_in(tree)) - known}
    assert not unknown, "Explain each in berth/api/reasons.yaml, or add it to NO_REASONS if users never see it as one"


def test_a_word_that_is_passed_as_a_reason_is_not_excused():
    constants = {}
    for node in (node for tree in TREES.values() for node in tree.body):
        if isinstance(node, ast.Assign) and is_text(node.value):
            constants.setdefault(ast.unparse(node.targets[0]), set()).update(words_in(node.value))
    passed = {word for tree in TREES.values() for word in reasons_passed_in(tree, constants)}

    assert {"NoRoom", "Yielded", "Descheduled"} <= passed
    assert passed - CATALOGUED == set()


def test_the_catalogue_has_no_reason_that_the_code_lacks():
    assert CATALOGUED - {word for tree in TREES.values() for word in words_in(tree)} == set()


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ('def why(): return "BrandNew", "A message"', ["BrandNew"]),
        ('TABLE = {1: "BrandNew" if a == "Ready" else ""}', ["BrandNew"]),
        ('event(f"Pod{phase}", f"Pod {name}")', ["Pod{}"]),
        ('def of(a: "Ledger") -> "Ledger": ...', []),
    ],
)
def test_a_new_reason_is_noticed(source, found):
    assert list(words_in(ast.parse(source))) == found


def test_a_remedy_depends_on_the_kind_and_names_the_object():
    assert "--ignore-move-policies" in remedies("PodMigrationJob", "NodeDrain")["OutsideWindow"]
    assert naming(remedies("NodeDrain")["OutsideWindow"], name="old").endswith("spec.window of NodeDrain old.")
    assert naming("NAMESPACE/NAME on NODE", namespace="NODE", name="web", node="") == "NODE/web on NODE"
