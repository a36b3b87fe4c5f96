"""Servers that the tests start, and stop again."""

import itertools
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from werkzeug.serving import WSGIRequestHandler, make_server

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs" / "examples"


def unprivileged():
    """Options for `subprocess`, for programs that refuse to run as root."""
    return {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}


def _ports():
    """Below those that the system hands out, and apart from those of the other test processes."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(12_000 + worker % 16, 32_000, 16)
    return itertools.cycle(random.SystemRandom().sample(ports, len(ports)))


_PORTS = _ports()


def free_port():
    """One that nothing takes before a server, which may be slow to start, listens on it."""
    for port in itertools.islice(_PORTS, 1000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("No port is free.")


def eventually(condition, seconds=30):
    gives_up_at = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < gives_up_at, "it never happened"
        time.sleep(0.02)
    return value


def environment(**variables):
    return {**os.environ, "PYTHONPATH": f"{ROOT}:{EXAMPLES}", **variables}


def node(*arguments, **options):
    modules = Path(os.environ["NODE_MODULES"])
    command, env = [modules / "node/bin/node", *arguments], environment(NODE_PATH=str(modules))
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300, **options)


def flask(app, *arguments, env=(), **options):
    command = [sys.executable, "-m", "flask", "--app", app, *arguments]
    return subprocess.run(
        command, env=environment(**dict(env)), capture_output=True, text=True, **options
    )


class Process:
    def __init__(self, command, port, env=(), **options):
        self.port = port
        self.base = f"http://127.0.0.1:{port}"
        self.url = f"{self.base}/mcp"
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        output = {"stdout": self._log, "stderr": self._log, "stdin": subprocess.DEVNULL}
        self.process = subprocess.Popen(
            command, env=environment(**dict(env)), start_new_session=True, **output, **options
        )

    def __enter__(self):
        try:
            eventually(self._is_ready, 120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        print(self.log()[-4000:], file=sys.stderr if "pytest" in sys.modules else self._log)
        self._log.close()

    def log(self):
        return Path(self._log.name).read_text()

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def _is_ready(self):
        assert self.process.poll() is None, self.log()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class WebServer(Process):
    """gunicorn listens long before a worker has loaded the app.

    An official client waits only ten seconds for `server/discover`, and then speaks 2025.
    """

    def _is_ready(self):
        if not super()._is_ready():
            return False
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 30) as probe:
            probe.sendall(b"ready?\r\n\r\n")  # Not HTTP, so a worker refuses it without the app.
            return probe.recv(4) == b"HTTP"
        return False


def gunicorn(app, arguments="-k gevent -w 2", prefix=(), python=sys.executable, **env):
    port = free_port()
    command = [
        *prefix,
        python,
        "-m",
        "gunicorn",
        *arguments.split(),
        "-b",
        f"127.0.0.1:{port}",
        app,
    ]
    return WebServer(command, port, env)


def granian(app, arguments="", prefix=(), python=sys.executable, **env):
    options = ["--interface", "wsgi", *arguments.split(), "--port", str(port := free_port())]
    return WebServer([*prefix, python, "-m", "granian", *options, app], port, env)


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


@contextmanager
def serving(app, tls=None):
    """Serve a WSGI app from this process. Gives its origin."""
    server = make_server(
        "127.0.0.1", 0, app, threaded=True, request_handler=_Quiet, ssl_context=tls
    )
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield f"https://localhost:{server.port}" if tls else f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        thread.join()
