"""Finding the API server and logging in as kubectl does. The `kubernetes` package differs in ways that matter."""

import os
import ssl
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec
import urllib3
import yaml
from kubernetes.client import ApiClient, Configuration
from kubernetes.config.config_exception import ConfigException
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.incluster_config import SERVICE_TOKEN_FILENAME, load_incluster_config
from kubernetes.config.kube_config import ConfigNode, FileOrData, KubeConfigLoader
from urllib3.util import create_urllib3_context

from berth.api.meta import Json
from berth.api.times import EPOCH
from berth.api.yaml_loading import AliasLimit, Loader
from berth.kube.errors import ClusterError

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

_MARGIN = timedelta(seconds=10)

_BEFORE_A_PLUGIN = {"token", "tokenFile", "username", "client-certificate", "client-certificate-data"}
# kubectl never sends credentials over plain HTTP. Berth does to loopback, where a local proxy may need them.
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class _Entry(msgspec.Struct):
    name: str = ""
    cluster: Json | None = None
    user: Json | None = None
    context: Json | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None
    contexts: list[_Entry] | None = None


@dataclass
class Kubeconfig:
    """Entries by name, without their empty fields, and with absolute paths."""

    current_context: str = ""
    clusters: dict[str, Json] = field(default_factory=dict)
    users: dict[str, Json] = field(default_factory=dict)
    contexts: dict[str, Json] = field(default_factory=dict)


class BadKubeconfig(ClusterError):
    def __init__(self, source: object, cause: object) -> None:
        super().__init__(f"cannot read the kubeconfig {source}: {' '.join(str(cause).split())}")


def merge(paths: Iterable[Path]) -> Kubeconfig:
    """The first file to define something wins, whole. Missing and empty files add nothing."""
    merged = Kubeconfig()
    for path in filter(Path.exists, paths):
        try:
            data = path.read_bytes()
            file = msgspec.convert(Loader(data, AliasLimit(len(data))).get_single_data() or {}, _File)
            merged.clusters = _by_name(file.clusters, "cluster", path) | merged.clusters
            merged.users = _by_name(file.users, "user", path) | merged.users
            merged.contexts = _by_name(file.contexts, "context", path) | merged.contexts
        except (yaml.YAMLError, OSError, ValueError, TypeError, RecursionError) as error:
            raise BadKubeconfig(path, error) from error
        merged.current_context = merged.current_context or file.current_context or ""
    return merged


def _by_name(entries: list[_Entry] | None, kind: str, path: Path) -> dict[str, Json]:
    named: dict[str, Json] = {}
    for entry in entries or ():
        if entry.name in named:
            raise ValueError(f"it has two {kind}s named {entry.name!r}")
        named[entry.name] = _resolved(getattr(entry, kind) or {}, path.absolute().parent)
    return named


def _resolved(fields: Json, folder: Path) -> Json:
    found: Json = {key: str(folder / value) if key in _PATHS else value for key, value in fields.items() if value}
    if "exec" in found and os.sep in (command := dict(found["exec"]).get("command", "")):
        found["exec"] = found["exec"] | {"command": str(folder / command)}
    return found


class CredentialPlugin:
    """Called before each request. Runs the exec plugin the first time, and when its credentials expire."""

    def __init__(self, settings: Json, cluster: Json) -> None:
        self._provider = ExecProvider(ConfigNode("exec", settings), None, ConfigNode("cluster", cluster))
        self._hint = settings.get("installHint") or ""
        self._expiry: datetime | None = EPOCH
        self._lock = threading.Lock()

    def __call__(self, configuration: Configuration) -> None:
        with self._lock:
            if self._expiry and self._expiry - _MARGIN <= datetime.now(UTC):
                try:
                    self._take(self._provider.run(), configuration)
                except (ConfigException, OSError, ValueError, TypeError, AttributeError) as error:
                    command = self._provider.args[0]
                    raise ClusterError(f"the credential plugin {command} failed: {self._words(error)}") from error

    def _take(self, status: Json, configuration: Configuration) -> None:
        def as_file(key: str) -> str:
            return str(FileOrData(status, None, key, base64_file_content=False).as_file())

        if certified := status.get("clientCertificateData") and status.get("clientKeyData"):
            configuration.cert_file, configuration.key_file = as_file("clientCertificateData"), as_file("clientKeyData")
        if status.get("token"):
            configuration.api_key["BearerToken"] = f"Bearer {status['token']}"
        elif not certified:
            raise ConfigException("it gave neither a token nor a certificate with its key")
        expiry = status.get("expirationTimestamp")
        self._expiry = datetime.fromisoformat(expiry).astimezone(UTC) if expiry else None

    def _words(self, error: Exception) -> str:
        if isinstance(
            error, AttributeError
        ):  # On a terminal, ExecProvider fails to read the stderr it did not capture.
            return "see its message above"
        return f"{error}. {self._hint}".strip(". \n") if isinstance(error, FileNotFoundError) else str(error)


class Credentials(Configuration):
    context = ""
    """Empty for a pod's ServiceAccount."""
    impersonation: tuple[tuple[str, str], ...] = ()
    """Headers, of which some may repeat."""


def find_credentials(kubeconfig: Path | None, context: str | None) -> tuple[Configuration, str]:
    """Looks where kubectl does: the given file, KUBECONFIG, the home folder, the pod. Adds the context's namespace."""
    listed = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    paths = [kubeconfig.expanduser()] if kubeconfig else listed or [Path("~/.kube/config").expanduser()]
    credentials, source = Credentials(), os.pathsep.join(map(str, paths))
    try:
        merged = merge(paths)
        if name := context or merged.current_context:
            return credentials, _load(credentials, merged, name) or _own_namespace()
        if _in_a_pod() and (kubeconfig is None or paths[0].exists()):
            load_incluster_config(credentials)  # Reads the pod's token again every minute.
            return credentials, _own_namespace()
    except (ConfigException, OSError, TypeError, KeyError, ValueError, AttributeError) as error:
        raise BadKubeconfig(source, error) from error
    unset = "it has no current-context; give --context"
    raise BadKubeconfig(source, unset if merged.contexts else "there is no such file, or it is empty")


def _load(credentials: Credentials, merged: Kubeconfig, name: str) -> str:
    if (context := merged.contexts.get(name)) is None:
        raise ConfigException(f"it has no context named {name!r}")
    cluster, user = merged.clusters.get(context.get("cluster", ""), {}), merged.users.get(context.get("user", ""), {})
    if "server" not in cluster:
        raise ConfigException(f"the context {name!r} names no cluster with a server")
    credentials.context, credentials.impersonation = name, tuple(_impersonation(user))
    if "://" not in cluster["server"]:
        cluster = cluster | {"server": f"http://{cluster['server']}"}
    server = urlsplit(cluster["server"])
    _authenticate(credentials, cluster, user if server.scheme == "https" or server.hostname in _THIS_MACHINE else {})
    return str(context.get("namespace", ""))


def _authenticate(credentials: Credentials, cluster: Json, user: Json) -> None:
    alone = {
        "clusters": [{"name": "-", "cluster": cluster}],
        "users": [{"name": "-", "user": {key: value for key, value in user.items() if key != "exec"}}],
        "contexts": [{"name": "-", "context": {"cluster": "-", "user": "-"}}],
    }
    KubeConfigLoader(alone, "-").load_and_set(credentials)
    if "tokenFile" in user:
        _follow(Path(user["tokenFile"]), credentials)
    elif "exec" in user and _BEFORE_A_PLUGIN.isdisjoint(user):
        credentials.refresh_api_key_hook = CredentialPlugin(user["exec"], cluster)  # type: ignore[assignment]
    elif "auth-provider" not in user:
        credentials.refresh_api_key_hook = None  # It would set the whole configuration again, for each request.


def _impersonation(user: Json) -> Iterator[tuple[str, str]]:
    if "as" not in user and user.keys() & {"as-uid", "as-groups", "as-user-extra"}:
        raise ConfigException("as-uid, as-groups and as-user-extra need a user in `as`")
    for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if key in user:
            yield header, str(user[key])
    yield from (("Impersonate-Group", str(group)) for group in user.get("as-groups", ()))
    for key, values in user.get("as-user-extra", {}).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", str(value)) for value in values)


def _in_a_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and Path(SERVICE_TOKEN_FILENAME).exists()


def _own_namespace() -> str:
    """In a pod, kubectl uses the pod's namespace if the context names none."""
    if not _in_a_pod():
        return ""
    return os.environ.get("POD_NAMESPACE") or Path(SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()


def _follow(token_file: Path, configuration: Configuration) -> None:
    """The loader reads a token file only once, but its token rotates."""

    def refresh(target: Configuration) -> None:
        with suppress(OSError):  # While the file is being replaced, the last token has to do.
            if token := token_file.read_text().strip():
                target.api_key["BearerToken"] = f"Bearer {token}"

    configuration.refresh_api_key_hook = refresh  # type: ignore[assignment]


class Transport:
    def __init__(self, configuration: Configuration) -> None:
        configuration.connection_pool_maxsize = 32
        self._configuration = configuration
        self._impersonation = configuration.impersonation if isinstance(configuration, Credentials) else ()
        self._pools = ApiClient(configuration).rest_client.pool_manager
        if configuration.host.startswith("https:"):
            pool: Any = self._pools.connection_from_url(configuration.host)
            connection = pool.ConnectionCls
            pool.ConnectionCls = lambda **options: connection(**options | self._tls())

    def request(self, method: str, url: str, headers: Mapping[str, str], **options: Any) -> urllib3.BaseHTTPResponse:
        # Asked each time, because tokens rotate.
        token = self._configuration.get_api_key_with_prefix("BearerToken", alias="authorization")
        whole = urllib3.HTTPHeaderDict(() if "Impersonate-User" in headers else self._impersonation)
        whole.update({**headers, **({"Authorization": token} if token else {})})
        return self._pools.request(method, url, headers=whole, **options)

    def _tls(self) -> dict[str, Any]:
        """For each connection, since certificates rotate too."""
        configuration = self._configuration
        context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if configuration.verify_ssl else ssl.CERT_NONE)
        # Python 3.13 sets this flag, which rejects the CAs of older clusters: they have no key identifiers.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not configuration.ssl_ca_cert and not configuration.ca_cert_data:
            context.load_default_certs()
        return {"ssl_context": context, "cert_file": configuration.cert_file, "key_file": configuration.key_file}
