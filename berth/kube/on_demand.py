"""Watching the kinds of dynamic resource allocation (DRA) only in a cluster that uses it."""

import threading
import time
from contextlib import suppress

from berth.api.core import Node
from berth.api.devices import DeviceClass
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.kube.cache import Cache
from berth.kube.errors import ClusterError
from berth.kube.kinds import OWN_KINDS
from berth.model.snapshot import ON_DEMAND
from berth.model.wakeups import Change

_SECONDS_BETWEEN_LOOKS = 10


class DeviceWatches:
    """Starts them at the first pod or Reservation that has a claim, and before any rule decides about that.

    A DeviceClass may also serve a resource that every pod so far has got from a device plugin. Where nodes list such a
    resource, the classes are looked at whenever a node or an object of Berth's is created.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._has_plugins = False
        self._worth_a_look = threading.Event()

    def start(self) -> None:
        self._cache.subscribe(self._notice)
        threading.Thread(target=self._look, name="look for DeviceClasses", daemon=True).start()

    def _notice(self, change: Change) -> None:
        new = change.new
        if new is None or DeviceClass in self._cache.watches:
            return
        pod = new.template_pod if isinstance(new, Reservation) else new
        if isinstance(pod, Pod) and (pod.spec.resource_claims or pod.status.extended_resource_claim_status):
            self._cache.watch_too(ON_DEMAND)
        if isinstance(new, Node):
            self._has_plugins = self._has_plugins or any("/" in resource for resource in new.status.allocatable)
        if self._has_plugins and change.old is None and isinstance(new, (Node, *OWN_KINDS)):
            self._worth_a_look.set()

    def _look(self) -> None:
        while self._worth_a_look.wait() and DeviceClass not in self._cache.watches:
            self._worth_a_look.clear()
            with suppress(ClusterError):
                if any(each.spec.extended_resource_name for each in self._cache.client.list(DeviceClass)):
                    self._cache.watch_too(ON_DEMAND)
            time.sleep(_SECONDS_BETWEEN_LOOKS)
