"""Tells of harm from the pods and the scheduler alone. It reads no status of Berth's, and runs none of its rules."""

from contextlib import suppress

from berth.kube.errors import ApiError
from tests.support import make
from tests.support.awkward import pods_of, serving
from tests.support.read import labels, name, node_of, phase, ready, uid, unschedulable, version


class Observer:
    """Make it when the cluster is at rest."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._could_roll = self._can_roll()
        self._before = pods_of(cluster)

    def harm(self):
        """Ask when the cluster is at rest again."""
        after = pods_of(self._cluster)
        short = serving(self._before) - serving(after)
        tasks = (pod for pod in self._before if "job-name" in labels(pod) and phase(pod) == "Running")
        return [
            *(f"outage: {what}" for what in self._outages()),
            *(f"stranded: {app}" for app in sorted(short)),
            *(f"restarted: {name(pod)}" for pod in tasks if uid(pod) not in map(uid, after)),
            *(f"wedged: {app}" for app, can in self._can_roll().items() if self._could_roll.get(app) and not can),
        ]

    def moved(self):
        """The names of the pods that are gone."""
        after = set(map(uid, pods_of(self._cluster)))
        return {name(pod) for pod in self._before if uid(pod) not in after}

    def _outages(self):
        selectors = {app: {"app": app} for app in serving(self._before)}
        selectors |= {f"Service {name(each)}": each["spec"]["selector"] for each in self._cluster.list("Service")}

        def dark(pods):
            up = [labels(pod).items() for pod in pods if ready(pod)]
            return {what for what, wanted in selectors.items() if not any(wanted.items() <= each for each in up)}

        history, start, seen = self._cluster.history, max(map(version, self._before)), set()
        for (_, changed), pods in zip(history.events("Pod"), history.states("Pod"), strict=False):
            seen |= dark(pods) if version(changed) > start else set()
        return sorted(seen - dark(self._before))

    def _can_roll(self):
        """For each Deployment, whether the scheduler finds a node for the first pod of its next revision."""
        found = (each for space in (None, "kube-system") for each in self._cluster.list("Deployment", space))
        surging = (each for each in found if each["spec"]["strategy"]["type"] != "Recreate")
        return {name(each): placed for each in surging if (placed := self._is_placed(each)) is not None}

    def _is_placed(self, deployment):
        cluster, template = self._cluster, deployment["spec"]["template"]
        probe = make.pod(
            "probe", labels=labels(template) | {"pod-template-hash": "next"}, annotations=make.slow(ready="never")
        )
        # Without its priority, so that it preempts nobody.
        probe["spec"] = template["spec"] | {"priorityClassName": None}
        with suppress(ApiError):  # A quota or a policy stops that rollout, wherever the pods are.
            probe = cluster.create(probe, deployment["metadata"]["namespace"])
            placed = node_of(cluster.until(probe, lambda pod: node_of(pod) or unschedulable(pod)))
            cluster.delete(probe, gracePeriodSeconds=0)
            cluster.until_gone(probe)
            return bool(placed)
        return None
