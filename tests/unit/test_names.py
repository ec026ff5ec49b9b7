"""The layout's rules that import-linter cannot check."""

import ast
import re
from collections import Counter

from tests.support.manual import ROOT

PACKAGES = ("berth", "berthctl", "certs", "controllers", "extender", "webhook")
TREES = {
    path.relative_to(ROOT): ast.parse(path.read_text()) for each in PACKAGES for path in (ROOT / each).rglob("*.py")
}
KINDS = "Deployment|ReplicaSet|ReplicationController|StatefulSet|DaemonSet|Job|CronJob"


def test_no_two_classes_share_a_name():
    classes = (node for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    names = Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in names.items() if count > 1 and name != "Meta"] == []


def test_only_workloads_and_api_test_a_workloads_kind():
    def tests_a_kind(node):
        is_test = isinstance(node, ast.Compare) or (
            isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
        )
        return is_test and re.search(rf"(==|!=| in|isinstance\(.*,) .?'?({KINDS})\b", ast.unparse(node))

    found = {path for path, tree in TREES.items() if any(map(tests_a_kind, ast.walk(tree)))}
    assert {str(path.parent) for path in found} <= {"berth/workloads", "berth/api"}
    assert found
