"""`fourdiff serve`, on a private cluster."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from helpers.clients import export, get, post
from helpers.servers import fourdiff_process, free_port


def test_it_stays_on_loopback_scales_up_under_load_and_stops_cleanly(fourdiff, tmp_path):
    port, done = free_port(), threading.Event()
    command, url = ("serve", export(tmp_path / "model"), "--port", port), f"http://127.0.0.1:{port}"
    with fourdiff_process(tmp_path / "log", *command, "--replicas", 2, "--cpus-per-replica", 1) as server:
        server.wait_for_text(f"Serving model, step 1, at {url}")
        assert "Choose another --port" in fourdiff(*command, code=1)
        family = server.family()
        sockets = [x for process in family for x in process.net_connections() if x.status == psutil.CONN_LISTEN]
        assert {x.laddr.ip for x in sockets} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"} and len(sockets) > 5

        def replicas():
            with suppress(psutil.Error):
                return sum("ServeReplica" in "".join(process.cmdline()) for process in server.family())

        def keep_asking():
            statuses = set()
            while not done.wait(0.2):
                statuses.add(post(url, steps=30, samples=2).status_code)
            return statuses

        with ThreadPoolExecutor(40) as pool:
            clients = [pool.submit(keep_asking) for _ in range(40)]
            try:
                server.wait_until(lambda: get(f"{url}/healthz").raise_for_status() or replicas() == 2)
            finally:
                done.set()
        assert set().union(*(client.result() for client in clients)) == {200}
        server.child.send_signal(signal.SIGTERM)
        server.finish()
        assert not [p for p in psutil.wait_procs(family, timeout=20)[1] if p.status() != psutil.STATUS_ZOMBIE]
