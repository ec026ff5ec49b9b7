import subprocess
import sys
from datetime import UTC, datetime

import click
import pytest
from click.testing import CliRunner

from berth.api.selectors import LabelSelector, parse_selector
from berthctl.doctor import judge_version
from berthctl.main import main
from berthctl.render.terminal import print_table
from berthctl.reserve import moment


@pytest.mark.parametrize("command", [[], *([name] for name in main.commands if name != "sandbox"), ["sandbox", "up"]])
def test_help_has_examples(command):
    assert "Example" in CliRunner().invoke(main, [*command, "--help"]).output


def test_help_loads_nothing_slow():
    script = "import sys, berthctl.main as m; m.main(['drain', '-h'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"kubernetes", "rich", "flask", "marshmallow", "cryptography", "yaml"}.intersection(loaded)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("drain", "name the nodes"),
        ("drain a -l x=y", "not both"),
        ("drain --selector=", "it is empty"),
        ("drain a --timeout 5", "'5' is not a duration"),
        ("drain -l a=b=c", "'a=b=c' is not a selector"),
        ("migrate p --to a --mode EvictDirectly", "only one of"),
        ("reserve --requests cpu=1", "--selector"),
        ("reserve job/x --until 2001-01-01", "in the past"),
    ],
)
def test_bad_arguments_are_refused_before_any_connection(arguments, cause):
    result = CliRunner().invoke(main, [*arguments.split(), "--kubeconfig=/nonexistent"])
    assert (result.exit_code, cause in result.output) == (2, True), result.output


@pytest.mark.parametrize(
    ("text", "matches"),
    [("a=1", True), ("a==1,b", True), ("a!=1", False), ("!c", True), ("a in (2, 1), b notin (x)", True), ("b=", False)],
)
def test_selectors_as_kubectl_takes_them(text, matches):
    assert LabelSelector({}, parse_selector(text)).matches({"a": "1", "b": "2"}) == matches


def test_a_time_of_day_is_its_next_occurrence():
    now = datetime(2030, 1, 10, 12, tzinfo=UTC).astimezone().replace(hour=12, minute=0)
    assert [(moment(text, now) - now).total_seconds() / 3600 for text in ("23:30", "6:00")] == [11.5, 18]
    with pytest.raises(click.UsageError, match="not a time"):
        moment("25:00", now)


@pytest.mark.parametrize(("minor", "result"), [("29", "warning"), ("30+", "ok"), ("34", "ok"), ("35", "warning")])
def test_untested_versions_get_a_warning(minor, result):
    assert judge_version({"major": "1", "minor": minor, "gitVersion": "v"})[0] == result


def test_text_from_the_cluster_stays_text(capsys):
    print_table(["A"], [["[bold]x\x1b[2J\nnext"]])
    assert capsys.readouterr().out.splitlines()[1] == "[bold]x\\x1b[2J\\nnext"
