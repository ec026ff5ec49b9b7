"""Evicting as other tools do."""

import subprocess

from berth.kube.errors import ApiError
from tests.support.read import eventually, name

INTERCEPT = {"berth.dev/intercept-evictions": "true"}


def label_namespace(cluster, labels):
    cluster.patch({"kind": "Namespace", "metadata": {"name": cluster.namespace}}, {"metadata": {"labels": labels}})


def kubectl_drain(cluster, *flags):
    return subprocess.Popen(
        cluster.sandbox.plane.kubectl_command("drain", *flags),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def evict(cluster, pod, annotations=None, **options):
    """The status code and the message."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name(pod), "annotations": annotations},
        "deleteOptions": options,
    }
    try:
        cluster.request("POST", f"{cluster.path(pod)}/eviction", eviction)
    except ApiError as error:
        return error.status.code, str(error)
    return 201, ""


def let_through(cluster, pod, reason):
    def count():
        return cluster.metric("berth_intercepted_evictions_total", "webhook", answer="let_through", reason=reason)

    before = count()
    eventually(lambda: evict(cluster, pod)[0] == 201)
    assert count() == before + 1
    return cluster.until_event(pod, "EvictionLetThrough")["message"]
