"""Prints the metrics that one process's module registers. Collectors are global, so each needs its own interpreter."""

import sys
from contextlib import nullcontext
from importlib import import_module
from types import SimpleNamespace
from typing import cast

import msgspec
from prometheus_client import REGISTRY

from berth.kube.cache import Cache
from berth.model.snapshot import Snapshot


class Metric(msgspec.Struct, frozen=True, order=True):
    name: str
    type: str
    labels: tuple[str, ...]
    help: str


def registered_by(module: str) -> list[Metric]:
    collectors = []
    if of_the_state := getattr(import_module(module), "StateCollector", None):  # It is registered only at the start.
        collectors.append(of_the_state(cast(Cache, SimpleNamespace(reading=lambda: nullcontext(Snapshot())))))
    # prometheus_client has no public way to the label names of a metric that has no samples yet.
    collectors += REGISTRY._collector_to_names
    return [
        Metric(
            family.name + "_total" * (family.type == "counter"),
            family.type,
            tuple(getattr(family, "_labelnames", None) or getattr(collector, "_labelnames", ())),
            family.documentation,
        )
        for collector in collectors
        for family in collector.collect()
        if family.name.startswith("berth_")
    ]


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(registered_by(sys.argv[1])))
