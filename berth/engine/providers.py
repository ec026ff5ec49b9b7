"""Asking the metrics API and Prometheus."""

import re
import ssl
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import urllib3

from berth.api.core import Secret
from berth.api.load import METRIC_RESOURCE, Reading
from berth.api.meta import Object, Struct
from berth.api.policy import Prometheus
from berth.api.quantity import Amounts, Quantity, parse_amounts
from berth.api.room import Room
from berth.api.times import parse_duration
from berth.cluster.client import Client
from berth.cluster.errors import ClusterError, NotFound
from berth.cluster.kinds import resource_path
from berth.rules.planners.measured import needs_measuring
from berth.rules.snapshot import Snapshot

_TOKEN_KEY = "prometheusAuthToken"
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TIMEOUT = urllib3.Timeout(connect=5, read=20)
_LARGEST_ANSWER = 32 * 2**20
_LOOK_BACK = re.compile(r"(\[|\boffset\b)\s*(\d[\dsmhdwy]*)")
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


class ProviderDown(Exception):
    """It cannot be reached, refuses, or answers with something else than figures."""


class _ContainerMetrics(Struct, frozen=True):
    usage: dict[str, Quantity] = {}


class _Metrics(Object, frozen=True):
    timestamp: datetime | None = None
    window: str = "0"
    usage: dict[str, Quantity] = {}
    containers: tuple[_ContainerMetrics, ...] | None = None


class _Sample(Struct, frozen=True):
    metric: dict[str, str]
    value: tuple[float, str]


class _Result(Struct, frozen=True):
    result_type: str = ""
    result: msgspec.Raw = msgspec.Raw(b"[]")


class _Answer(Struct, frozen=True):
    data: _Result = _Result()
    error: str = ""


def node_readings(client: Client) -> dict[str, Reading]:
    return {each.name: Reading(since, time, use) for each, since, time, use in _from_the_api(client, "nodes")}


def pod_use(client: Client, not_before: datetime) -> dict[str, Amounts]:
    return {each.key: use for each, _, time, use in _from_the_api(client, "pods") if time >= not_before}


def measured_use(client: Client, snapshot: Snapshot, max_age: timedelta) -> dict[str, Amounts]:
    """For the planners, which ask only if some pod lacks requests. Without figures they leave such pods alone."""
    try:
        return pod_use(client, datetime.now(UTC) - max_age) if needs_measuring(snapshot) else {}
    except ProviderDown:
        return {}


def _from_the_api(client: Client, plural: str) -> Iterator[tuple[_Metrics, datetime, datetime, Amounts]]:
    try:
        for page in client.retrying(1).pages(resource_path("metrics.k8s.io/v1beta1", plural), {}):
            for each in (msgspec.json.decode(item, type=_Metrics) for item in page.items or ()):
                parts = Room.total(Room(parse_amounts(container.usage)) for container in each.containers or ())
                if time := each.timestamp:
                    yield each, time - parse_duration(each.window), time, parse_amounts(each.usage) or parts.amounts
    except NotFound as error:
        raise ProviderDown("the cluster does not serve metrics.k8s.io; is metrics-server installed?") from error
    except (ClusterError, ValueError) as error:
        raise ProviderDown(f"the metrics API does not answer: {error}") from error


def prometheus_readings(server: Prometheus, query: str, client: Client, lag: timedelta) -> dict[str, Reading]:
    """`lag` is how old a scrape may be. An instance with no value from 0 to 1, or with several, is left out."""
    samples, now = _ask(server, query, client), datetime.now(UTC)
    since = now - lag - reach_of(query)
    values: dict[str, list[str]] = {}
    for sample in samples:
        values.setdefault(sample.metric.get("instance", ""), []).append(sample.value[1])
    readings = {}
    for instance, (value, *others) in values.items():
        with suppress(ValueError):
            if instance and not others and 0 <= float(value) <= 1:
                readings[instance] = Reading(since, now, {METRIC_RESOURCE: float(value)})
    if not readings:
        got = f"{len(samples)} series, such as {samples[0].metric} = {samples[0].value[1]}" if samples else "nothing"
        raise ProviderDown(f"the query must give one value from 0 to 1 for each instance, and gives {got}")
    return readings


def reach_of(query: str) -> timedelta:
    """How far back it looks: by its longest range and its largest offset, up to a year."""
    longest = {"[": 0.0, "offset": 0.0}
    for kind, text in _LOOK_BACK.findall(query):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"(\d+)(ms|[smhdwy]|)", text))
        longest[kind] = max(longest[kind], seconds)
    return timedelta(seconds=min(sum(longest.values()), _SECONDS["y"]))


def _ask(server: Prometheus, query: str, client: Client) -> list[_Sample]:
    where, token = f"Prometheus at {server.url}", _token(server, client)
    try:
        with urllib3.PoolManager(ssl_context=_trust(), retries=False, timeout=_TIMEOUT) as pool:
            response = pool.request(
                "GET",
                f"{server.url.rstrip('/')}/api/v1/query",
                fields={"query": query},
                headers={"Authorization": f"Bearer {token}"} if token else {},
                preload_content=False,
            )
            body = response.read(_LARGEST_ANSWER)
    except urllib3.exceptions.HTTPError as error:
        raise ProviderDown(f"cannot reach {where}: {error}") from error
    why = response.headers.get("Location") or body[:200].decode(errors="replace").strip()
    with suppress(msgspec.MsgspecError):
        answer = msgspec.json.decode(body, type=_Answer)
        if (kind := answer.data.result_type) == "vector":
            return msgspec.json.decode(answer.data.result, type=list[_Sample])
        why = answer.error or (f"the query gives a {kind}, and must give an instant vector" if kind else why)
    raise ProviderDown(
        f"{where} answered {response.status}: {why}{'; see authToken' * (response.status in (401, 403))}"
    )


def _token(server: Prometheus, client: Client) -> str:
    """Without a Secret it is the pod's own, as in the descheduler; but that is never sent in the clear."""
    if (reference := server.auth_token.secret_reference) is None:
        own = _ACCOUNT / "token"
        return own.read_text().strip() if server.url.startswith("https:") and own.exists() else ""
    try:
        secret = client.get(Secret, reference.key)
    except ClusterError as error:
        raise ProviderDown(f"cannot read the token for Prometheus: {error}") from error
    token = (secret.data.get(_TOKEN_KEY, b"") if secret else b"").strip()
    if not re.fullmatch(rb"[!-~]+", token):
        lack = f"has no token under the key {_TOKEN_KEY}" if secret else "does not exist"
        raise ProviderDown(f"cannot read the token for Prometheus: Secret {reference.key} {lack}")
    return token.decode()


def _trust() -> ssl.SSLContext:
    """The system's authorities, the cluster's, and OpenShift's for Services."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for authority in _ACCOUNT.glob("*ca.crt"):
        context.load_verify_locations(authority)
    return context
