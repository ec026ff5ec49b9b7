"""Every released import path, function, class and argument keeps working."""

import importlib
import re
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import pytest

from tests.released.parameters import parameters_of

_BLOCKS = re.findall(r"^(\S+)\n((?:  .*\n)*)", Path(__file__).with_name("names.txt").read_text(), re.MULTILINE)
RELEASED = {module: re.findall(r"  ([\w.]+)(?:\((.*)\))?", names) for module, names in _BLOCKS}


def takes_every_call(then, now):
    def positional(words):
        return [word.rstrip("?") for word in words if word[0] not in "*="]

    same_places = positional(now)[: len(positional(then))] == positional(then)
    kept = all(word in now or f"{word}?" in now for word in then)
    return same_places and kept and all(word in then or word[-1] == "?" or word[0] == "*" for word in now)


@pytest.mark.parametrize(
    ("now", "compatible"),
    [("a b? =c", True), ("a? b? d? =c? =e?", True), ("b? a =c", False), ("a b =c", False), ("a b? =c =d", False)],
)
def test_what_counts_as_the_same_parameters(now, compatible):
    assert takes_every_call(["a", "b?", "=c"], now.split()) == compatible


@pytest.mark.parametrize("path", RELEASED)
def test_released_names(path):
    module = importlib.import_module(path)

    for name, then in RELEASED[path]:
        now = parameters_of(attrgetter(name)(module))
        assert not then or takes_every_call(then.split(), now), name


@pytest.mark.parametrize(
    "program",
    [
        "import berth.rules.fit, berth.rules.placement.fit as new; assert berth.rules.fit is new",
        "from berth.rules import fit; from berth.rules.rebalance.strategies import spread; fit.misfit, spread.propose",
        "from berth.rules.reservations import plan_reservation; from berth.rules.handover import *; plan_handover",
        "from controllers.loop import *; Controller, Loop",
        "from berthctl.completion import complete_for_kubectl",
    ],
)
def test_an_old_path_works_as_a_programs_first_import(program):
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[2])
