"""What Berth finds out by requests and searches, and keeps in the snapshot. It is in memory only."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from berth.api.annotations import Victim
from berth.api.core import ResourceQuota
from berth.api.meta import Object
from berth.api.pod import Pod
from berth.api.podspec import PodTemplate
from berth.api.resources import Amounts

WRITES_ACCEPTED = "WritesAccepted"
"""The type of the condition that tells of it."""
WRITE_REFUSED = "WriteRefused"
CREATE = "create"
OPENING = "Berth's request to "


class Preview(Object, frozen=True):
    replacement: Pod = Pod()
    """As admission returned it, or else an estimate from the template."""
    generation: int = 0
    """That of the controller whose template was tried."""
    job: str = ""
    """The UID of the job that asked, if one did."""
    refusal: str = ""
    """In the API server's words."""
    passes: bool = False
    """Whether the refusal is a failure that may pass, and no verdict on the pod."""
    over_quota: str = ""
    """A refusal that counts the old pod too, and so rules out only a second copy."""
    other_quota: ResourceQuota | None = None
    """As much as that refusal tells of a quota that is no ResourceQuota, such as one over several namespaces."""
    unchecked: tuple[str, ...] = ()
    admitted: bool = False
    unwritable: str = ""
    """Why Berth could not annotate the old pod, and so could not record the claim of the new one."""


class TemplatePreview(Object, frozen=True):
    """What a workload's next pod would need. It is kept in memory only, under its Headroom's name and UID."""

    workload_uid: str = ""
    generation: int = 0
    """That of the workload."""
    asked: PodTemplate = PodTemplate()
    """By the template alone."""
    needs: PodTemplate = PodTemplate()
    """After admission, or else an estimate."""
    admitted: bool = False
    refusal: str = ""


class StaleLease(Object, frozen=True):
    silent: bool = False
    """It has missed a further renewal, so the node is taken for dead, well before Kubernetes taints it."""


class WriteFailure(Object, frozen=True):
    """Its creation is the first failure."""

    request: str = ""
    cause: str = ""
    """In the API server's words."""
    waiting: tuple[str, ...] = ()
    """The UIDs of the objects that wait for the write."""

    @property
    def message(self) -> str:
        return f"{OPENING}{self.request} failed: {self.cause}"


class DrainPlan(Object, frozen=True):
    """All by the pod's UID."""

    occasions: frozenset[str] = frozenset()
    """What it was made for."""
    destinations: dict[str, str] = {}
    after: dict[str, list[str]] = {}
    without_room: frozenset[str] = frozenset()
    modes: dict[str, str] = {}
    obstacles: dict[str, str] = {}
    estimates: dict[str, str] = {}
    """The node on which the forecast has found room, to be tried first. Unlike `destinations`, no seeker prefers it."""
    previews: dict[str, Preview] = {}


class PreemptionPlan(Object, frozen=True):
    """What the planner has found for a preemption. It is kept in memory only, under the job's name and UID."""

    victims: tuple[Victim, ...] = ()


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
