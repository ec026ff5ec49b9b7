"""Running an application that answers from a cache, with the certificate from the Secret."""

from collections.abc import Callable, Collection, Iterable

from flask import Flask

from berth.api.core import Secret
from berth.cluster.cache import Cache, Watched
from berth.cluster.client import Client
from berth.runtime.health import serve_health
from berth.runtime.serving import Server
from berth.runtime.settings import Settings
from certs.secret import SECRET_KEY
from certs.tls import ServingContext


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
        cache = Cache(client, [*kinds, (Secret, SECRET_KEY)])
        cache.subscribe(tls.follow)
        app = application(cache, client)
        cache.start()
        serve_health(settings.health_listen, cache, lambda: tls.loaded, never_behind)
        return app

    Server(settings.listen, start, tls).run()
