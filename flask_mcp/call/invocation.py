"""What goes into the pipeline, and what comes out of it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from flask_mcp.definitions.errors import ToolError
from flask_mcp.definitions.operations import Kind
from flask_mcp.services.deadline import Cancellation

if TYPE_CHECKING:
    from flask_mcp.call.asking import InputNeeded

Answer = tuple[str | None, dict[str, Any]]
"""The fingerprint of the question that was answered, if one was asked, and the client's result."""


class Invocation(NamedTuple):
    """Who calls what, with which arguments and answers.

    All of it is JSON, and none of it is a token, so it can be stored and run elsewhere.
    """

    kind: Kind
    name: str
    arguments: dict[str, Any]
    params: dict[str, Any]
    """The rest of the request, such as the URI that a template matched."""
    answers: Mapping[str, Answer]
    user_id: str | None
    tenant: str | None
    task_id: str | None = None
    """Set for the run of a task, as against the call that asks for one."""


class Client(Protocol):
    """The way back to whoever waits for a call."""

    cancellation: Cancellation | None
    is_on_a_stream: bool
    """Whether the result will be sent as an event, of which clients take only so much."""

    def progress(
        self, done: float, total: float | None, message: str | None, seconds: float
    ) -> None:
        """Send progress, waiting at most `seconds` for a slow client."""

    def notify(self, level: str, message: Any, seconds: float) -> None: ...

    def check_can_ask(self, request: dict[str, Any]) -> None:
        """Raise a `ToolError` if this request cannot be put to the client."""


class Outcome(NamedTuple):
    """How one attempt at a call ended."""

    label: str
    """`ok`, `replayed`, `input_required`, `cancelled`, `refused`, or an error's code."""
    result: bytes | None = None
    """Encoded, and committed."""
    error: ToolError | None = None
    """Redacted, and fit for the agent. Its `__cause__` and `data` are for the log."""
    questions: "InputNeeded | None" = None
    exception: BaseException | None = None
    """What was raised, before it was made fit for the agent."""
