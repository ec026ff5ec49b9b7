"""Every YAML input has the same limit on aliases."""

import json

import pytest

from berth.kube.credentials import BadKubeconfig, merge
from berth.rebalance.policy_file import load_policy
from berth.runtime.documents import BadFile, read_documents
from berth.runtime.settings import load_config
from berthctl.reserve import from_file
from berthctl.sources.recording import Recording


def lists(depth):
    return "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, depth))


BOMBS = {
    "lists": lists(12),
    "merge keys": "a0: &a0 {k: v}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1},' * 9}]}}\n" for n in range(1, 12)),
    "a long text": f"a: &a {'x' * 20_000}\nb: [{'*a,' * 5000}]\n",
    "itself": "a: &a [*a]\n",
}
READERS = {
    "policy": load_policy,
    "configuration": load_config,
    "workload": lambda path: from_file(path, "default"),
    "objects": lambda path: Recording([path]),
    "kubeconfig": lambda path: merge([path]),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize("bomb", BOMBS.values(), ids=BOMBS)
def test_aliases_that_multiply_are_refused(tmp_path, read, bomb):
    (path := tmp_path / "input.yaml").write_text(bomb)
    with pytest.raises((BadFile, BadKubeconfig), match=r"input\.yaml.*aliases expand"):
        read(path)


def in_a_config_map(text, copies):
    return json.dumps({"kind": "ConfigMap", "data": {str(n): f"# DeschedulerPolicy\n{text}" for n in range(copies)}})


@pytest.mark.parametrize(
    "text",
    [
        "---\n".join([lists(6)] * 9),
        in_a_config_map(lists(6), 9),
        json.dumps({"kind": "Application", "spec": {"sources": [{"helm": {"values": lists(6)}}] * 9}}),
    ],
    ids=["documents", "ConfigMap", "Application"],
)
def test_all_that_is_in_a_file_shares_one_limit(tmp_path, text):
    (path := tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(BadFile, match="aliases expand"):
        load_policy(path)


def test_aliases_within_the_limit_are_read(tmp_path):
    (path := tmp_path / "input.yaml").write_text(f"{lists(6)}base: &base {{a: 1}}\nown: {{<<: *base, b: 2}}\n")
    assert read_documents(path)[0]["own"] == {"a": 1, "b": 2}
