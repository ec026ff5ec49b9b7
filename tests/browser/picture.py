"""`python -m tests.browser.picture` audits a small shop in the sandbox, and makes docs/images/audit.png."""

import logging
import tempfile
from pathlib import Path

from sandbox import defaults
from sandbox.cluster import Options, running
from tests.browser.chromium import chromium
from tests.support import make
from tests.support.cluster import Cluster
from tests.support.manual import DOCS


def open_a_shop(cluster):
    def near(*nodes):
        preference = {"weight": 100, "preference": make.node_terms(make.HOST, *nodes)["nodeSelectorTerms"][0]}
        return {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}}}

    cluster.add_nodes(*(make.node(f"node-{n}", 12 if n == 1 else 8) for n in range(1, 7)))
    cluster.run(make.deployment("search", cpu=11, **near("node-1")))
    cluster.run(make.deployment("storefront", 4, cpu=2, affinity=make.apart_from("storefront")))
    cluster.run(make.deployment("checkout", **near("node-2")))
    cluster.run(make.deployment("payments", cpu=2, **near("node-3")))
    cluster.run(make.workload("StatefulSet", "cache", **near("node-2")))
    cluster.run(make.task("reindex", {"backoffLimit": 0}, cpu=3, **near("node-4")))
    cluster.guard(make.budget("payments", minAvailable=1))


def main():
    logging.disable()
    with tempfile.TemporaryDirectory() as folder, running(Path(folder), Options(0, False, defaults.KUBERNETES)) as box:
        open_a_shop(cluster := Cluster(box, None, None, "shop"))
        report = cluster.berth("audit", "-o", "html").stdout
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1344, "height": 600})
        page.set_content(report)
        page.screenshot(path=DOCS / "images" / "audit.png", full_page=True)


if __name__ == "__main__":
    main()
