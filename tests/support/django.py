"""Django in the tests' own process. Outside `database`, it has none."""

from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import django
import pymysql
from django.conf import settings
from django.db import connections
from django.db.backends.signals import connection_created

ENGINES = {"postgresql": "postgresql", "sqlite": "sqlite3", "mysql": "mysql"}


def set_up(**options):
    if not settings.configured:
        pymysql.install_as_MySQLdb()
        settings.configure(ALLOWED_HOSTS=["*"], LOGGING_CONFIG=None, USE_TZ=True, **options)
        django.setup()


def settings_for(url, **options):
    parts = urlsplit(url)
    engine = "django.db.backends." + ENGINES[parts.scheme.partition("+")[0]]
    place = {"HOST": parts.hostname or "", "PORT": parts.port or "", "USER": parts.username or ""}
    return {"ENGINE": engine, "NAME": parts.path[1:], **place, **options}


@contextmanager
def database(url, **options):
    set_up()
    none = connections.settings["default"]
    _use(connections.configure_settings({"default": settings_for(url, **options)})["default"])
    opened = []

    def note(connection, **_):
        opened.append(connection.connection)

    connection_created.connect(note)
    try:
        yield connections["default"]
    finally:
        connection_created.disconnect(note)
        _use(none)
        for each in opened:  # Threads that have ended leave theirs open.
            with suppress(pymysql.Error):
                each.close()


def _use(database_settings):
    connections["default"].close()
    del connections["default"]
    connections.settings["default"] = database_settings
