import json
import math

import manifests
from tests.support import make
from tests.support.evicting import evict
from tests.support.prometheus import answer, scraping
from tests.support.read import eventually, message

PANELS = json.loads((manifests.ROOT / "dashboard.json").read_text())["panels"]


def test_each_query_shows_a_drain_that_prometheus_has_scraped(cluster, tmp_path):
    for part in cluster.sandbox.berth.parts:  # For counters that start at nothing.
        cluster.restart(part)
    cluster.add_nodes(a=3)
    cluster.run(make.deployment("web"))
    cluster.run(make.workload("StatefulSet", "db", annotations=make.slow(ready=1)))

    def shown(title):
        (panel,) = (panel for panel in PANELS if panel["title"] == title)
        found = {}
        for target in panel["targets"]:
            for labels, value in answer(
                url, target["expr"].replace("$__range", "5m").replace("$__rate_interval", "5m")
            ):
                legend = (
                    target["legendFormat"].replace("{{", "{").replace("}}", "}").format_map({"reason": ""} | labels)
                )
                found |= {} if math.isnan(value) else {legend: value}
        return found

    with scraping(tmp_path, list(cluster.sandbox.berth.health_addresses.values())) as url:
        cluster.add_nodes(b=6)
        cluster.berth("drain", "a")
        cluster.reserve(make.reservation("room", allocateOnce=False, pod={"requests": {"cpu": 2, "memory": "1Gi"}}))
        cluster.run(make.pod("owner", labels={"app": "owner"}, requests={"cpu": 1, "memory": "1Mi"}))
        cluster.until_phase(cluster.create(make.drain("a", name="again")), "Succeeded")
        for wish in ("true", "observe"):
            evict(cluster, *cluster.run(make.deployment(wish, labels={"berth.dev/intercept-evictions": wish})))
        eventually(lambda: any("nodes are available" in message(job) for job in cluster.list("PodMigrationJob")))

        expected = {
            "Moves by result": {"Succeeded: Complete": 2},
            "Open moves, by what they wait for": {"Running Unschedulable": 1},
            "Held CPU": {"Reserved": 2, "Used": 1},
            "Held memory": {"Reserved": 2**30, "Used": 2**20},
            "Intercepted evictions": {"hold_off: Moving": 1},
            "Observed evictions": {"hold_off: Moving": 1},
        }
        eventually(
            lambda: all(shown(title) == expected[title] for title in expected),
            explain=lambda: list(map(shown, expected)),
        )
        assert {legend: round(value) for legend, value in shown("Gaps").items()} == {"No gap": 1, "With a gap": 1}
        assert shown("Time without a Ready pod")["Gaps"] >= 1
        assert shown("Drains")["Succeeded"] >= 1
        assert shown("Reservations").items() >= {"Available": 1, "Pending": 1}.items()
        assert shown("Longest waits").keys() == {"Open move", "Gated pod"}
        assert {"/mutate median", "/mutate 99th percentile"} <= shown("Webhook and extender latency").keys()
    assert len(PANELS) == len(expected) + 6
