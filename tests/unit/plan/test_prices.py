"""Consolidation by price, and spot nodes."""

import json
import random
from itertools import combinations

import pytest
import yaml

from berth.api import keys
from tests.support import planners
from tests.support.commands import berth
from tests.support.pools import Pool

SPOT = {keys.CAPACITY_TYPE: "spot"}


def priced(**prices):
    """Nodes of four CPUs."""
    pool = Pool(**dict.fromkeys(prices, 4))
    for name, price in prices.items():
        pool.patch(pool.node(name), metadata={"annotations": {keys.PRICE: None if price is None else str(price)}})
    return pool


def planned(pool, flags="", status=0):
    return json.loads(
        berth(f"consolidate --keep-free 0 {flags} --dry-run --from - -o json", pool.manifests(), status).stdout
    )


@pytest.fixture
def pool():
    """Either the dear node can go, or both cheap ones."""
    pool = priced(cheap=1, cheaper=0.5, dear=2, kept=1)
    pool.patch(pool.node("dear"), status={"allocatable": {"cpu": 8}})
    for name, count in ("cheap", 2), ("cheaper", 2), ("dear", 6):
        pool.serving(name, replicas=count, node=name)
    pool.serving("kept", node="kept", cpu=2, annotations=planners.KEPT)
    return pool


@pytest.mark.parametrize(
    ("flags", "nodes", "saving"),
    [
        ("", ["dear"], 2),
        ("--nodes 2", ["cheap", "cheaper"], 1.5),
        ("--min-saving-per-move 0.4", ["cheap"], 1),
        ("--max-moves 4", ["cheap", "cheaper"], 1.5),
    ],
)
def test_it_saves_the_most_money(pool, flags, nodes, saving):
    plan = planned(pool, flags)
    assert (plan["nodes"], plan["saving"], plan["mostSaving"]) == (nodes, saving, saving)


def test_it_says_what_it_saves_and_so_does_the_audit(pool):
    said = berth("consolidate --keep-free 0 --dry-run --from -", pool.manifests()).stdout
    assert "That saves 2.00 an hour, or 1,460.00 a month. No plan saves more than 2.00 an hour." in said
    audit = berth("audit --from -", pool.manifests()).stdout
    assert "Consolidation could free 1 node by moving 2 pods, and save 1.00 an hour" in audit
    assert "Node kept costs 1.00 an hour, and cannot be freed because of Deployment default/kept." in audit


def test_the_audit_says_so_where_nothing_can_be_saved():
    pool = priced(only=1)
    pool.serving("web", node="only")
    assert "Consolidation could free no node." in berth("audit --from -", pool.manifests()).stdout


def test_among_equal_savings_it_takes_the_fewest_moves():
    pool = priced(a=0.1, b=0.1)
    pool.serving("many", replicas=2, node="a"), pool.serving("one", node="b")
    assert planned(pool)["nodes"] == ["b"]


@pytest.mark.parametrize("price", ["", "cheap", "1,50", "$2", "nan", "inf", "-1", "1_0", "1e308"])
@pytest.mark.parametrize("command", ["consolidate --dry-run", "audit"])
def test_a_price_that_is_no_number_names_its_node(pool, command, price):
    pool.patch(pool.node("dear"), metadata={"annotations": {keys.PRICE: price}})
    assert "node dear has berth.dev/price=" in berth(f"{command} --from -", pool.manifests(), 1).stderr


def test_a_price_comes_from_the_annotation_the_table_or_the_nodes_size(tmp_path):
    pool = priced(a=8, b=None, c=None, d=4)
    pool.patch(pool.node("c"), status={"allocatable": {"cpu": 2}})
    pool.serving(node="d", annotations=planners.KEPT)
    table = [{"matchLabels": {keys.HOSTNAME: name}, "price": 1} for name in "ab"]
    (config := tmp_path / "config.yaml").write_text(yaml.safe_dump({"prices": table}))
    plan = planned(pool, f"--config {config}")
    assert (plan["saving"], plan["estimatedPrices"]) == (8 + 1 + 2, ["c"])


@pytest.mark.parametrize(("prices", "freed"), [({"a": 0, "b": None}, ["b"]), ({"a": "1e-7", "b": "2e-7"}, ["b"])])
def test_prices_near_zero(prices, freed):
    (pool := priced(**prices)).serving(replicas=2, node=["a", "b"])
    assert planned(pool)["nodes"] == freed


def test_without_prices_there_is_no_saving_to_ask_for():
    (pool := priced(a=None, b=None)).serving(node="a")
    assert (planned(pool)["saving"], planned(pool)["mostSaving"]) == (None, None)
    assert "needs prices" in berth("consolidate --min-saving-per-move 1 --dry-run --from -", pool.manifests(), 1).stderr


@pytest.mark.parametrize(
    ("flags", "on_spot", "freed"), [("", "other", []), ("--allow-spot", "other", ["a"]), ("", "web", ["a"])]
)
def test_a_pod_goes_to_a_spot_node_only_if_its_workload_runs_on_one(flags, on_spot, freed):
    pool = priced(a=3, spot=1)
    pool.patch(pool.node("spot"), metadata={"labels": SPOT})
    pool.serving(replicas=1 + (on_spot == "web"), node=["a", "spot"][: 1 + (on_spot == "web")])
    pool.serving("other", node="spot", annotations=planners.KEPT)
    assert planned(pool, flags)["nodes"] == freed


@pytest.mark.parametrize("seed", range(15))
def test_no_set_of_nodes_saves_more(seed):
    """With pods of one size, a set can be freed if its pods fit by their number."""
    chance = random.Random(seed)
    prices = {f"n{n}": round(chance.uniform(0.1, 3), 2) for n in range(6)}
    pool, sizes = priced(**prices), {name: chance.choice((2, 4, 8)) for name in prices}
    pods = {name: chance.randint(1, size - 1) for name, size in sizes.items()}
    for name in prices:
        pool.patch(pool.node(name), status={"allocatable": {"cpu": sizes[name]}})
        pool.serving(name, replicas=pods[name], node=name)
    spare = sum(sizes.values()) - sum(pods.values())
    sets = (each for count in range(6) for each in combinations(prices, count) if sum(map(sizes.get, each)) <= spare)

    plan = planned(pool)

    assert plan["saving"] == round(max(sum(map(prices.get, each)) for each in sets), 2) <= plan["mostSaving"]
