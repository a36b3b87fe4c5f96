"""A private PostgreSQL cluster."""

import os
import shutil
import subprocess
import tempfile
from contextlib import closing
from itertools import count
from pathlib import Path

import psycopg2

from tests.support.processes import free_port, unprivileged


class Cluster:
    def __init__(self, *, durable=False):
        if "POSTGRES_BIN" not in os.environ:
            raise RuntimeError("Run the tests with tests/run, or set POSTGRES_BIN.")
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="flask-mcp-pg-"))
        self._names = count()
        self._options = (
            f"-p {self.port} -k {self.folder} -h 127.0.0.1 -N 200 {'' if durable else '-F'}"
        )
        if unprivileged():
            shutil.chown(self.folder, unprivileged()["user"])
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        self.start()

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", str(self.folder / "log"), "-o", self._options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-m", mode)

    def remove(self):
        self.stop("immediate")
        # A suite leaves hundreds of databases of 300 files each. Nobody need wait for them to go.
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(["sh", "-c", 'rm -rf "$0" &', self.folder], check=True, **quiet)

    def url(self, name="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"test_{next(self._names)}"
        Database(self.url())(f"CREATE DATABASE {name}")
        return Database(self.url(name))

    def _run(self, program, *arguments):
        command = [
            Path(os.environ["POSTGRES_BIN"], program),
            "-D",
            self.folder / "data",
            *arguments,
        ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd="/", **unprivileged())


class Database:
    """Call it to run SQL on a connection of its own."""

    def __init__(self, url):
        self.url = url
        self.sqlalchemy_url = self.url_for("psycopg2")

    def url_for(self, driver):
        return self.url.replace("postgresql:", f"postgresql+{driver}:")

    def __call__(self, sql, *parameters):
        with closing(psycopg2.connect(self.url)) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(sql, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def value(self, sql, *parameters):
        return self(sql, *parameters)[0][0]

    def backends(self, where="true"):
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        clients = "backend_type = 'client backend'"
        return [
            p
            for (p,) in self(
                f"SELECT pid FROM pg_stat_activity WHERE {others} AND {clients} AND {where}"
            )
        ]

    def terminate(self, where="true"):
        for pid in self.backends(where):
            self("SELECT pg_terminate_backend(%s, 5000)", pid)
