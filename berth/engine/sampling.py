"""The last few readings of each node. A new leader starts afresh, which only delays a move."""

from datetime import UTC, datetime

from berth.api.config import LoadConfig
from berth.api.load import METRICS_API, Figures, Reading
from berth.api.policy import DeschedulerPolicy, MetricsUtilization
from berth.cluster.client import Client
from berth.engine.providers import ProviderDown, node_readings, pod_use, prometheus_readings


class Sampler:
    def __init__(self, client: Client, config: LoadConfig) -> None:
        self._client = client
        self._config = config
        self._known: dict[MetricsUtilization, Figures] = {}

    def sample(self, policy: DeschedulerPolicy) -> dict[MetricsUtilization, Figures]:
        """A node that is missing from one sample, or a source that fails once, starts again from nothing."""
        self._known = {asked: self._with_one_more(asked, policy) for asked in policy.measurements}
        return self._known

    def with_pods(self) -> dict[MetricsUtilization, Figures]:
        """Pods are many, so they are asked for only when a cycle starts."""
        return {
            asked: self._add_pods(known) if asked.source == METRICS_API else known
            for asked, known in self._known.items()
        }

    def _with_one_more(self, asked: MetricsUtilization, policy: DeschedulerPolicy) -> Figures:
        config, known = self._config, self._known.get(asked, Figures()).nodes
        try:
            if asked.source == METRICS_API:
                latest = node_readings(self._client)
            else:
                latest = prometheus_readings(policy.prometheus, asked.prometheus.query, self._client, config.interval)
        except ProviderDown as error:
            return Figures(trouble=str(error))

        def series(node: str, new: Reading) -> list[Reading]:
            """The metrics API repeats a reading until it has a newer one."""
            old = [each for each in known.get(node, ()) if each.time < new.time]
            unbroken = old and new.time - old[-1].time <= config.max_age + config.interval
            return [*(old if unbroken else ()), new][-config.samples :]

        return Figures({node: series(node, reading) for node, reading in latest.items()}, samples=config.samples)

    def _add_pods(self, known: Figures) -> Figures:
        try:
            return (
                known
                if known.trouble
                else known._replace(pods=pod_use(self._client, datetime.now(UTC) - self._config.max_age))
            )
        except ProviderDown as error:
            return Figures(trouble=str(error))
