"""A result too large to be of use, or to arrive, fails while it can still be rolled back."""

from flask_mcp.call.feature import Feature, Step
from flask_mcp.call.state import Call
from flask_mcp.definitions.errors import LibraryError
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.values.encoding import as_on_a_stream

# The official Python client drops an event of over 1 MiB. The rest is for the JSON-RPC envelope.
MAX_ON_A_STREAM = 1024 * 1024 - 8192


class ResultSize(Feature):
    name = "result size"

    def wrap(self, operation: Operation, step: Step) -> Step:
        own_limit = operation.max_result_size
        limit = own_limit or self.runtime.settings.max_result_size

        def limited(call: Call) -> bytes:
            result = step(call)
            # A tool's own limit holds on a stream too, as its clients may be ones that take more.
            if call.client.is_on_a_stream and not own_limit:
                _check(len(as_on_a_stream(result)), min(limit, MAX_ON_A_STREAM))
            else:
                _check(len(result), limit)
            return result

        return limited


def _check(size: int, limit: int) -> None:
    if size > limit:
        raise LibraryError(
            f"The result has {size:,} bytes, and the limit is {limit:,}. Narrow the request: "
            "add a filter, or ask for fewer items or fields.",
            code="RESULT_TOO_LARGE",
            details={"size": size, "limit": limit},
        )
