"""Loggers that carry a request's fields and none of its secrets."""

import logging
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from pythonjsonlogger.msgspec import MsgspecFormatter

from flask_mcp.services.redaction import Redactor

library_logger = logging.getLogger("flask_mcp")

_TAKEN_NAMES = frozenset({*vars(logging.makeLogRecord({})), "message", "asctime"})
_NO_SECRET_TYPES = (int, float, bool, type(None))


class RequestLogger(logging.LoggerAdapter[logging.Logger]):
    extra: dict[str, Any]

    def __init__(self, logger: logging.Logger, fields: dict[str, Any], redactor: Redactor) -> None:
        self.logger = logger
        self.extra = fields
        self._redactor = redactor

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        if not self.logger.isEnabledFor(level):
            return
        message = self._redactor.text(_formatted(msg, args))
        given = (options.get("extra") or {}).items()
        fields = {f"{k}_" if k in _TAKEN_NAMES else k: self._clean(v) for k, v in given}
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
    """JSON lines on stderr, for as long as the app has no handlers of its own."""

    def __init__(self) -> None:
        super().__init__()
        names = {"levelname": "level", "name": "logger"}
        self.setFormatter(
            MsgspecFormatter(
                "%(levelname)s %(name)s %(message)s", rename_fields=names, timestamp=True
            )
        )

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers and len(library_logger.handlers) == 1:
            try:
                sys.stderr.write(self.format(record) + "\n")
            except Exception:
                self.handleError(record)


def provide_output() -> None:
    if not library_logger.hasHandlers():
        library_logger.addHandler(_DefaultHandler())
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
