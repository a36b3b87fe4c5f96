"""An upstream response as a JSON value, or as the error that the agent should see."""

from collections.abc import Callable
from typing import Any

import httpx2
from pydantic import ValidationError

from flask_mcp.definitions.errors import LibraryError, ToolError
from flask_mcp.definitions.schemas.arguments import problems_in
from flask_mcp.definitions.schemas.core_schemas import adapter_for

ErrorMap = Callable[[httpx2.Response, str], ToolError | None]


def upstream_error(message: str, *, retryable: bool, status: int | None = None) -> LibraryError:
    details = None if status is None else {"status": status}
    return LibraryError(message, code="UPSTREAM_ERROR", retryable=retryable, details=details)


def check_status(response: httpx2.Response, error_map: ErrorMap | None = None) -> None:
    if response.is_success:
        return
    if error_map and (mapped := error_map(response, response.text)) is not None:
        raise mapped
    status = response.status_code
    message = f"{response.url.host} answered HTTP {status}."
    raise upstream_error(message, retryable=status == 429 or status >= 500, status=status)


def json_of(response: httpx2.Response, schema: Any, error_map: ErrorMap | None) -> Any:
    check_status(response, error_map)
    host, status = response.url.host, response.status_code
    try:
        value = None if status == 204 else response.json()
    except (ValueError, RecursionError):
        raise upstream_error(f"{host} did not answer with JSON.", retryable=True) from None
    try:
        return value if schema is None else adapter_for(schema).validate_python(value)
    except ValidationError as mismatch:
        error = upstream_error(f"The answer of {host} has an unexpected shape.", retryable=True)
        error.data = problems_in(mismatch)
        raise error from None
