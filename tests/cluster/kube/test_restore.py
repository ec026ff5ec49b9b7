import shutil

import pytest

from berth.api.core import Node
from berth.kube.cache import Cache
from tests.support import make
from tests.support.read import eventually


@pytest.mark.soak
def test_the_cache_goes_back_with_etcd(disposable_cluster, tmp_path):
    cluster, box = disposable_cluster, disposable_cluster.sandbox
    data, cache = box.plane.state / "etcd", Cache(box.client, [Node])

    def with_etcd_stopped(action):
        for part in ("kube-apiserver", "etcd"):
            box.processes.stop(part)
        action()
        for part in ("etcd", "kube-apiserver"):
            box.processes.start(part)
        box.processes.wait_for("the API server", lambda: box.client.retrying(0).request("GET", "/readyz"))

    def cached():
        with cache.reading() as snapshot:
            return {node.name: node.labels.get("edits") for node in snapshot.nodes}

    node = cluster.add_nodes(a=1)
    with_etcd_stopped(lambda: shutil.copytree(data, tmp_path / "backup"))
    cache.start()
    cluster.add_nodes(ghost=1)
    for edits in range(300):  # More than the control plane writes while it starts.
        cluster.patch(node, {"metadata": {"labels": {"edits": str(edits)}}})
    eventually(lambda: cached() == {"a": "299", "ghost": None})

    with_etcd_stopped(lambda: (shutil.rmtree(data), shutil.copytree(tmp_path / "backup", data)))

    eventually(lambda: cached() == {"a": None})
    cluster.create(make.node("later"))
    eventually(lambda: "later" in cached())
