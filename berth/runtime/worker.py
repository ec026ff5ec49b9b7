"""A gunicorn worker whose threads are not held by idle connections."""

from typing import Any

from gunicorn.workers.gthread import ThreadWorker

_HANDSHAKE_SECONDS = 5


class Worker(ThreadWorker):  # type: ignore[misc]
    """In a burst, Go dials spare connections, completes their handshakes and leaves them idle.

    The stock worker would have a thread wait on each for its first request, until none is left to answer calls.
    """

    def handle(self, conn: Any) -> object:
        if conn.initialized:
            return super().handle(conn)
        try:
            if not conn.wait_for_data(_HANDSHAKE_SECONDS):
                return False
            conn.init()
        except OSError:
            return False
        # True parks the connection with the kept-alive ones, until it has something to read.
        return super().handle(conn) if conn.sock.pending() else True
