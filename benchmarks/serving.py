"""`fourdiff serve` under load on loopback: latency, throughput, overload, memory, and a killed replica."""

import argparse
import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import psutil
import requests

from fourdiff_platform.serving.limits import TOKEN
from fourdiff_platform.sources.rooms.takes import film
from helpers.servers import free_port


def request_bytes(port: int, size: int, path: str = "/v1/translate") -> bytes:
    pair = next(film(5, 0, 0, "test", size, 1, 1))
    fields = {name: json.dumps(getattr(pair, name).tolist()) for name in ("exo_K", "ego_from_exo")}
    request: Any = requests.Request("POST", "http://localhost", data=fields, files={"exo": pair.exo}).prepare()
    headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    return f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n{headers}\r\n".encode() + request.body


async def load(port: int, message: bytes, count: int, clients: int) -> list[tuple[int, float]]:
    """Each request's status and seconds. Bare sockets, because the client shares the server's cores."""
    turns, results = iter(range(count)), []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for _ in turns:
            began = time.perf_counter()
            writer.write(message)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            if b"content-length: " in head:
                await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
            else:
                await reader.readuntil(b"0\r\n\r\n")
            results.append((status := int(head[9:12]), time.perf_counter() - began))
            if status == 503:
                await asyncio.sleep(int(head.partition(b"retry-after: ")[2].partition(b"\r")[0]))
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return results


def measure(title: str, port: int, message: bytes, count: int, clients: int) -> float:
    began = time.perf_counter()
    results = asyncio.run(load(port, message, count, clients))
    answered = [seconds for status, seconds in results if status == 200]
    rate, (median, tail) = len(answered) / (time.perf_counter() - began), np.quantile(answered, [0.5, 0.99]) * 1000
    statuses = dict(Counter(status for status, _ in results))
    print(
        f"{title}: {rate:.1f} answers/s, median {median:.0f} ms, 99th percentile {tail:.0f} ms, {statuses}", flush=True
    )
    return rate


def wait_until_healthy(port: int, server: subprocess.Popen[bytes]) -> float:
    began = time.perf_counter()
    while server.poll() is None:
        with suppress(requests.RequestException):
            if requests.get(f"http://127.0.0.1:{port}/healthz", timeout=60).ok:
                return time.perf_counter() - began
        time.sleep(0.1)
    sys.exit("The server did not start.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", default="demo")
    options, port = parser.parse_args(), free_port()
    os.environ.pop(TOKEN, None)
    server = psutil.Popen([sys.executable, "-m", "fourdiff_platform", "serve", options.run, "--port", str(port)])

    def processes(*titles: str) -> list[psutil.Process]:
        return [p for p in server.children(recursive=True) if "".join(p.cmdline()[:1]).startswith(titles)]

    def megabytes() -> str:
        return ", ".join(f"{p.memory_info().rss / 1e6:.0f}" for p in processes("ray::ServeReplica", "ray::ProxyActor"))

    try:
        print(f"Ready in {wait_until_healthy(port, server):.0f} s")
        small = request_bytes(port, 64)
        for clients in range(2, 17):  # so that every size of batch has been met
            asyncio.run(load(port, small, 4 * clients, clients))
        ratios = [
            measure("16 clients", port, small, 600, 16) / measure("1 client", port, small, 200, 1) for _ in range(3)
        ]
        print("16 clients against 1:", *(f"{ratio:.2f}x" for ratio in ratios))
        for _ in range(3):
            before = megabytes()
            measure("16 clients", port, small, 2000, 16)
            print(f"Resident MB of the proxy and each replica: {before} before those, {megabytes()} after")
        measure("300 clients", port, small, 2000, 300)
        for path, size in product(("/v1/translate", "/v1/preview"), (200, 640)):
            measure(f"1 client, {path}, a photograph {size} px high", port, request_bytes(port, size, path), 50, 1)
        for path in ("/healthz", "/v1/model", "/v1/examples", "/metrics"):
            measure(f"1 client, {path}", port, f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode(), 50, 1)
        processes("ray::ServeReplica")[0].kill()
        time.sleep(0.5)
        print(f"A killed replica was back in {0.5 + wait_until_healthy(port, server):.0f} s")
        measure("1 client", port, small, 50, 1)
    finally:
        server.send_signal(signal.SIGTERM)
        server.wait()


if __name__ == "__main__":
    main()
