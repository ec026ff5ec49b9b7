import json

import click
import msgspec
import pytest
import yaml

import manifests
from berth.api.config import Config
from berth.api.meta import Struct, without_nulls
from berth.api.schemas.config import read_config
from docgen import commands, configuration, metrics, resources
from docgen.collectors import Metric
from docgen.markdown import Undescribed, prose, table
from docgen.pages import FOLDER, PAGES, render
from manifests.rendering import render as render_manifests


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_up_to_date(name, monkeypatch):
    """Rendering also fails if a field, a key, an option or a metric has no description."""
    for variable in ("COLUMNS", "BERTH_LISTEN", "KUBECONFIG"):  # A page must not depend on the machine.
        monkeypatch.setenv(variable, "40")

    assert (FOLDER / name).read_text(encoding="utf-8") == render(name), (
        f"docs/reference/{name} is stale: run `make docs`"
    )


class HalfDescribed(Struct, frozen=True):
    told: int = 1
    """This one has a description."""
    left_out: int = 2


class Section(Struct, frozen=True):
    section: HalfDescribed = HalfDescribed()
    """So has this one."""


def test_a_key_without_a_description_is_refused():
    (field,) = msgspec.structs.fields(Section)
    with pytest.raises(Undescribed, match=r"section\.leftOut"):
        list(configuration.rows_of(Section, field))


def test_a_field_without_a_description_is_refused_at_any_depth():
    rows = {
        "type": "array",
        "description": "Rows.",
        "items": {"type": "object", "properties": {"pod": {"type": "string"}}},
    }
    with pytest.raises(Undescribed, match=r"status\.rows\[\]\.pod"):
        list(resources.rows_of({"properties": {"rows": rows}}, None, "status"))


def test_an_option_without_a_description_is_refused():
    command = click.Command("up", help="Start.", params=[click.Option(["--nodes"])])
    with pytest.raises(Undescribed, match="sandbox up --nodes"):
        list(commands.blocks_of(click.Context(click.Group(commands=[command], help="Play."), info_name="sandbox")))


def test_a_metric_without_a_description_is_refused():
    with pytest.raises(Undescribed, match="berth_leader"):
        metrics.row_of(Metric("berth_leader", "gauge", (), " "))


def test_text_stays_text_in_a_table():
    page = table(["Text"], [[prose("a|b <c> *d*\n  `<e> *`")]])
    assert page.splitlines()[2] == r"| a\|b \<c> \*d\* `<e> *` |"


def test_the_printed_defaults_are_a_valid_file_with_the_defaults():
    *_, defaults = configuration.blocks()
    assert read_config(without_nulls(yaml.safe_load(defaults.strip("`").removeprefix("yaml")))) == Config()


def test_every_crd_fits_in_the_annotation_of_kubectl_apply():
    crds = [each for each in render_manifests(manifests.BASE, "") if each["kind"] == "CustomResourceDefinition"]
    assert max(len(json.dumps(crd)) for crd in crds) < 256 * 1024
