"""Runs the controllers, and has them die right after each kind of write, the first time that they make it.

Each life is a fork of this process, so that it starts at once. The kinds of write are listed in the file given.
"""

import json
import os
import re
import sys
from pathlib import Path

from berth.api.config import Config
from berth.kube.client import Client
from berth.runtime.settings import Settings, configure_logs
from controllers.main import run

_VARIABLE = re.compile(r'[0-9a-f]{8}-[0-9a-f-]{27}|\d{4}-\d\d-\d\dT[\d:.]+Z|"resourceVersion": "\d+"|"attempts": \d+')


def main(record):
    request = Client.request

    def deadly(self, method, path, body=None, query=None, content_type=""):
        reply = request(self, method, path, body, query, content_type)
        if method != "GET" and not path.endswith("/events") and not query:
            kind = _VARIABLE.sub("", f"{method} {path} {json.dumps(body, default=str)}")
            if kind not in record.read_text().splitlines():
                with record.open("a") as file:
                    file.write(f"{kind}\n")
                os._exit(1)
        return reply

    Client.request = deadly
    configure_logs()
    while pid := os.fork():
        os.waitpid(pid, 0)
    run(Settings(Config(), None, "", os.environ["BERTH_HEALTH_LISTEN"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
