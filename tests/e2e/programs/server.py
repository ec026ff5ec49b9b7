"""Runs in a pod, and answers with the pod's name. Arguments: seconds to start, and seconds to serve after SIGTERM.

On any other NODE than SOUND_ONLY_ON, if that is set, it crashes after four seconds.
"""

import os
import signal
import socket
import socketserver
import sys
import threading
import time

if os.environ.get("SOUND_ONLY_ON", "") not in ("", os.environ.get("NODE")):
    threading.Timer(4, os._exit, [1]).start()
starting, lingering = map(float, sys.argv[1:])


class Answer(socketserver.BaseRequestHandler):
    def handle(self):
        if self.request.recv(1024):
            self.request.sendall(f"HTTP/1.0 200 OK\r\n\r\n{socket.gethostname()}".encode())


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 128


signal.signal(signal.SIGTERM, lambda *_: threading.Timer(lingering, os._exit, [0]).start())
time.sleep(starting)
Server(("", 8080), Answer).serve_forever()
