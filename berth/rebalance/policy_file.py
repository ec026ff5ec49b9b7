"""Finding the DeschedulerPolicy in a file: bare, in a ConfigMap or in Helm values, and among other documents."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from berth.api.meta import Json, nested_value
from berth.api.policy import DeschedulerPolicy
from berth.api.schemas.policy import read_policy
from berth.api.yaml_loading import AliasLimit
from berth.engine import metrics
from berth.runtime.documents import BadFile, parse_documents, read_text

log = logging.getLogger(__name__)

_POLICY_KEY = "deschedulerPolicy"
_SIGNS = ("DeschedulerPolicy", "descheduler/v1", _POLICY_KEY)


def load_policy(path: Path) -> DeschedulerPolicy:
    text = read_text(path)
    limit = AliasLimit(len(text))
    found = list(_policies(parse_documents(text, str(path), limit), str(path), limit))
    if len(found) != 1:
        none = "no DeschedulerPolicy, bare or in a ConfigMap, and no deschedulerPolicy in Helm values"
        count = f"{len(found)} policies" if found else none
        raise BadFile(f"{path}: has {count}; there must be exactly one")
    source, document = found[0]
    try:
        return read_policy(document)
    except ValueError as error:
        raise BadFile.listing(source, error) from error


def _policies(documents: Iterable[object], source: str, limit: AliasLimit) -> Iterator[tuple[str, Json]]:
    for document in (document for document in documents if isinstance(document, dict)):
        kind, data, items = document.get("kind"), document.get("data"), document.get("items")
        if kind == "ConfigMap" and isinstance(data, dict):
            for key, text in data.items():
                if isinstance(text, str) and any(sign in text for sign in _SIGNS):
                    where = f"{source}: data[{key}]"
                    yield from _policies(parse_documents(text, where, limit), where, limit)
        elif kind == "List" and isinstance(items, list):
            yield from _policies(items, source, limit)
        elif kind == "HelmRelease":
            yield from _in_values(nested_value(document, "spec", "values"), f"{source}: spec.values")
        elif kind == "Application":
            yield from _in_an_application(document, source, limit)
        # Any one sign will do, so that a typo in another field is reported as a typo.
        elif (
            kind == "DeschedulerPolicy"
            or str(document.get("apiVersion")).startswith("descheduler/")
            or ("profiles" in document and kind is None)
        ):
            yield source, document
        else:  # The chart's values have a `kind` of their own: CronJob or Deployment.
            yield from _in_values(document, source)


def _in_an_application(application: Json, source: str, limit: AliasLimit) -> Iterator[tuple[str, Json]]:
    """Argo CD takes `valuesObject` in place of `values`, and applies `parameters` over either."""
    several = nested_value(application, "spec", "sources")
    for each in several if isinstance(several, list) and several else [nested_value(application, "spec", "source")]:
        values, text = nested_value(each, "helm", "valuesObject"), nested_value(each, "helm", "values")
        where = f"{source}: helm.values"
        if not values and isinstance(text, str):
            values = next(iter(parse_documents(text, where, limit)), None)
        if _POLICY_KEY in str(nested_value(each, "helm", "parameters")):
            raise BadFile(f"{source}: helm.parameters: sets a part of {_POLICY_KEY}; give it all in valuesObject")
        yield from _in_values(values, where)


def _in_values(values: object, source: str) -> Iterator[tuple[str, Json]]:
    """Finds policies in Helm values, at the top or under a subchart's name. The chart adds apiVersion and kind."""
    charts = [values, *values.values()] if isinstance(values, dict) else []
    for chart in (chart for chart in charts if isinstance(chart, dict) and _POLICY_KEY in chart):
        given, where = chart[_POLICY_KEY], f"{source}: {_POLICY_KEY}"
        if not isinstance(given, dict):
            raise BadFile(f"{where}: must be a map")
        if "profiles" not in given and "strategies" not in given:
            raise BadFile(f"{where}: has no profiles, so the chart's own would apply; give what `helm template` prints")
        version = chart.get("deschedulerPolicyAPIVersion", "descheduler/v1alpha2")
        yield where, {"apiVersion": version, "kind": "DeschedulerPolicy"} | given


class PolicyFile:
    """The last good policy in a file. With no file there is none."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp: object = None
        self._policy: DeschedulerPolicy | None = None

    def current(self) -> DeschedulerPolicy | None:
        try:
            stat = self._path.stat()
        except OSError:
            self._stamp = self._policy = None
            metrics.POLICY_BROKEN.set(0)
            return None
        if (stamp := (stat.st_ino, stat.st_mtime_ns, stat.st_size)) != self._stamp:
            self._stamp = stamp
            try:
                self._policy = load_policy(self._path)
                metrics.POLICY_BROKEN.set(0)
                log.info("policy loaded")
            except BadFile as error:
                metrics.POLICY_BROKEN.set(1)
                log.error("policy refused; the last good one, if any, stays in force", extra={"error": str(error)})
        return self._policy
