"""Measured use, as a metrics provider tells it. It is kept in memory only."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from berth.api.quantity import Amounts

METRICS_API = "KubernetesMetrics"
PROMETHEUS = "Prometheus"
METRIC_RESOURCE = "MetricResource"
"""The descheduler's name for whatever a Prometheus query measures."""


class Reading(NamedTuple):
    since: datetime
    """It may show what was so as early as this."""
    time: datetime
    use: Mapping[str, float]
    """Amounts; but for the MetricResource, a share from 0 to 1."""


class Figures(NamedTuple):
    """What one source has said."""

    nodes: Mapping[str, Sequence[Reading]] = {}
    """The oldest first."""
    pods: Mapping[str, Amounts] | None = None
    """The latest, by the pod's key, if the source knows pods."""
    samples: int = 1
    """How many readings a node must be hot in."""
    trouble: str = ""
    """Why there are none."""
