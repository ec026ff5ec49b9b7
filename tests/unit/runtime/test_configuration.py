import re
from datetime import timedelta

import pytest

from berth.api.config import Config
from berth.runtime.documents import BadFile, read_documents
from berth.runtime.settings import config_from, load_config
from tests.support.manual import ROOT

CLEAN = "gateTimeout: 90s\nsteering: pin\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return config_from(read_documents(path), str(path))

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# mine\n{CLEAN}holds:\n---\n",
        '{\n\t"gateTimeout": 90,\n\t"steering": "pin"\n}',
    ],
)
def test_files_as_people_save_them(load, content):
    assert load(content) == Config(gate_timeout=timedelta(seconds=90), steering="pin")


@pytest.mark.parametrize(
    ("content", "causes"),
    [
        (
            "steering: pinn\nholds: {imagee: x}",
            ["steering: 'pinn' is not one of nominate, pin", "holds.imagee: unknown key; did you mean image?"],
        ),
        ("gateTimeout: 1 minute", ["gateTimeout: '1 minute' is not a duration"]),
        ("steering: pin\nsteering: nominate", ["line 2: the key steering appears twice"]),
        ("holds:\n\timage: x", ["line 2"]),
        ("holds: {labels: {a: true}}", ["holds.labels.a: True must be a string"]),
        ("- steering", ["invalid input type"]),
    ],
)
def test_every_problem_is_named_at_once(load, content, causes):
    with pytest.raises(BadFile) as error:
        load(content)
    for cause in causes:
        assert cause in str(error.value)


def test_the_documented_defaults_are_the_defaults(load):
    page = (ROOT / "docs" / "reference" / "configuration.md").read_text()
    assert load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]) == Config()


@pytest.mark.parametrize(
    ("content", "steering", "policy"),
    [
        (None, "nominate", "policy.yaml"),
        ("steering: pin", "pin", None),
        ("rebalance: {policyFile: mine.yaml}", "nominate", "mine.yaml"),
    ],
)
def test_a_folder_need_not_have_the_file(tmp_path, content, steering, policy):
    if content:
        (tmp_path / "config.yaml").write_text(content)

    config = load_config(tmp_path)

    assert (config.steering, config.rebalance.policy_file) == (steering, str(tmp_path / policy) if policy else "")


def test_a_file_that_is_named_must_exist(tmp_path):
    with pytest.raises(BadFile, match="No such file"):
        load_config(tmp_path / "config.yaml")
