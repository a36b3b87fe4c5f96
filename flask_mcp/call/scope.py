"""What a call knows of the request that it serves."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import httpx2

from flask_mcp.call.logs import RequestLogger
from flask_mcp.definitions.users import Caller
from flask_mcp.services.database import NO_VISIT
from flask_mcp.services.deadline import Cancellation
from flask_mcp.services.redaction import MIN_LENGTH_IN_RESULTS, Redactor


@dataclass(frozen=True)
class StandIns:
    """What the test client and the CLI put in place of the outside world."""

    caller: Caller | None = None
    secrets: Mapping[str, str | None] | None = None
    transport: httpx2.BaseTransport | None = None


NO_STAND_INS = StandIns()

Answer = tuple[str | None, dict[str, Any]]
"""The fingerprint of the question that was answered, if one was asked, and the client's result."""


class Scope:
    """A transport subclasses this, to say how its client is reached."""

    stand_ins = NO_STAND_INS
    cancellation: Cancellation | None = None
    answers: Mapping[str, Answer] = {}
    visit = NO_VISIT
    is_replay = False
    is_logged = False

    def __init__(
        self, caller: Caller, session_id: str | None, request_id: Any, logger: logging.Logger
    ) -> None:
        self.caller = caller
        self.session_id = session_id
        self.request_id = request_id
        self.redactor = Redactor()
        if caller.token and len(caller.token) >= MIN_LENGTH_IN_RESULTS:
            self.redactor.add(caller.token)
        fields = {
            "tool": None,
            "user": caller.user_id,
            "tenant": caller.tenant,
            "session_id": session_id,
            "request_id": request_id,
        }
        self.logger = RequestLogger(logger, fields, self.redactor)

    def progress(
        self, done: float, total: float | None, message: str | None, seconds: float
    ) -> None:
        """Send progress, waiting at most `seconds` for a slow client."""
        raise NotImplementedError

    def notify(self, level: str, message: Any, seconds: float) -> None:
        raise NotImplementedError

    def check_can_ask(self, request: dict[str, Any]) -> None:
        """Raise a `ToolError` if this request cannot be put to the client."""
        raise NotImplementedError
