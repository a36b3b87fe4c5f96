"""What a database error means for the agent, and for the developer."""

from flask_mcp.definitions.errors import LibraryError, timed_out
from flask_mcp.services.database import drivers

# Drivers, pools and the clients of Redis and HTTP each have classes of their own, by these names.
_OUTAGES = {"OperationalError", "InterfaceError", "PoolError", "PoolTimeout", "TransportError"}
_OUTAGES |= {"ConnectionError", "ConnectionFailure", "TimeoutError", "Timeout"}
_LONGEST_CHAIN = 5
_HINTS = {
    "read only": "It wrote in a read-only transaction. "
    "Declare a tool that writes with mutating=True.",
    "late isolation": "A query had run before the isolation level was set. Use the tool's "
    "isolation=, and run a connection loader's own queries in @mcp.on_begin.",
}


class OutcomeUnknown(LibraryError):
    def __init__(self, is_safe_to_repeat: bool) -> None:
        advice = (
            "Try again with the same key" if is_safe_to_repeat else "Check before you try again"
        )
        super().__init__(
            f"The connection was lost during the commit, so the outcome is unknown. {advice}.",
            code="OUTCOME_UNKNOWN",
            retryable=is_safe_to_repeat,
            severity="error",
        )


def gave_way() -> LibraryError:
    return _conflict("It held a lock for which a blocking query of this gevent worker waited.")


def explain(error: BaseException) -> LibraryError | None:
    """A retryable error for a failure that is no fault of the tool's."""
    failure = drivers.failure_of(unwrapped(error))
    if failure == "conflict":
        return _conflict()
    if failure == "timeout":
        return timed_out()
    if failure == "outage" or _is_pool_timeout(error):
        message = "The database is not available. Nothing was changed. Try again."
        return LibraryError(message, code="DATABASE_UNAVAILABLE", retryable=True, severity="error")
    return None


def hint(error: BaseException) -> str | None:
    """What the developer can do about an error that has one usual cause."""
    failure = drivers.failure_of(unwrapped(error))
    if failure == "no table" and "flask_mcp_" in str(unwrapped(error)).partition("\n")[0]:
        return "The library's tables are missing. Run `flask mcp db upgrade`."
    return _HINTS.get(failure or "")


def is_missing_table(error: BaseException) -> bool:
    return drivers.failure_of(unwrapped(error)) == "no table"


def is_outage(error: BaseException) -> bool:
    """Whether a token loader failed for want of a service, and not because of the token."""
    seen: BaseException | None = error
    for _ in range(_LONGEST_CHAIN):
        if isinstance(seen, OSError) or _OUTAGES & {kind.__name__ for kind in type(seen).__mro__}:
            return True
        seen = seen and seen.__cause__
    return False


def is_database_error(error: BaseException) -> bool:
    return drivers.for_connection(unwrapped(error)) is not drivers.Driver


def unwrapped(error: BaseException) -> BaseException:
    """The driver's error, which SQLAlchemy and Django wrap in their own."""
    if type(error).__module__ in ("sqlalchemy.exc", "django.db.utils"):
        return error.__cause__ or error
    return error


def _is_pool_timeout(error: BaseException) -> bool:
    return (type(error).__module__, type(error).__name__) == ("sqlalchemy.exc", "TimeoutError")


def _conflict(cause: str | None = None) -> LibraryError:
    message = "The call collided with another and was rolled back. Try again."
    return LibraryError(message, code="DATABASE_CONFLICT", retryable=True, data=cause)
