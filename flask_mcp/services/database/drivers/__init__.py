"""One module for each driver. Nothing else imports a driver, and each is imported when met."""

from functools import cache
from importlib import import_module
from typing import Any

from flask_mcp.services.database.drivers.base import ConnectionFailed, Driver, Failure

__all__ = ["ConnectionFailed", "Driver", "Failure", "failure_of", "for_connection", "named"]

_CLASSES = {
    "psycopg2": ("psycopg2", "Psycopg2"),
    "psycopg": ("psycopg", "Psycopg"),
    "sqlite3": ("sqlite", "SQLite"),
    "pymysql": ("pymysql", "PyMySQL"),
}


@cache
def named(package: str) -> type[Driver]:
    """The class for the driver that is imported as `package`."""
    if (found := _CLASSES.get(package.partition(".")[0])) is None:
        return Driver
    driver: type[Driver] = getattr(import_module(f"{__name__}.{found[0]}"), found[1])
    return driver


def for_connection(connection: Any) -> type[Driver]:
    return _maker_of(type(connection))  # type: ignore[arg-type]


def failure_of(error: BaseException) -> Failure | None:
    return _maker_of(type(error)).failure_of(error)  # type: ignore[arg-type]


@cache
def _maker_of(kind: type) -> type[Driver]:
    drivers = (named(each.__module__) for each in kind.__mro__)
    return next((each for each in drivers if each is not Driver), Driver)
