"""Small tasks, from the call to the fetched result, beside FastMCP's on Redis."""

import http.client
import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import psutil

from tests.benchmarks.load import (
    CLIENT_CORE,
    GUNICORN,
    PINNED,
    headers_and_body,
    pin_postgres,
    print_table,
)
from tests.faults.task_chaos import redis
from tests.support.processes import Process, eventually, free_port, gunicorn
from tests.support.tasks import CAPABILITIES
from tests.support.wire import Wire

ROUNDS, CLIENTS, TASKS_EACH = 5, 8, 50


def complete(url, count):
    """Start so many tasks, then fetch each. Gives how long each took to start."""
    wire = Wire(url, token=None, capabilities=CAPABILITIES)

    def ask(method, params):
        headers, body = headers_and_body(wire, method, params)
        connection.request("POST", "/mcp", body, headers)
        return json.loads(connection.getresponse().read())["result"]

    def result_of(id):
        task = eventually(
            lambda: (t := ask("tasks/get", {"taskId": id}))["status"] != "working" and t
        )
        return task["result"]["structuredContent"]["result"]

    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        sent = [(time.time(), ask("tools/call", {"name": "now"})["taskId"]) for _ in range(count)]
        return [result_of(id) - at for at, id in sent]


def per_second(url):
    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        done = sum(map(len, pool.map(complete, [url] * CLIENTS, [TASKS_EACH] * CLIENTS)))
    return done / (time.perf_counter() - started)


def delay_when_idle(url):
    return statistics.median(time.sleep(0.3) or complete(url, 1)[0] for _ in range(15))


def main(cluster):
    pin_postgres(cluster)
    env = {"DATABASE_URL": cluster.new_database().url}
    env["BROKER"] = f"redis://127.0.0.1:{(redis_port := free_port())}"
    uvicorn = f"-m uvicorn --factory --no-access-log --port {(port := free_port())}".split()
    with (
        tempfile.TemporaryDirectory() as folder,
        redis(redis_port, folder) as broker,
        gunicorn("tests.benchmarks.peers.tasks:ours()", GUNICORN, PINNED, **env) as ours,
        Process(
            [*PINNED, sys.executable, *uvicorn, "tests.benchmarks.peers.tasks:fastmcp"], port, env
        ) as peer,
    ):
        usual = os.sched_getaffinity(0)
        for pid in (broker.process.pid, os.getpid()):
            psutil.Process(pid).cpu_affinity([CLIENT_CORE])
        servers = {"Flask-MCP": ours.url, "FastMCP": peer.url}
        rounds = [[per_second(url) for url in servers.values()] for _ in range(ROUNDS + 1)][1:]
        rows = [
            [
                name,
                f"{statistics.median(each[i] for each in rounds):,.0f}",
                f"{delay_when_idle(url) * 1000:.0f} ms",
            ]
            for i, (name, url) in enumerate(servers.items())
        ]
        os.sched_setaffinity(0, usual)
    print_table(["Server", "Tasks a second", "An idle server starts one in"], rows)
    print(f"\nThe median ratio is {statistics.median(a / b for a, b in rounds):.2f}x.")
