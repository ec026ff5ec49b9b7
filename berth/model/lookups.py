"""The results of Berth's own requests and searches. They are kept in the snapshot, in memory only."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from berth.api.annotations import Victim
from berth.api.core import ResourceQuota
from berth.api.meta import Object, Reference
from berth.api.pod import Pod
from berth.api.podspec import PodTemplate
from berth.api.resources import Amounts
from berth.api.workloads import Workload

WRITES_ACCEPTED = "WritesAccepted"
"""The type of the condition that reports a WriteFailure."""
WRITE_REFUSED = "WriteRefused"
CREATE = "create"


class Lookup(Object, frozen=True):
    """Not an API object, so a snapshot can be asked for it whichever kinds are watched."""


class CustomWorkload(Workload, Lookup, frozen=True):
    """A custom resource that owns pods, read by the paths in its profile. Any kind may be one, so none is watched."""

    api_version: str = ""
    kind: str = ""
    no_surge_with: str = ""
    """The path of a field that it has, and that rules out a surge."""

    @property
    def key(self) -> str:
        return self.uid

    @property
    def may_outdate_its_pods(self) -> bool:
        return bool(self.spec.template.spec.containers)

    @property
    def typed_reference(self) -> Reference:
        return Reference(self.api_version, self.kind, self.namespace, self.name, self.uid)


class Preview(Lookup, frozen=True):
    """The API server's answer to a dry run of a pod's replacement. It has the pod's name and UID."""

    replacement: Pod = Pod()
    """The pod as admission returned it, or else an estimate from the template."""
    generation: int = 0
    """The generation of the controller whose template was tried."""
    job: str = ""
    """The UID of the job that asked, if one did."""
    refusal: str = ""
    """In the API server's words."""
    passes: bool = False
    """Whether the refusal is a transient failure, which says nothing about the pod."""
    over_quota: str = ""
    """A quota's refusal. It counts the old pod too, so it rules out only a surge."""
    other_quota: ResourceQuota | None = None
    """The quota as that refusal describes it, if it is no ResourceQuota: one over several namespaces, say."""
    unchecked: tuple[str, ...] = ()
    admitted: bool = False
    turned_away: bool = False
    """Whether the dry run was refused because of who asked. The last entry of `unchecked` has the details."""
    unwritable: str = ""
    """Why Berth could not annotate the old pod, and so could not record the new pod's allocation either."""
    stops_when_evicted: bool = False
    """For a pod whose operator may migrate it: a dry run of its eviction was accepted, so the operator would not."""


class TemplatePreview(Preview, frozen=True):
    """A dry run of the next pod of a Headroom's workload. It has the Headroom's name and UID."""

    workload_uid: str = ""
    asked: PodTemplate = PodTemplate()
    """What to reserve by the template alone."""
    needs: PodTemplate = PodTemplate()
    """What to reserve after admission."""


class ServerVersion(Lookup, frozen=True):
    """The API server's answer at /version. It has no name."""

    git_version: str = ""


def major_and_minor(version: str) -> tuple[int, int]:
    """Of a version such as v1.34.3-gke.100; zeros if it is none."""
    found = re.match(r"v?(\d{1,4})\.(\d{1,4})", version)
    return (int(found[1]), int(found[2])) if found else (0, 0)


class StaleLease(Lookup, frozen=True):
    silent: bool = False
    """The kubelet has missed a further renewal, so the node counts as dead well before Kubernetes taints it."""


class WriteFailure(Lookup, frozen=True):
    """A write that keeps failing. Its creation timestamp is the time of the first failure."""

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
    """The victims that the planner has chosen for a preempting job. It has the job's name and UID."""

    victims: tuple[Victim, ...] = ()


class PostAnswer(Lookup, frozen=True):
    """What came of a job's last request to its pod. It has the job's name and UID, and is dated by its last change."""

    purpose: str = ""
    status: int = 0
    trouble: str = ""
    """Why there is no status. It quotes nothing that the pod has sent."""

    @property
    def pending(self) -> bool:
        return not (self.status or self.trouble)


class Reading(NamedTuple):
    since: datetime
    """The start of the window that the reading covers."""
    time: datetime
    use: Mapping[str, float]
    """Amounts by resource. For the MetricResource, a share from 0 to 1."""


class Figures(NamedTuple):
    """The utilization that one metrics source has reported."""

    nodes: Mapping[str, Sequence[Reading]] = {}
    """Each node's readings, oldest first."""
    pods: Mapping[str, Amounts] | None = None
    """The latest usage by pod key, if the source reports on pods."""
    samples: int = 1
    """In how many readings a node must be hot."""
    trouble: str = ""
    """Why there are no figures."""
