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


class Lookup(Object, frozen=True):
    """No API object, so every snapshot has its kinds."""


class Preview(Lookup, frozen=True):
    """The API server's answer to a dry run of a pod's replacement. It has the pod's name and UID."""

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
    turned_away: bool = False
    """Whether the dry run was refused because of who asked. The last of `unchecked` then says so."""
    unwritable: str = ""
    """Why Berth could not annotate the old pod, and so could not record the claim of the new one."""


class TemplatePreview(Preview, frozen=True):
    """The same for the next pod of a Headroom's workload. It has the Headroom's name and UID."""

    workload_uid: str = ""
    asked: PodTemplate = PodTemplate()
    """What to reserve by the template alone."""
    needs: PodTemplate = PodTemplate()
    """What to reserve after admission."""


class StaleLease(Lookup, frozen=True):
    silent: bool = False
    """It has missed a further renewal, so the node is taken for dead, well before Kubernetes taints it."""


class WriteFailure(Lookup, frozen=True):
    """Its creation is the first failure."""

    verb: str = ""
    request: str = ""
    cause: str = ""
    """In the API server's words."""
    waiting: tuple[str, ...] = ()
    """The UIDs of the objects that wait for the write."""

    @property
    def message(self) -> str:
        return f"Berth's request to {self.request} failed: {self.cause}"


class PreemptionPlan(Lookup, frozen=True):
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
