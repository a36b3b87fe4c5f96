"""What is kept of one call while it runs."""

import logging
import secrets
import time
from typing import Any

from flask_mcp.call.records import CallRecord
from flask_mcp.definitions.values.encoding import encode, without_lone_surrogates
from flask_mcp.features.call_log.table import Row

MAX_LINES = 200
MAX_LINE_LENGTH = 2000
MAX_ARGUMENTS_SIZE = 64 * 1024


class Trail:
    stored: tuple[str, int] | None = None
    """The outcome and the number of lines that a transaction of the call's own has written."""

    def __init__(self) -> None:
        self._id = f"{time.time_ns():x}{secrets.token_hex(6)}"  # Rising ids index faster.
        self._lines: list[dict[str, Any]] = []
        self._count = 0

    def add_line(self, level: int, message: str, fields: dict[str, Any]) -> None:
        self._count += 1
        if self._count <= MAX_LINES:
            line: dict[str, Any] = {"level": logging.getLevelName(level)}
            line["message"] = message[:MAX_LINE_LENGTH]
            self._lines.append(line | ({"fields": _cut(fields, MAX_LINE_LENGTH)} if fields else {}))

    def note_stored(self, outcome: str) -> None:
        self.stored = (outcome, self._count)

    def is_stored_as(self, outcome: str) -> bool:
        return self.stored == (outcome, self._count)

    def row(self, record: CallRecord) -> Row:
        lines = list(self._lines)
        if (left_out := self._count - len(lines)) > 0:
            lines.append({"level": "INFO", "message": f"{left_out} more lines were not kept."})
        arguments = record.arguments
        return Row(
            self._id,
            record.finished_at.timestamp(),
            record.server,
            record.toolkit or "",
            record.kind,
            _storable(record.name),
            _storable(record.tenant),
            _storable(record.user_id),
            _storable(record.outcome),
            record.duration_ms,
            record.origin,
            _storable(record.session_id),
            _json(record.request_id),
            _json(arguments and _cut(arguments, MAX_ARGUMENTS_SIZE)),
            _json(lines),
        )


def _cut(fields: dict[str, Any], size: int) -> dict[str, Any]:
    encoded = encode(fields)
    return fields if len(encoded) <= size else {"cut": encoded[:size].decode(errors="ignore")}


def _json(value: Any) -> str:
    return encode(value).decode()


def _storable(text: str | None) -> str:
    """One row that the database refused would take its whole batch with it."""
    return without_lone_surrogates(str(text or "")[:512]).replace("\0", "\ufffd")
