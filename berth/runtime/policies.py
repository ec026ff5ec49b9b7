"""Finding the DeschedulerPolicy in a file: bare, in a ConfigMap, or among other documents."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from berth.api.meta import Json
from berth.api.policy import DeschedulerPolicy
from berth.api.schemas.policy import read_policy
from berth.runtime.documents import BadFile, parse_documents, read_documents


def load_policy(path: Path) -> DeschedulerPolicy:
    found = list(_policies(read_documents(path), str(path)))
    if len(found) != 1:
        count = f"{len(found)} policies" if found else "no DeschedulerPolicy, bare or in a ConfigMap"
        raise BadFile(f"{path}: has {count}; there must be exactly one")
    source, document = found[0]
    try:
        return read_policy(document)
    except ValueError as error:
        raise BadFile.listing(source, error) from error


def _policies(documents: Iterable[object], source: str) -> Iterator[tuple[str, Json]]:
    for document in (document for document in documents if isinstance(document, dict)):
        kind, data, items = document.get("kind"), document.get("data"), document.get("items")
        if kind == "ConfigMap" and isinstance(data, dict):
            for key, text in data.items():
                if isinstance(text, str) and ("DeschedulerPolicy" in text or "descheduler/v1" in text):
                    yield from _policies(parse_documents(text, f"{source}: data[{key}]"), f"{source}: data[{key}]")
        elif kind == "List" and isinstance(items, list):
            yield from _policies(items, source)
        # Any one sign will do, so that a slip in another is reported as that.
        elif (
            kind == "DeschedulerPolicy"
            or str(document.get("apiVersion")).startswith("descheduler/")
            or ("profiles" in document and kind is None)
        ):
            yield source, document
