"""The Headroom kind, and what is found out about its workload."""

from berth.api.meta import Condition, Object, Reference, Struct
from berth.api.resources import Quantity
from berth.api.window import Window

SCALABLE = {"Deployment": "apps", "StatefulSet": "apps", "ReplicaSet": "apps", "ReplicationController": ""}
"""The kinds that it can name, with their API groups."""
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
    """Not an API field: why the spec could not be read. The spec is then empty."""

    @property
    def workload(self) -> Reference:
        """Without a UID, so that it holds for one that is created, or created again, later."""
        given = self.spec.scalable_ref
        return Reference("apps/v1" if SCALABLE.get(given.kind) else "v1", given.kind, self.namespace, given.name)
