"""Runs in a pod, and asks each Service at a fixed rate, on a new connection each time and with no second try.

Arguments: rounds a second, the most rounds, and NAME=ADDRESS for each Service. It prints a running tally.
"""

import asyncio
import json
import signal
import sys
import time

PATIENCE_SECONDS = 5

rate, most = map(int, sys.argv[1:3])
services = dict(argument.split("=") for argument in sys.argv[3:])
tally = {"sent": 0, "settled": 0, "outcomes": {name: {} for name in services}}


async def ask(address):
    """The name of the pod that answered, or "failed: " and why."""
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            reader, writer = await asyncio.open_connection(address, 80)
            try:
                writer.write(b"GET / HTTP/1.0\r\n\r\n")
                return (await reader.read()).partition(b"\r\n\r\n")[2].decode() or "failed: no answer"
            finally:
                writer.close()
    except OSError as error:
        return f"failed: {type(error).__name__}, errno {error.errno}"


async def until_answering(address):
    for _ in range(30):
        if not (await ask(address)).startswith("failed"):
            return
        await asyncio.sleep(0.5)
    sys.exit(f"{address} never answered")


async def count(rounds):
    for _ in range(most):
        for outcomes, outcome in zip(tally["outcomes"].values(), await (await rounds.get()), strict=True):
            outcomes[outcome] = outcomes.get(outcome, 0) + 1
        tally["settled"] += 1
        if tally["settled"] % 5 == 0:
            print(json.dumps(tally), flush=True)


async def main():
    await asyncio.gather(*map(until_answering, services.values()))
    rounds, began = asyncio.Queue(), time.monotonic()
    counting = asyncio.create_task(count(rounds))
    while tally["sent"] < most:
        rounds.put_nowait(asyncio.gather(*map(ask, services.values())))
        tally["sent"] += 1
        await asyncio.sleep(began + tally["sent"] / rate - time.monotonic())
    await counting


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
asyncio.run(main())
