"""A relay that makes a database seem far away: python -m tests.benchmarks.distance PORT TARGET."""

import asyncio
import sys
from contextlib import closing, suppress
from functools import partial

import uvloop

ROUND_TRIP = 0.002


async def carry(reader, writer, delay):
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(65536):
            if delay:
                await asyncio.sleep(delay)
            writer.write(data)


async def relay(target, from_client, to_client):
    from_server, to_server = await asyncio.open_connection("127.0.0.1", target)
    there, back = carry(from_client, to_server, ROUND_TRIP), carry(from_server, to_client, 0)
    await asyncio.gather(there, back)


async def main(port, target):
    server = await asyncio.start_server(partial(relay, target), "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(*map(int, sys.argv[1:])))
