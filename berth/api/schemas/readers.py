"""How each of Berth's kinds is read and validated."""

from collections.abc import Callable

from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.meta import Json, Object
from berth.api.reservation import Reservation
from berth.api.schemas.drain import read_drain
from berth.api.schemas.headroom import read_headroom
from berth.api.schemas.kinds import read_job, read_reservation

READERS: dict[type[Object], Callable[[Json], Object]] = {
    Reservation: read_reservation,
    PodMigrationJob: read_job,
    NodeDrain: read_drain,
    Headroom: read_headroom,
}
