"""The API server's refusals, as exceptions that keep its reasons."""

import re

import msgspec

from berth.api.meta import Struct


class Cause(Struct, frozen=True):
    reason: str = ""
    message: str = ""


class Details(Struct, frozen=True):
    causes: tuple[Cause, ...] = ()


class Status(Struct, frozen=True):
    code: int = 0
    message: str = ""
    details: Details = Details()


class ClusterError(Exception):
    retry_after = 0.0
    """The response's Retry-After, in seconds."""


class Unreachable(ClusterError):
    """No answer came, so a write may or may not have happened."""


class ApiError(ClusterError):
    def __init__(self, status: Status) -> None:
        super().__init__(status.message)
        self.status = status

    @property
    def by_admission(self) -> bool:
        """Whether an admission policy or webhook denied it. Those can answer with any status code."""
        return bool(re.search("denied (the )?request", self.status.message))


class Altered(ClusterError):
    """A write was accepted, but admission changed what Berth relies on."""

    def __init__(self, what: str) -> None:
        super().__init__(f"a mutating admission webhook or policy has changed {what}")


class Forbidden(ApiError):
    pass


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    pass


class Gone(ApiError):
    """A list or a watch has fallen too far behind."""


class Invalid(ApiError):
    pass


_BY_CODE = {400: Invalid, 403: Forbidden, 404: NotFound, 409: Conflict, 410: Gone, 422: Invalid}


def error_from(body: bytes, code: int = 0, retry_after: float = 0) -> ApiError:
    try:
        status = msgspec.json.decode(body, type=Status)
    except msgspec.MsgspecError:
        status = Status(code, body[:300].decode(errors="replace").strip())
    status = msgspec.structs.replace(status, code=code or status.code)
    error = _BY_CODE.get(status.code, ApiError)(status)
    error.retry_after = retry_after
    return error
