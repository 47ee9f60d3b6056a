"""A loopback proxy with the latency and bandwidth of a real S3: `PORT TARGET_PORT SECONDS [BYTES_PER_SECOND]`."""

import asyncio
import contextlib
import math
import re
import sys
import time

REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /")


async def serve(port: int, target: int, latency: float, bytes_per_second: float = math.inf) -> None:
    link_free_time = 0.0  # all connections share the bandwidth

    async def forward(source: asyncio.StreamReader, sink: asyncio.StreamWriter, is_response: bool) -> None:
        nonlocal link_free_time
        with contextlib.closing(sink), contextlib.suppress(ConnectionError):
            while data := await source.read(1 << 20):
                if is_response:
                    link_free_time = max(link_free_time, time.monotonic()) + len(data) / bytes_per_second
                    await asyncio.sleep(link_free_time - time.monotonic())
                elif REQUEST.match(data):
                    await asyncio.sleep(latency)
                sink.write(data)
                await sink.drain()

    async def relay(client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        server, to_server = await asyncio.open_connection("127.0.0.1", target, limit=1 << 18)
        await asyncio.gather(forward(client, to_server, False), forward(server, to_client, True))

    async with await asyncio.start_server(relay, "127.0.0.1", port) as listener:
        print("listening", flush=True)
        await listener.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), int(sys.argv[2]), *map(float, sys.argv[3:])))
