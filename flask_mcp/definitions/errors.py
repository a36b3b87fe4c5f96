"""Failures that an agent may read, and the envelope that carries them."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from mcp_types import CallToolResult, TextContent
from werkzeug.http import HTTP_STATUS_CODES

from flask_mcp.definitions.values.encoding import encode

_NO_LONGER_TRUE = re.compile(r" and was rolled back| Nothing was changed\.| Try again[^.]*\.")


class ToolError(Exception):
    """Raise this to fail a call with a message that the agent may read.

    Args:
        message: What went wrong, and what the model could do about it.
        code: A fixed name for this kind of failure, such as `"OUT_OF_STOCK"`.
        retryable: Whether the same call might succeed later.
        details: Further data for the agent, with a JSON form.
        data: Further data that goes only to the log, as the error's `__cause__` does.
        severity: With `"error"`, the call is logged at the level ERROR.
    """

    _is_after_a_commit = False

    def __init__(
        self,
        message: str,
        *,
        code: str = "TOOL_ERROR",
        retryable: bool = False,
        details: Any = None,
        data: Any = None,
        severity: Literal["warn", "error"] = "warn",
    ) -> None:
        if severity not in ("warn", "error"):
            raise ValueError(f"severity must be 'warn' or 'error', not {severity!r}.")
        super().__init__(message)
        self.message = message
        self.code = code
        self.retryable = retryable
        self.details = details
        self.data = data
        self.severity = severity

    def to_result(self) -> CallToolResult:
        """The failed tool result that carries this error, for a raw SDK handler to return."""
        text = encode(envelope(self)).decode()
        return CallToolResult(content=[TextContent(text=text)], is_error=True)


class LibraryError(ToolError):
    """A failure that the library worded, and whose `retryable` it may therefore withdraw."""


class Unauthorized(LibraryError):
    """The user has no access at all. Over HTTP this is a 401."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="UNAUTHORIZED")


class InsufficientScope(LibraryError):
    """The token lacks a scope. Over HTTP this is a 403 that names the scopes to ask for."""

    def __init__(self, scopes: Iterable[str]) -> None:
        self.scopes = " ".join(sorted(scopes))
        super().__init__(f"This call needs the scopes: {self.scopes}.", code="INSUFFICIENT_SCOPE")


class Unwind(BaseException):
    """Ends an attempt from any depth. Not an `Exception`, so that a tool cannot swallow it."""


class Cancelled(Unwind):
    """The client no longer wants the result."""


INTERNAL_ERROR = ToolError(
    "The server hit an internal error. The cause is in its log.",
    code="INTERNAL_ERROR",
    severity="error",
)
"""What the agent gets for an unexpected exception. A raw handler can send it with `to_result`."""


def envelope(error: ToolError) -> dict[str, Any]:
    fields = {"code": error.code, "message": error.message, "retryable": bool(error.retryable)}
    if error._is_after_a_commit:
        fields["committed"] = True
    if error.details is None or (isinstance(error.details, dict | list) and not error.details):
        return fields
    return {**fields, "details": error.details}


def after_a_commit(error: ToolError) -> ToolError:
    """The same failure, for a call of which some writes have stayed. Repeating it is not safe."""
    message = error.message
    if isinstance(error, LibraryError):
        message = _NO_LONGER_TRUE.sub("", message)
        message += " Some of the call's changes were saved, so look before you repeat it."
    told = ToolError(
        message, code=error.code, details=error.details, data=error.data, severity=error.severity
    )
    told._is_after_a_commit, told.__cause__ = True, error.__cause__
    return told


def http_error(status: int, message: str | None = None, details: object = None) -> LibraryError:
    reason = HTTP_STATUS_CODES.get(status, "Client Error")
    code = re.sub(r"\W+", "_", reason).upper()
    return LibraryError(
        message or reason, code=code, retryable=status in (408, 429), details=details
    )


def timed_out() -> LibraryError:
    return LibraryError("The call ran past its deadline.", code="TIMEOUT", retryable=True)
