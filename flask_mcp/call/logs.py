"""Loggers that carry a request's fields and none of its secrets."""

import logging
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from pythonjsonlogger.msgspec import MsgspecFormatter

from flask_mcp.services.redaction import Redactor

library_logger = logging.getLogger("flask_mcp")

_TAKEN_NAMES = frozenset({*vars(logging.makeLogRecord({})), "message", "asctime"})
_NO_SECRET_TYPES = (int, float, bool, type(None))


class RequestLogger(logging.LoggerAdapter[logging.Logger]):
    """Adds the request's fields to each record, and takes its secrets out."""

    extra: dict[str, Any]
    overhear: Callable[[int, str, dict[str, Any]], None] | None = None
    """Is given each line from INFO up, whatever the logger's level."""

    def __init__(self, logger: logging.Logger, fields: dict[str, Any], redactor: Redactor) -> None:
        self.logger = logger
        self.extra = fields
        self._redactor = redactor

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        overhear = self.overhear if level >= logging.INFO else None
        if overhear is None and not self.logger.isEnabledFor(level):
            return
        message = self._redactor.text(_formatted(msg, args))
        given = (options.get("extra") or {}).items()
        fields = {f"{k}_" if k in _TAKEN_NAMES else k: self._clean(v) for k, v in given}
        if overhear is not None:
            overhear(level, message, fields)
        options["extra"] = fields | self.extra
        options["stacklevel"] = options.get("stacklevel", 1) + 1
        if (error := _exception(options.get("exc_info"))) is not None:
            trace = "".join(traceback.format_exception(error))
            if (redacted := self._redactor.text(trace)) != trace:
                # A handler would format the exception itself again, secret and all.
                message, options["exc_info"] = f"{message}\n{redacted}", None
        self.logger.log(level, message, **options)

    def _clean(self, value: Any) -> Any:
        if isinstance(value, _NO_SECRET_TYPES):
            return value
        if isinstance(value, str):
            return self._redactor.text(value)
        try:
            return self._redactor.value(value)
        except (TypeError, ValueError, RecursionError):
            return self._redactor.text(str(value))


class _DefaultHandler(logging.Handler):
    """Writes to stderr, for as long as the app has no handlers of its own."""

    def __init__(self, is_for_people: bool) -> None:
        super().__init__()
        names, shown = (
            {"levelname": "level", "name": "logger"},
            "%(levelname)s %(name)s %(message)s",
        )
        as_json = MsgspecFormatter(shown, rename_fields=names, timestamp=True)
        self.setFormatter(_ReadableFormatter() if is_for_people else as_json)

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers and len(library_logger.handlers) == 1:
            try:
                sys.stderr.write(self.format(record) + "\n")
            except Exception:
                self.handleError(record)


class _ReadableFormatter(logging.Formatter):
    """A line for a record, and a traceback as Python prints it, but indented below that line."""

    def format(self, record: logging.LogRecord) -> str:
        message, _, trace = record.getMessage().partition("\nTraceback (")
        trace = trace and f"Traceback ({trace}"
        if record.exc_info:
            trace = self.formatException(record.exc_info)
        fields = vars(record).items()
        shown = [f"{k}={v!r}" for k, v in fields if k not in _TAKEN_NAMES and v is not None]
        line = " ".join([f"[{self.formatTime(record)}] {record.levelname}", message, *shown])
        return "\n  ".join(map(printable, [line, *trace.splitlines()]))


def printable(text: str) -> str:
    """Escape what could end a line, or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def on_one_line(text: str) -> str:
    """With a single space for each run of white space and control characters."""
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def provide_output(is_debugging: bool) -> None:
    """JSON lines for a log collector, or text if a person is likely to read them."""
    if not library_logger.hasHandlers():
        is_terminal = getattr(sys.stderr, "isatty", bool)()
        library_logger.addHandler(_DefaultHandler(is_debugging or is_terminal))
        if library_logger.level == logging.NOTSET and logging.root.level == logging.WARNING:
            library_logger.setLevel(logging.INFO)


def _formatted(message: object, args: tuple[object, ...]) -> str:
    try:
        by_name = len(args) == 1 and isinstance(args[0], Mapping) and args[0]
        return str(message) % (by_name or args) if args else str(message)
    except (TypeError, ValueError, KeyError):  # As in `logging`, a bad format fails no call.
        return f"{message} {args!r}"


def _exception(exc_info: Any) -> BaseException | None:
    if isinstance(exc_info, BaseException) or not exc_info:
        return exc_info or None
    error: BaseException | None = (exc_info if isinstance(exc_info, tuple) else sys.exc_info())[1]
    return error
