"""Who sent a request, as the host app knows them."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import httpx2

from flask_mcp.call.logs import RequestLogger
from flask_mcp.definitions.users import Caller
from flask_mcp.services.database import NO_VISIT
from flask_mcp.services.redaction import MIN_LENGTH_IN_RESULTS, Redactor


@dataclass(frozen=True)
class StandIns:
    """What the test client and the CLI put in place of the outside world."""

    load_caller: Callable[[], Caller] | None = None
    """Is called in each request, in place of the token loader."""
    secrets: Mapping[str, str | None] | None = None
    transport: httpx2.BaseTransport | None = None
    origin: str = "test"


NO_STAND_INS = StandIns(origin="http")


class Requester:
    """The live side of a call, which an `Invocation` leaves out.

    It has the loaded user, what the app's ORMs hold for them, and a log that keeps their secrets.
    """

    stand_ins = NO_STAND_INS
    visit = NO_VISIT

    def __init__(
        self, caller: Caller, session_id: str | None, request_id: Any, logger: logging.Logger
    ) -> None:
        self.started = perf_counter()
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
        self.notes: dict[type, Any] = {}
        """What each feature keeps from one attempt to the next, and to the call's end."""
