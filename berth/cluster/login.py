"""Logging in through a kubeconfig's credential plugin. The `kubernetes` package would only log its failure."""

import threading
from datetime import UTC, datetime, timedelta

from kubernetes.client import Configuration
from kubernetes.config.config_exception import ConfigException
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.kube_config import ConfigNode, FileOrData

from berth.api.meta import Json
from berth.api.times import EPOCH
from berth.cluster.errors import ClusterError

_MARGIN = timedelta(seconds=10)


class CredentialPlugin:
    """Called before each request. It runs the plugin for the first, and when its answer expires."""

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
        if isinstance(error, AttributeError):  # On a terminal, the provider trips over the output that it left there.
            return "see its message above"
        return f"{error}. {self._hint}".strip(". \n") if isinstance(error, FileNotFoundError) else str(error)
