"""How large a result may be."""

from flask_mcp.definitions.errors import LibraryError

# The official Python client drops an event of over 1 MiB. The rest is for the JSON-RPC envelope.
MAX_ON_A_STREAM = 1024 * 1024 - 8192

_ESCAPED_ON_A_STREAM = [each.encode() for each in "\x85\u2028\u2029"]
_ESCAPE_SIZE = len(r"\u2028")


def check_size(result: bytes, own_limit: int | None, usual_limit: int, *, streamed: bool) -> None:
    """Raise `RESULT_TOO_LARGE` if an encoded result is past its limit.

    A tool's own limit also holds on a stream, since its clients may be ones that take more.
    """
    size, limit = len(result), own_limit or usual_limit
    if streamed and own_limit is None:
        size, limit = _size_on_a_stream(result), min(limit, MAX_ON_A_STREAM)
    if size > limit:
        raise LibraryError(
            f"The result has {size:,} bytes, and the limit is {limit:,}. Narrow the request: "
            "add a filter, or ask for fewer items or fields.",
            code="RESULT_TOO_LARGE",
            details={"size": size, "limit": limit},
        )


def _size_on_a_stream(result: bytes) -> int:
    growth = (result.count(raw) * (_ESCAPE_SIZE - len(raw)) for raw in _ESCAPED_ON_A_STREAM)
    return len(result) + sum(growth)
