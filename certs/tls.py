"""A TLS context that follows the certificate Secret, so that a new certificate needs no restart."""

import logging
import ssl
import tempfile

from berth.api.core import Secret
from berth.rules.wakeups import Change

log = logging.getLogger(__name__)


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
