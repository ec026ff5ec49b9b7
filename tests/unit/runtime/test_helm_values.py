import pytest
import yaml

from berth.rebalance.policy_file import load_policy
from berth.runtime.documents import BadFile
from tests.support import make

POLICY = make.policy(RemoveDuplicates={})
VALUES = {"kind": "Deployment", "replicas": 2, "deschedulerPolicy": {"profiles": POLICY["profiles"]}}


def application(**helm):
    return {"kind": "Application", "spec": {"source": {"chart": "descheduler", "helm": helm}}}


def loaded(folder, *documents):
    (path := folder / "policy.yaml").write_text(yaml.safe_dump_all(documents))
    return load_policy(path)


@pytest.mark.parametrize(
    "document",
    [
        VALUES,
        {"descheduler": VALUES, "global": {}},
        {"kind": "HelmRelease", "spec": {"values": VALUES}},
        {"kind": "ConfigMap", "data": {"values.yaml": yaml.safe_dump(VALUES)}},
        application(valuesObject=VALUES, values="deschedulerPolicy: {profiles: []}"),
        application(values=yaml.safe_dump(VALUES), parameters=[{"name": "replicas", "value": "1"}]),
        {"kind": "Application", "spec": {"sources": [{"ref": "values"}, {"helm": {"valuesObject": VALUES}}]}},
    ],
)
def test_a_policy_is_the_same_wherever_it_is_kept(tmp_path, document):
    assert loaded(tmp_path, {"kind": "HelmRepository"}, document) == loaded(tmp_path, POLICY)


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"deschedulerPolicy": {"nodeSelector": "a=b"}}, "the chart's own would apply"),
        ({"deschedulerPolicy": "text"}, "must be a map"),
        ({"deschedulerPolicy": {"strategies": {}}, "deschedulerPolicyAPIVersion": "descheduler/v1alpha1"}, "v1alpha2"),
        ({"kind": "HelmRelease", "spec": {"valuesFrom": [{"name": "elsewhere"}]}}, "no deschedulerPolicy"),
        (application(valuesObject=VALUES, parameters=[{"name": "deschedulerPolicy.nodeSelector"}]), "helm.parameters"),
    ],
)
def test_values_that_do_not_settle_the_policy_are_refused(tmp_path, document, words):
    with pytest.raises(BadFile, match=words):
        loaded(tmp_path, document)
