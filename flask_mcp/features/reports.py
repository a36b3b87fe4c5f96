"""The plainest listeners to the end of a call."""

import logging
import traceback
from typing import Any

from flask_mcp.call.feature import Feature
from flask_mcp.call.records import Ending
from flask_mcp.signals import call_finished


class LogLine(Feature):
    """One record, without an error's message or details, which often quote the arguments."""

    name = "log line"

    def is_listening(self, ending: Ending) -> bool:
        return self.runtime.logger.isEnabledFor(_level(ending))

    def call_finished(self, ending: Ending) -> None:
        record, error = ending.record, ending.outcome.error
        fields: dict[str, Any] = {
            "outcome": record.outcome,
            "duration_ms": record.duration_ms,
            "origin": record.origin,
        }
        name = record.name if record.toolkit else repr(record.name)  # It is the client's text.
        message = f"{record.kind} {name}: {record.outcome}"
        if record.arguments is not None:
            fields["arguments"] = record.arguments
        if error is not None and record.outcome == "refused":
            fields |= error.details
            message += f". {error.message!r} {error.data}".rstrip()
        elif error is not None and error.data is not None:
            fields["data"] = error.data
            message += f". {error.data}" if error.code == "INTERNAL_ERROR" else ""
        logger = ending.requester.logger
        logger.extra["tool"] = record.name
        logger.log(_level(ending), message, extra=fields, exc_info=error and error.__cause__)


class ErrorTrackers(Feature):
    name = "report to error trackers"

    def is_listening(self, ending: Ending) -> bool:
        error = ending.outcome.error
        return error is not None and error.code == "INTERNAL_ERROR" and error.__cause__ is not None

    def call_finished(self, ending: Ending) -> None:
        exception: Any = ending.outcome.error and ending.outcome.error.__cause__
        trace = "".join(traceback.format_exception(exception))
        # One that quotes a secret reaches them only as the log line's redacted text.
        if ending.requester.redactor.text(trace) == trace:
            self.runtime.host.report(exception)


class Signal(Feature):
    name = "signal"

    def is_listening(self, ending: Ending) -> bool:
        return bool(call_finished.receivers) and not call_finished.is_muted

    def call_finished(self, ending: Ending) -> None:
        app = self.runtime.host.app
        for receiver in call_finished.receivers_for(app):
            try:  # `send` would keep the call from the receivers after one that fails.
                app.ensure_sync(receiver)(app, call=ending.record)
            except Exception:
                ending.requester.logger.exception("A receiver of call_finished failed.")


def _level(ending: Ending) -> int:
    error = ending.outcome.error
    if error is None:
        return logging.INFO
    if error.severity == "error":
        return logging.ERROR
    return logging.WARNING if ending.outcome.label == "refused" and error.data else logging.INFO
