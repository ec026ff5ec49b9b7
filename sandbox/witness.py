"""Watching a sandbox's services for outages."""

from berth.api.pod import Pod
from berth.kube.cache import Cache
from berth.model.wakeups import Change
from sandbox.cluster import Sandbox


class Witness:
    """Watches the namespace `default`, in which pods name their service with the label `app`."""

    def __init__(self, box: Sandbox) -> None:
        self.went_down: set[str] = set()
        """The services that were left without a Ready pod, however briefly."""
        self._cache = Cache(box.client, [(Pod, "default/")])
        self._cache.subscribe(self._notice)
        self._cache.start()
        self._cache.wait_until_fresh()

    def pods(self) -> list[Pod]:
        with self._cache.reading() as snapshot:
            return list(snapshot.pods)

    def _notice(self, change: Change) -> None:
        old, new = change.old, change.new
        if old and old.ready and not (new and new.ready):
            app = old.labels["app"]
            if not any(pod.ready and pod.labels["app"] == app for pod in self.pods()):
                self.went_down.add(app)
