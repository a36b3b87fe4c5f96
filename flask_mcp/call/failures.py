"""Any exception as the error that the agent may see."""

from werkzeug.exceptions import HTTPException

from flask_mcp.call.state import Call
from flask_mcp.definitions.errors import INTERNAL_ERROR, LibraryError, ToolError, http_error
from flask_mcp.services.database import failures as database


def explain(error: Exception, call: Call) -> ToolError:
    """The redacted error for the agent. Its `__cause__` and `data` are for the log."""
    try:
        return _for_the_agent(_mapped(error, call), error, call)
    except Exception as second:  # a failing error handler, or details that have no JSON form
        return _for_the_agent(INTERNAL_ERROR, second, call)


def _mapped(error: Exception, call: Call) -> ToolError:
    if isinstance(cause := database.unwrapped(error), ToolError):
        return cause
    if isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:  # from a TaskGroup
        return _mapped(error.exceptions[0], call)
    handlers = call.runtime.server.error_handlers
    for kind in type(error).__mro__:
        # A handler for every Exception must not hide that, say, a deadlock can be retried.
        if kind is Exception and (known := _known(error)) is not None:
            return known
        if kind in handlers and (mapped := handlers[kind](error)) is not None:
            if not isinstance(mapped, ToolError):
                raise TypeError("An errorhandler must return a ToolError or None.") from error
            return mapped
    return INTERNAL_ERROR


def _known(error: Exception) -> ToolError | None:
    if isinstance(error, HTTPException):
        status = error.code or getattr(error.response, "status_code", 500)
        words = error.description
        if 400 <= status < 500:
            return (
                http_error(status, words)
                if isinstance(words, str)
                else http_error(status, None, words)
            )
    return database.explain(error)


def _for_the_agent(error: ToolError, original: Exception, call: Call) -> ToolError:
    """A copy, as the same error may be raised for many users."""
    redactor = call.requester.redactor
    shown = type(error).__new__(type(error))
    vars(shown).update(vars(error))
    shown.message = redactor.text(str(error.message))
    shown.details = redactor.value(error.details)
    if isinstance(error, LibraryError) and call.has_changed_upstream and error.retryable:
        shown.retryable = False
        shown.message += (
            " But a request that changes another service was sent, so check that first."
        )
    is_expected = error.severity == "warn"
    shown.__cause__ = error.__cause__ if is_expected else original
    if original is INTERNAL_ERROR:  # Raised as it is, it would gather every call's traceback.
        shown.__cause__, original.__traceback__ = original.__cause__, None
    elif error is INTERNAL_ERROR:
        shown.data = database.hint(original)
    return shown
