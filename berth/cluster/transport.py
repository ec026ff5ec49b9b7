"""Connections to the API server, for Berth's own requests and for the Lease's."""

import ssl
from collections.abc import Mapping
from typing import Any

import urllib3
from kubernetes.client import ApiClient, Configuration
from urllib3.util import create_urllib3_context

from berth.cluster.credentials import Credentials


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
        # From Python 3.13 on it is set, and refuses the CAs of older clusters, which have no key identifiers.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not configuration.ssl_ca_cert and not configuration.ca_cert_data:
            context.load_default_certs()
        return {"ssl_context": context, "cert_file": configuration.cert_file, "key_file": configuration.key_file}
