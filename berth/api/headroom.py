"""The Headroom kind."""

from berth.api.meta import Condition, Object, Reference, Struct
from berth.api.resources import Quantity
from berth.api.window import Window

SCALABLE = {"Deployment": "apps", "StatefulSet": "apps", "ReplicaSet": "apps", "ReplicationController": ""}
"""The kinds that `scalableRef` can name, with their API groups."""
MOST_SPARES = 1000
READY = "Ready"


class ScalableRef(Struct, frozen=True):
    api_group: str = ""
    kind: str = ""
    name: str = ""


class HeadroomSpec(Struct, frozen=True):
    scalable_ref: ScalableRef = ScalableRef()
    replicas: int | None = None
    percentage: int | None = None
    limits: dict[str, Quantity] = {}
    window: Window | None = None
    lead_time: str = "10m"


class HeadroomStatus(Struct, frozen=True):
    wanted: int | None = None
    held: int | None = None
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    observed_generation: int = 0


class Headroom(Object, frozen=True):
    spec: HeadroomSpec = HeadroomSpec()
    status: HeadroomStatus = HeadroomStatus()
    problem: str = ""
    """Not an API field: why the spec is invalid. The spec is then empty."""

    @property
    def workload(self) -> Reference:
        """Has no UID, so that it also matches a workload that is created or recreated later."""
        given = self.spec.scalable_ref
        return Reference("apps/v1" if SCALABLE.get(given.kind) else "v1", given.kind, self.namespace, given.name)
