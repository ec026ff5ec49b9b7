"""An API server that is busy, or fails for a moment."""

import time
from contextlib import closing

import pytest
import yaml

from berth.api.core import Node
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.kube.errors import ApiError
from sandbox.relay import Relay
from tests.support import make
from tests.support.read import eventually, node_of


class Busy(Relay):
    """Answers the requests that `concerns` picks with the `codes`, one each. A 504 comes after the work is done."""

    def __init__(self, cluster, folder, concerns, codes):
        super().__init__(cluster.client)
        self.concerns, self.codes, self.times = concerns, iter(codes), []
        user = yaml.safe_load(cluster.kubeconfig.read_text())["users"][0]["user"]
        self.kubeconfig = self.write_kubeconfig(folder / "kubeconfig", user)

    def answer(self, request):
        if not self.concerns(request):
            return super().answer(request)
        self.times.append(time.monotonic())
        code = next(self.codes, None)
        if code == 504 and request.method != "GET":
            b"".join(super().answer(request)[1])
        return (code, [b"Try again later\n"]) if code else super().answer(request)


@pytest.mark.parametrize("code", [429, 500, 503, 504])
def test_a_drain_rides_out_a_failure_of_each_request(cluster, tmp_path, code):
    cluster.crowd(1)
    cluster.add_nodes(b=1)
    seen = set()

    def is_new(request):
        identity = request.method, request.path, "watch" in request.query
        return identity not in seen and not seen.add(identity)

    with closing(Busy(cluster, tmp_path, is_new, iter(lambda: code, None))) as relay:
        cluster.kubeconfig = relay.kubeconfig
        cluster.berth("drain", "a")

    assert list(map(node_of, cluster.ready_pods("app-0", 1))) == ["b"]
    assert len(cluster.list("PodMigrationJob")) == 1


@pytest.mark.parametrize("watch", [False, True], ids=["list", "watch"])
def test_retry_after_is_honoured(cluster, tmp_path, watch):
    codes = [429]
    with closing(Busy(cluster, tmp_path, lambda request: ("watch" in request.query) == watch, codes)) as relay:
        relay.retry_after = 2
        client = Client.connect(relay.kubeconfig)
        if watch:
            Cache(client, [Node]).start()
        else:
            client.list(Node)
        eventually(lambda: len(relay.times) > 1)

    assert relay.times[1] - relay.times[0] >= 2


def test_retries_are_bounded_and_leave_evictions_alone(cluster, tmp_path):
    with closing(Busy(cluster, tmp_path, lambda _: True, [429] * 99)) as relay:
        client = Client.connect(relay.kubeconfig)
        with pytest.raises(ApiError, match="Try again later"):
            client.request("POST", f"{cluster.path(make.pod('p'))}/eviction", {})
        assert len(relay.times) == 1

        with pytest.raises(ApiError, match="Try again later"):
            client.list(Node)
        assert len(relay.times) == 12
