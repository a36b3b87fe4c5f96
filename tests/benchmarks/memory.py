"""A worker's resident memory: over 200,000 mixed calls, and with 1,000 streams open."""

import os
import resource
from contextlib import ExitStack

from tests.benchmarks.load import GUNICORN, PINNED, Load
from tests.support.processes import ROOT, gunicorn
from tests.support.wire import ERAS, Wire
from tests.support.workbench import workbench_database

CALLS, STREAMS = int(os.environ.get("CALLS", 200_000)), 1000
LEAN = ROOT / ".venv-lean/bin/python"
MIX = {
    "add": {"a": 1, "b": 2},
    "typed": {"size": 100},
    "fail": {"expected": False},
    "count": {"rows": "wrong"},
    "later": {},
    "streamed": {"size": 3},
    "keyed": {"key": "FRESH-KEY"},
    "view": {"size": 10},
    "kit__leak": {"size": 10},
}


def megabytes(server):
    (worker,) = server.workers()
    return worker.memory_info().rss / 1e6


def mixed_calls(server):
    loads = [
        Load(
            server.url,
            era,
            "tools/call",
            {"name": name, "arguments": arguments},
            bool,
            "token-of-ann",
        )
        for name, arguments in MIX.items()
        for era in ERAS
    ]
    calls = 0
    while calls < CALLS:
        calls += sum(load.per_second(2) * 2 for load in loads)
        print(f"after {calls:,.0f} mixed calls: {megabytes(server):.1f} MB", flush=True)


def open_streams(server):
    wire = Wire(server.url)
    assert wire.call("streamed", size=1).value
    idle = megabytes(server)
    with ExitStack() as held:
        streams = [
            held.enter_context(wire.call("streamed", size=1, hold=60)) for _ in range(STREAMS)
        ]
        assert all(stream.next() and stream.next(heartbeats=True) == {} for stream in streams)
        print(
            f"idle: {idle:.1f} MB; {STREAMS:,} open streams add {megabytes(server) - idle:.1f} MB"
        )


def main(cluster):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    url, options = workbench_database(cluster).url, f"{GUNICORN} --worker-connections 2000"
    for measure in (open_streams, mixed_calls):
        with gunicorn(
            "tests.benchmarks.showroom:app", options, PINNED, LEAN, DATABASE_URL=url
        ) as server:
            measure(server)
