"""Load from wrk on one core, for a server that is pinned to the other."""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median
from urllib.request import Request, urlopen

import psutil

from tests.support.processes import Process, free_port
from tests.support.wire import Wire

SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]
PINNED = ("taskset", "-c", str(SERVER_CORE))
GUNICORN = "-k gevent --log-level warning"
ROUNDS, SECONDS = int(os.environ.get("ROUNDS", 15)), int(os.environ.get("SECONDS_EACH", 2))


def uvicorn(factory, **env):
    options = "--factory --loop uvloop --http httptools --log-level warning"
    command = [*PINNED, sys.executable, "-m", "uvicorn", factory, *options.split()]
    return Process([*command, f"--port={(port := free_port())}"], port, env)


def pin_postgres(cluster):
    """Beside wrk, so that each server has its core to itself."""
    server = psutil.Process(int((cluster.folder / "data/postmaster.pid").read_text().split()[0]))
    for process in (server, *server.children()):
        with suppress(psutil.NoSuchProcess):  # A backend of the last benchmark may be ending.
            process.cpu_affinity([CLIENT_CORE])


def headers_and_body(wire, method, params):
    message, routing = wire.message(method, params)
    if params.get("name") != "streamed":
        del message["params"]["_meta"]["progressToken"]
    if not message["params"]["_meta"]:
        del message["params"]["_meta"]
    headers = {name: value for name, value in (wire.headers | routing).items() if value}
    return headers, json.dumps({"jsonrpc": "2.0", **message}).encode()


class Load:
    """One request. Its first reply is checked by `is_right`, and every other must equal that."""

    def __init__(self, url, era, method, params, is_right, token=None, connections=16):
        self.connections, self.slowest = connections, []
        self._url, self._wire = url, Wire(url, era, token, capabilities={})
        self._headers, self._body = headers_and_body(self._wire, method, params)
        answer = self._once()
        assert is_right(answer), (url, answer.body[:500])
        self._expected = answer.body

    def _once(self):
        body = self._body.replace(b"FRESH-KEY", os.urandom(8).hex().encode())
        answer = self._wire.send(body, self._headers)
        assert answer.json
        return answer

    def per_second(self, seconds):
        with tempfile.TemporaryDirectory() as folder:
            (body := Path(folder, "body")).write_bytes(self._body)
            (expected := Path(folder, "expected")).write_bytes(self._expected)
            headers = [f"-H{name}: {value}" for name, value in self._headers.items()]
            script = Path(__file__).with_name("check.lua")
            options = f"-t1 -c{self.connections} -d{seconds} --timeout 20 -s {script}"
            command = [
                "taskset",
                "-c",
                str(CLIENT_CORE),
                "wrk",
                *options.split(),
                *headers,
                self._url,
            ]
            output = subprocess.check_output([*command, "--", body, expected], text=True)
        requests, microseconds, failed, slowest = map(int, output.split()[-4:])
        self.slowest.append(slowest / 1000)  # the 99th percentile, in milliseconds
        assert requests and not failed, output
        self._once()  # It waits behind what wrk left, which must not slow the next measurement.
        return requests / microseconds * 1e6


class PlainLoad(Load):
    """A request for one of an app's own views: a GET, or with a body a POST."""

    def __init__(self, url, token, body=None, connections=16):
        self.connections, self.slowest = connections, []
        self._url, self._body = url, json.dumps(body).encode() if body else b""
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._expected = self._once()

    def _once(self):
        with urlopen(Request(self._url, self._body or None, self._headers)) as answer:
            return answer.read()


def in_rounds(loads):
    """The rates of each load, taken in turns so that the machine's moods hit all alike."""
    rates = defaultdict(list)
    for load in loads.values():
        load.per_second(1)
    for _ in range(ROUNDS):
        for key, load in loads.items():
            rates[key].append(load.per_second(SECONDS))
    return dict(rates)


def rate_and_ratio(rates, work, name, ours):
    if (theirs := rates.get((work, name))) is None:
        return ""
    ratio = median(one / other for one, other in zip(rates[work, ours], theirs, strict=True))
    return f"{median(theirs):,.0f}" + (f" ({ratio:.2f}x)" if name != ours else "")


def print_table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(row)} |", flush=True)
