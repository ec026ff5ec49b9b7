"""Where the API server is, and who we are to it. For one kubeconfig and environment, the answer is kubectl's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

from kubernetes.client import Configuration
from kubernetes.config.config_exception import ConfigException
from kubernetes.config.incluster_config import SERVICE_TOKEN_FILENAME, load_incluster_config
from kubernetes.config.kube_config import KubeConfigLoader

from berth.api.meta import Json
from berth.cluster.kubeconfig import BadKubeconfig, Kubeconfig, merge
from berth.cluster.login import CredentialPlugin

_BEFORE_A_PLUGIN = {"token", "tokenFile", "username", "client-certificate", "client-certificate-data"}
# kubectl sends no credentials over plain HTTP at all. To a relay on this machine they are safe, and of use.
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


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
    for field, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if field in user:
            yield header, str(user[field])
    yield from (("Impersonate-Group", str(group)) for group in user.get("as-groups", ()))
    for key, values in user.get("as-user-extra", {}).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", str(value)) for value in values)


def _in_a_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and Path(SERVICE_TOKEN_FILENAME).exists()


def _own_namespace() -> str:
    """In a pod, kubectl takes this one wherever a context names none."""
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
