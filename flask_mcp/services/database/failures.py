"""What a database error means for the agent, and for the developer."""

import sqlite3
import sys

import psycopg2

from flask_mcp.definitions.errors import LibraryError, timed_out

_CONFLICTS = {"40001", "40P01", "55P03"}  # serialization failure, deadlock, lock not available
_OUT_OF_TIME = {"57014", "25P03", "SQLITE_INTERRUPT"}
_OUTAGES = ("08", "57P", "53300", "SQLITE_CANTOPEN", "SQLITE_BUSY")
_READ_ONLY = {"25006", "SQLITE_READONLY"}


def explain(error: BaseException) -> LibraryError | None:
    """A retryable error for a failure that is no fault of the tool's."""
    code = _code(error)
    if code in _CONFLICTS:
        message = "The call collided with another and was rolled back. Try again."
        return LibraryError(message, code="DATABASE_CONFLICT", retryable=True)
    if code in _OUT_OF_TIME:
        return timed_out()
    if code.startswith(_OUTAGES) or _is_sqlalchemy(error, "TimeoutError"):
        message = "The database is not available. Nothing was changed. Try again."
        return LibraryError(message, code="DATABASE_UNAVAILABLE", retryable=True, severity="error")
    return None


def hint(error: BaseException) -> str | None:
    """What the developer can do about an error that has one usual cause."""
    if _code(error) in _READ_ONLY:
        return "It wrote in a read-only transaction. Declare a tool that writes with mutating=True."
    text = str(_unwrapped(error)).partition("\n")[0] if _code(error) else ""
    if "flask_mcp_" in text and ("does not exist" in text or "no such table" in text):
        return "The library's tables are missing. Run `flask mcp db upgrade`."
    return None


def is_outage(error: BaseException) -> bool:
    """Whether a token loader failed for want of a service, and not because of the token."""
    kinds = (OSError, psycopg2.OperationalError, psycopg2.InterfaceError, sqlite3.OperationalError)
    # Django and the other drivers have their own class of the name that PEP 249 gives it.
    by_name = any(
        kind.__name__ in ("OperationalError", "PoolError") for kind in type(error).__mro__
    )
    return by_name or isinstance(_unwrapped(error), kinds) or _is_sqlalchemy(error, "TimeoutError")


def _code(error: BaseException) -> str:
    error = _unwrapped(error)
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorname", "")
    if not isinstance(error, psycopg2.Error):
        return ""
    lost = isinstance(error, psycopg2.OperationalError) or type(error) is psycopg2.DatabaseError
    closed = isinstance(error, psycopg2.InterfaceError) and "connection" in str(error)
    return error.pgcode or ("08" if lost or closed else "")


def _unwrapped(error: BaseException) -> BaseException:
    """The driver's error, which SQLAlchemy and Django wrap in their own."""
    if type(error).__module__ in ("sqlalchemy.exc", "django.db.utils"):
        return error.__cause__ or error
    return error


def _is_sqlalchemy(error: BaseException, name: str) -> bool:
    module = sys.modules.get("sqlalchemy.exc")
    return module is not None and isinstance(error, getattr(module, name))
