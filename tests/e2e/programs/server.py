"""Runs in a pod, and answers with the pod's name. Arguments: seconds to start, and seconds to serve after SIGTERM."""

import os
import signal
import socket
import socketserver
import sys
import threading
import time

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
