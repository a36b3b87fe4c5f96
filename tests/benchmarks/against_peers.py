"""Requests a second of each contestant, in interleaved rounds of one run."""

import os
import sys
from collections import defaultdict
from contextlib import ExitStack
from importlib.metadata import version
from statistics import median

from tests.benchmarks import chart
from tests.benchmarks.load import GUNICORN, PINNED, Load, pin_postgres, print_table
from tests.support.processes import Process, free_port, gunicorn
from tests.support.wire import HANDSHAKE, MODERN

ROUNDS, SECONDS = int(os.environ.get("ROUNDS", 9)), int(os.environ.get("SECONDS_EACH", 2))
US, BARE, IN_FULL = "Flask-MCP", "bare Flask view", "with auth and logs"
PEERS = ["FastMCP", "SDK", "django-mcpz", BARE]
TOKEN = "a-token-of-the-usual-length-0123456789"


def call(name, /, **arguments):
    return "tools/call", {"name": name, "arguments": arguments}


TINY = (*call("add", a=1, b=2), lambda answer: answer.value == {"result": 3})
WORK = {
    "tiny call, 2025 era": (HANDSHAKE, *TINY),
    "tiny call, 2026 era": (MODERN, *TINY),
    "one INSERT in a transaction, 2025 era": (
        HANDSHAKE,
        *call("insert", name="a"),
        lambda answer: "inserted" in answer.text,
    ),
    "a 1,000-row typed result": (
        HANDSHAKE,
        *call("rows"),
        lambda answer: len(answer.value["rows"]) == 1000,
    ),
    "the same, returned as a bare list": (
        HANDSHAKE,
        *call("row_list"),
        lambda answer: len(answer.value["result"]) == 1000,
    ),
    "`tools/list` of 100": (
        HANDSHAKE,
        "tools/list",
        {},
        lambda answer: len(answer.result["tools"]) == 100,
    ),
}


def contestants(url):
    def wsgi(module, **env):
        return gunicorn(
            f"tests.benchmarks.peers.{module}:app", GUNICORN, PINNED, DATABASE_URL=url, **env
        )

    def asgi(factory):
        options = "--factory --loop uvloop --http httptools --log-level warning"
        port = free_port()
        command = [
            *PINNED,
            sys.executable,
            "-m",
            "uvicorn",
            f"tests.benchmarks.peers.asgi:{factory}",
        ]
        return Process([*command, *options.split(), f"--port={port}"], port, {"DATABASE_URL": url})

    yield US, wsgi("ours")
    yield IN_FULL, wsgi("ours", IN_FULL="1")
    yield "FastMCP", asgi("fastmcp")
    yield "SDK", asgi("sdk")
    yield "django-mcpz", wsgi("mcpz")
    yield BARE, wsgi("bare")


def measure(db):
    rates = defaultdict(list)
    with ExitStack() as running:
        servers = {name: running.enter_context(server) for name, server in contestants(db.url)}
        loads = {
            (work, name): Load(server.url, *request, token=TOKEN if name == IN_FULL else None)
            for work, request in WORK.items()
            for name, server in servers.items()
            if "tiny" in work or name not in (BARE, IN_FULL)
        }
        for load in loads.values():
            load.per_second(1)
        for _ in range(ROUNDS):
            for key, load in loads.items():
                rates[key].append(load.per_second(SECONDS))
    return rates


def main(cluster):
    pin_postgres(cluster)
    db = cluster.new_database()
    db("CREATE TABLE items (id bigserial PRIMARY KEY, name text)")
    rates = measure(db)

    def cell(work, name):
        if (work, name) not in rates:
            return ""
        ours, theirs = rates[work, US], rates[work, name]
        ratio = median(one / other for one, other in zip(ours, theirs, strict=True))
        return f"{median(theirs):,.0f}" + (f" ({ratio:.2f}x)" if name in PEERS else "")

    columns = [US, *PEERS, IN_FULL]
    print_table(
        ["Work", *columns], [[work, *(cell(work, name) for name in columns)] for work in WORK]
    )
    print(
        "\n"
        + ", ".join(
            f"{n} {version(n)}" for n in ("fastmcp", "mcp", "django-mcpz", "flask", "gunicorn")
        )
    )
    if "CHART" in os.environ:
        medians = {
            work: {n: median(rates[work, n]) for n in columns[:-1] if (work, n) in rates}
            for work in WORK
        }
        chart.write(os.environ["CHART"], medians)
