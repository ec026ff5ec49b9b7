"""Where the API server is, and who we are to it."""

import os
from contextlib import suppress
from pathlib import Path

from kubernetes.client import Configuration
from kubernetes.config.config_exception import ConfigException
from kubernetes.config.incluster_config import load_incluster_config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger
from yaml import YAMLError

from berth.cluster.errors import ClusterError


def find_credentials(kubeconfig: Path | None, context: str | None) -> tuple[Configuration, str]:
    """Looks where kubectl does: the given file, KUBECONFIG, the home folder, the pod. Adds the context's namespace."""
    configuration = Configuration()
    files = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
    default = Path("~/.kube/config").expanduser()
    try:
        if files or default.exists() or "KUBERNETES_SERVICE_HOST" not in os.environ:
            return configuration, _load_kubeconfig(configuration, files or str(default), context)
        load_incluster_config(configuration)  # Reads the pod's token again every minute.
    except (ConfigException, YAMLError, OSError, TypeError, KeyError) as error:
        raise ClusterError(f"cannot read the kubeconfig {files or default}: {' '.join(str(error).split())}") from error
    return configuration, ""


def _load_kubeconfig(configuration: Configuration, files: str, context: str | None) -> str:
    merged = KubeConfigMerger(files).config
    if merged is None:
        raise ConfigException("there is no such file, or it is empty")
    loader = KubeConfigLoader(merged, active_context=context, config_base_path=None)
    loader.load_and_set(configuration)
    chosen = loader.current_context["context"]
    entry = merged["users"].get_with_name(chosen.get("user"), safe=True) if merged.safe_get("users") else None
    if entry and (token_file := (entry.safe_get("user") or {}).get("tokenFile")):
        _follow(Path(entry.path).absolute().parent / token_file, configuration)
    elif entry and set(entry.safe_get("user") or {}) == {"token"}:
        configuration.refresh_api_key_hook = None  # It would set the whole configuration again, for each request.
    return str(chosen.get("namespace", ""))


def _follow(token_file: Path, configuration: Configuration) -> None:
    """The loader reads a token file only once, but its token rotates."""

    def refresh(target: Configuration) -> None:
        with suppress(OSError):  # While the file is being replaced, the last token has to do.
            if token := token_file.read_text().strip():
                target.api_key["BearerToken"] = f"Bearer {token}"

    configuration.refresh_api_key_hook = refresh  # type: ignore[assignment]
