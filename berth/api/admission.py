"""AdmissionReview v1: the request, and the few answers that Berth gives."""

from collections.abc import Sequence

import msgspec

from berth.api.meta import Json, Metadata, Reference, Struct

_NULL = msgspec.Raw(b"null")
_LONGEST_WARNING = 250


class User(Struct, frozen=True):
    username: str = ""


class Request(Struct, frozen=True):
    uid: str
    operation: str = ""
    namespace: str = ""
    name: str = ""
    user_info: User = User()
    dry_run: bool = False
    object: msgspec.Raw = _NULL
    old_object: msgspec.Raw = _NULL


class Review(Struct, frozen=True):
    request: Request


def allow(request: Request, patch: Sequence[Json] = (), warnings: Sequence[str] = ()) -> Json:
    response: Json = {"allowed": True}
    if patch:
        response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}
    if warnings:
        response["warnings"] = [" ".join(warning.split())[:_LONGEST_WARNING] for warning in warnings]
    return _answer(request, response)


def deny(request: Request, message: str, code: int = 422, reason: str = "") -> Json:
    return _answer(request, {"allowed": False, "status": {"code": code, "message": message, "reason": reason}})


def _answer(request: Request, response: Json) -> Json:
    return {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": request.uid, **response},
    }


class DeleteOptions(Struct, frozen=True):
    dry_run: tuple[str, ...] = ()
    grace_period_seconds: int | None = None
    preconditions: Reference = Reference()


class Eviction(Struct, frozen=True):
    delete_options: DeleteOptions = DeleteOptions()
    metadata: Metadata = Metadata()
