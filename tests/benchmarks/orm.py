"""Ordinary ORM work: the notes app through us, over plain HTTP, and through FastMCP."""

import os
import subprocess
import sys
from contextlib import ExitStack
from statistics import median
from urllib.parse import urlsplit

from tests.benchmarks.against_peers import TOKEN, call
from tests.benchmarks.load import (
    CLIENT_CORE,
    GUNICORN,
    PINNED,
    Load,
    PlainLoad,
    in_rounds,
    pin_postgres,
    print_table,
    rate_and_ratio,
    uvicorn,
)
from tests.support.processes import Process, free_port, gunicorn
from tests.support.wire import HANDSHAKE

APP, PEER = "tests.benchmarks.peers.notes", "tests.benchmarks.peers.notes_fastmcp"
US, FASTMCP, PLAIN = "Flask-MCP", "FastMCP", "the view over plain HTTP"
BARE = "a bare endpoint"
FAR = "the same, with 2 ms to the database and 200 connections"


def has_twenty(answer):
    return len(answer.value["notes"]) == 20


LIST = (HANDSHAKE, *call("list_notes"), has_twenty)
GUARDED = (HANDSHAKE, *call("list_guarded"), has_twenty)
ADD = (HANDSHAKE, *call("add_note", title="a"), lambda answer: answer.value == {"title": "a"})


def set_up(url):
    """Gives a token of our own authorization server."""

    def run(*arguments):
        env = os.environ | {"DATABASE_URL": url}
        return subprocess.check_output([sys.executable, *arguments], env=env, text=True)

    flask = ["-m", "flask", "--app", f"{APP}:with_login_and_log", "mcp"]
    run("-c", f"import {APP} as app; app.fill()")
    run(*flask, "db", "upgrade")
    return run(*flask, "token", "create", "--user", "1", "--name", "benchmark").split()[-1]


def far_away(url, start):
    port, target = free_port(), urlsplit(url).port
    relay = [sys.executable, "-m", "tests.benchmarks.distance", str(port), str(target)]
    start(Process(["taskset", "-c", str(CLIENT_CORE), *relay], port, {}))
    return url.replace(f":{target}", f":{port}")


def loads_for(url, start):
    def wsgi(name, url):
        return start(gunicorn(f"{APP}:{name}", GUNICORN, PINNED, DATABASE_URL=url)).url

    def asgi(name, url, **env):
        return start(uvicorn(f"{PEER}:{name}", DATABASE_URL=url, **env)).url

    own_token, far = set_up(url), far_away(url, start)
    api, exposed = wsgi("app", url).removesuffix("/mcp"), wsgi("exposed()", url)
    sidecar, bare = asgi("sidecar", url, API=api), wsgi("bare()", url)
    for work, request, path, body in (
        ("the exposed GET", LIST, "/notes", None),
        ("the same, where the view looks the token up again", GUARDED, "/guarded", None),
        ("the exposed POST", ADD, "/notes", {"title": "a"}),
    ):
        yield (work, US), Load(exposed, *request, TOKEN)
        yield (work, FASTMCP), Load(sidecar, *request)
        yield (work, PLAIN), PlainLoad(api + path, TOKEN, body)
        if request is not GUARDED:
            yield (work, BARE), Load(bare, *request, TOKEN)
    for work, at, connections in (
        ("a tool with an OAuth token and the call log", url, 16),
        (FAR, far, 200),
    ):
        view = (api if at == url else wsgi("app", at).removesuffix("/mcp")) + "/notes"
        yield (work, US), Load(wsgi("with_login_and_log()", at), *LIST, own_token, connections)
        yield (work, FASTMCP), Load(asgi("on_the_models", at), *LIST, TOKEN, connections)
        yield (work, PLAIN), PlainLoad(view, TOKEN, None, connections)


def main(cluster):
    pin_postgres(cluster)
    with ExitStack() as running:
        loads = dict(loads_for(cluster.new_database().url, running.enter_context))
        rates = in_rounds(loads)
    columns = (US, FASTMCP, PLAIN, BARE)
    print_table(
        ["Work", *columns],
        [
            [work, *(rate_and_ratio(rates, work, name, US) for name in columns)]
            for work in dict.fromkeys(work for work, _ in loads)
        ],
    )
    # The plain view leaves some connections unanswered for a whole round, which wrk does not count.
    slowest = (f"{name} {median(loads[FAR, name].slowest[1:]):,.0f} ms" for name in (US, FASTMCP))
    print(f"\nThe 99th percentile of the last row: {', '.join(slowest)}.")
