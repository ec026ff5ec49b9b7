"""Running an application that answers from a cache, with the certificate from the Secret."""

import logging
import ssl
import tempfile
from collections.abc import Callable, Collection, Iterable

from flask import Flask

from berth.api.core import Secret
from berth.kube.cache import Cache, Watched
from berth.kube.client import Client
from berth.model.wakeups import Change
from berth.runtime.health import serve_health
from berth.runtime.serving import Server
from berth.runtime.settings import Settings
from certs.secret import SECRET_KEY

log = logging.getLogger(__name__)


def serve(
    name: str,
    settings: Settings,
    kinds: Iterable[Watched],
    application: Callable[[Cache, Client], Flask],
    *,
    verify_clients: bool = False,
    never_behind: Collection[type] = (),
) -> None:
    # Made before the fork, so that bad credentials end the process; it opens no connection until it is used.
    client = Client.connect(settings.kubeconfig, agent=f"berth-{name}")
    tls = ServingContext(verify_clients=verify_clients)

    def start() -> Flask:
        cache = Cache(client, [*kinds, (Secret, SECRET_KEY)], profiles=settings.config.workloads)
        cache.subscribe(tls.follow)
        app = application(cache, client)
        cache.start()
        serve_health(settings.health_listen, cache, lambda: tls.loaded, never_behind)
        return app

    Server(settings.listen, start, tls).run()


class ServingContext:
    def __init__(self, *, verify_clients: bool = False) -> None:
        self._verify_clients = verify_clients
        self.loaded = False
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def __call__(self) -> ssl.SSLContext:
        return self._context

    def follow(self, change: Change) -> None:
        """A damaged or deleted Secret leaves the last good certificate in use."""
        if not isinstance(change.new, Secret) or "tls.crt" not in change.new.data:
            return
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            with tempfile.NamedTemporaryFile() as file:  # The ssl module loads keys from files only.
                file.write(change.new.data["tls.crt"] + b"\n" + change.new.data["tls.key"])
                file.flush()
                context.load_cert_chain(file.name)
            if self._verify_clients:
                context.load_verify_locations(cadata=change.new.data["ca.crt"].decode())
                context.verify_mode = ssl.CERT_REQUIRED
        except (KeyError, OSError, ValueError) as error:
            log.error("cannot use the certificate Secret", extra={"error": repr(error)})
            return
        self._context, self.loaded = context, True
