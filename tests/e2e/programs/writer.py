"""Runs in a pod, and commits a row every 25 ms to the address that it is given. It prints a running tally."""

import json
import signal
import sys
import time
from contextlib import closing, suppress

import psycopg2

MOST_SECONDS = 900
A_PAUSE_SECONDS = 0.5

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
acknowledged, pauses, sent = set(), [], 0
began = last = time.monotonic()
while time.monotonic() < began + MOST_SECONDS:
    time.sleep(0.025)
    options = {"host": sys.argv[1], "user": "postgres", "connect_timeout": 2, "tcp_user_timeout": 2000}
    with suppress(psycopg2.Error), closing(psycopg2.connect(**options)) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        cursor.execute("create table if not exists rows (id integer primary key)")
        while time.monotonic() < began + MOST_SECONDS:
            sent += 1
            cursor.execute("insert into rows values (%s)", [sent])
            if acknowledged and time.monotonic() > last + A_PAUSE_SECONDS:
                pauses.append(round(time.monotonic() - last, 1))
            acknowledged.add(sent)
            last = time.monotonic()
            if len(acknowledged) % 40 == 0:
                cursor.execute("select id from rows")
                lost = len(acknowledged - {row for (row,) in cursor})
                print(json.dumps({"acknowledged": len(acknowledged), "lost": lost, "pauses": pauses}), flush=True)
            time.sleep(0.025)
