"""The last few readings of each node's load, from the metrics API or Prometheus."""

import re
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import urllib3

from berth.api.config import LoadConfig
from berth.api.core import Secret
from berth.api.meta import Struct
from berth.api.policy import METRIC_RESOURCE, METRICS_API, DeschedulerPolicy, MetricsUtilization, Prometheus
from berth.kube.client import Client
from berth.kube.errors import ClusterError
from berth.model.lookups import Figures, Reading
from berth.plan.lookups import ProviderDown, node_readings, pod_use

_TOKEN_KEY = "prometheusAuthToken"
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TIMEOUT = urllib3.Timeout(connect=5, read=20)
_LARGEST_ANSWER = 32 * 2**20
_LOOK_BACK = re.compile(r"(\[|\boffset\b)\s*(\d[\dsmhdwy]*)")
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


class Sampler:
    def __init__(self, client: Client, config: LoadConfig) -> None:
        self._client = client
        self._config = config
        self._known: dict[MetricsUtilization, Figures] = {}

    def sample(self, policy: DeschedulerPolicy) -> dict[MetricsUtilization, Figures]:
        """A node that is missing from one sample, or a source that fails once, starts again from nothing."""
        self._known = {asked: self._with_one_more(asked, policy) for asked in policy.measurements}
        return self._known

    def with_pods(self) -> dict[MetricsUtilization, Figures]:
        """Pods are many, so they are asked for only when a cycle starts."""
        return {
            asked: self._add_pods(known) if asked.source == METRICS_API else known
            for asked, known in self._known.items()
        }

    def _with_one_more(self, asked: MetricsUtilization, policy: DeschedulerPolicy) -> Figures:
        config, known = self._config, self._known.get(asked, Figures()).nodes
        try:
            if asked.source == METRICS_API:
                latest = node_readings(self._client)
            else:
                latest = prometheus_readings(policy.prometheus, asked.prometheus.query, self._client, config.interval)
        except ProviderDown as error:
            return Figures(trouble=str(error))

        def series(node: str, new: Reading) -> list[Reading]:
            """The metrics API repeats a reading until it has a newer one."""
            old = [each for each in known.get(node, ()) if each.time < new.time]
            unbroken = old and new.time - old[-1].time <= config.max_age + config.interval
            return [*(old if unbroken else ()), new][-config.samples :]

        return Figures({node: series(node, reading) for node, reading in latest.items()}, samples=config.samples)

    def _add_pods(self, known: Figures) -> Figures:
        if known.trouble:
            return known
        try:
            return known._replace(pods=pod_use(self._client, datetime.now(UTC) - self._config.max_age))
        except ProviderDown as error:
            return Figures(trouble=str(error))


class _Sample(Struct, frozen=True):
    metric: dict[str, str]
    value: tuple[float, str]


class _Result(Struct, frozen=True):
    result_type: str = ""
    result: msgspec.Raw = msgspec.Raw(b"[]")


class _PrometheusReply(Struct, frozen=True):
    data: _Result = _Result()
    error: str = ""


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
    """How far back the query looks: its longest range plus its largest offset, up to a year."""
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
        answer = msgspec.json.decode(body, type=_PrometheusReply)
        if (kind := answer.data.result_type) == "vector":
            return msgspec.json.decode(answer.data.result, type=list[_Sample])
        why = answer.error or (f"the query gives a {kind}, and must give an instant vector" if kind else why)
    hint = "; see authToken" if response.status in (401, 403) else ""
    raise ProviderDown(f"{where} answered {response.status}: {why}{hint}")


def _token(server: Prometheus, client: Client) -> str:
    """Without a Secret, the ServiceAccount's token is used, as in the descheduler, but only over HTTPS."""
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
    """Trusts the system's CAs, the cluster's, and OpenShift's service CA."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for authority in _ACCOUNT.glob("*ca.crt"):
        context.load_verify_locations(authority)
    return context
