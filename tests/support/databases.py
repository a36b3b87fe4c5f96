"""A private MariaDB server, and SQLite files, that are used as `postgres.Database` is."""

import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from itertools import count
from pathlib import Path

import pymysql

from tests.support.processes import Process, free_port, unprivileged


class SQLiteFile:
    def __init__(self, path):
        self.path = path
        self.url = f"sqlite:///{path}"

    def url_for(self, driver):
        return self.url

    def __call__(self, sql, *parameters):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return connection.execute(sql.replace("%s", "?"), parameters).fetchall()


class MariaDatabase:
    def __init__(self, port, name):
        self.options = {"host": "127.0.0.1", "port": port, "user": "root", "database": name}
        self.url = f"mysql+pymysql://root@127.0.0.1:{port}/{name}"

    def url_for(self, driver):
        return self.url

    def __call__(self, sql, *parameters):
        with pymysql.connect(autocommit=True, **self.options) as connection:
            cursor = connection.cursor()
            cursor.execute(sql, parameters or None)
            return list(cursor.fetchall())


class MariaDB:
    def __enter__(self):
        self.port, self._names = free_port(), count()
        self._folder = Path(tempfile.mkdtemp(prefix="flask-mcp-maria-"))
        if unprivileged():
            shutil.chown(self._folder, unprivileged()["user"])
        common = ["--no-defaults", f"--datadir={self._folder}/data", "--innodb-log-file-size=8M"]
        subprocess.run(
            ["mariadb-install-db", *common, "--auth-root-authentication-method=normal"],
            check=True,
            capture_output=True,
            cwd="/",
            **unprivileged(),
        )
        listen = [f"--port={self.port}", "--bind-address=127.0.0.1", f"--socket={self._folder}/s"]
        command = ["mariadbd", *common, *listen, "--innodb-flush-log-at-trx-commit=0"]
        self._server = Process(command, self.port, cwd="/", **unprivileged()).__enter__()
        return self

    def __exit__(self, *_):
        self._server.__exit__()
        shutil.rmtree(self._folder)

    def new_database(self):
        name = f"test_{next(self._names)}"
        MariaDatabase(self.port, "mysql")(f"CREATE DATABASE {name}")
        return MariaDatabase(self.port, name)
