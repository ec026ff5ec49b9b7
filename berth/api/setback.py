"""A write that keeps failing. It is kept in memory only: after a restart, the next try finds it out again."""

from berth.api.meta import Object

WRITES_ACCEPTED = "WritesAccepted"
"""The type of the condition that tells of it."""
WRITE_REFUSED = "WriteRefused"
CREATE = "create"
OPENING = "Berth's request to "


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
