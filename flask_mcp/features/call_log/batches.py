"""Write records off the request's path."""

import atexit
import logging
import os
import threading
from collections import deque
from itertools import groupby, islice

from flask_mcp import concurrency
from flask_mcp.features.call_log import table
from flask_mcp.services.database import failures
from flask_mcp.services.database.own import own_transaction
from flask_mcp.services.database.sources import Source

MAX_WAITING_SIZE = 16 * 1024 * 1024  # characters. Past it, as in an outage, the oldest are dropped.
_ROW_SIZE = 1000  # about what a row takes, besides its arguments and lines
_PAUSE, _PAUSE_AFTER_A_FAILURE, _TIME_TO_EXIT = 0.25, 2, 5
_BATCH = 500


class Batches:
    """One worker's records that are not yet stored. Its writer runs only while there are any."""

    def __init__(self, logger: logging.Logger, timeout: float) -> None:
        self._logger = logger
        self._timeout = timeout
        self._lock = concurrency.brief_lock()
        self._writing = threading.Lock()
        self._waiting: deque[tuple[Source, table.Row]] = deque()
        self._size = self._dropped = 0
        self._is_running = self._has_complained = False
        self._pid = os.getpid()

    def add(self, source: Source, row: table.Row) -> None:
        with self._lock:
            self._waiting.append((source, row))
            self._size += _size_of(row)
            while self._size > MAX_WAITING_SIZE:
                self._size -= _size_of(self._waiting.popleft()[1])
                self._dropped += 1
            must_start, self._is_running = not self._is_running, True
            if must_start:
                atexit.register(self._flush_at_exit)
        if must_start:
            concurrency.spawn(self._keep_writing)

    def flush(self, seconds: float | None = None) -> bool:
        """Says whether all that was waiting is stored."""
        if not self._writing.acquire(timeout=seconds or self._timeout):
            return False
        try:
            while self._waiting:
                self._write_a_batch(seconds or self._timeout)
        except Exception as error:
            if not self._has_complained:
                cause = failures.hint(error) or str(error).strip()
                self._logger.error("The call log cannot be written just now: %s", cause)
            self._has_complained = True
            return False
        finally:
            self._writing.release()
        dropped, self._dropped, self._has_complained = self._dropped, 0, False
        if dropped:
            self._logger.error("The call log fell behind, and lacks %d calls.", dropped)
        return True

    def _write_a_batch(self, seconds: float) -> None:
        with self._lock:
            batch = list(islice(self._waiting, _BATCH))
        for source, entries in groupby(batch, lambda each: each[0]):
            with own_transaction(source, seconds, read_only=False) as db:
                table.write(db, [row for _, row in entries])
        written = {id(entry) for entry in batch}
        with self._lock:  # Some may have been dropped meanwhile.
            while self._waiting and id(self._waiting[0]) in written:
                self._size -= _size_of(self._waiting.popleft()[1])

    def _keep_writing(self) -> None:
        pause: float = _PAUSE
        while True:
            concurrency.sleep(pause)
            pause = _PAUSE if self.flush() else _PAUSE_AFTER_A_FAILURE
            with self._lock:
                if not self._waiting:
                    atexit.unregister(self._flush_at_exit)
                    self._is_running = False
                    return

    def _flush_at_exit(self) -> None:
        if os.getpid() == self._pid:  # In a forked child, these are the parent's.
            self.flush(_TIME_TO_EXIT)


def _size_of(row: table.Row) -> int:
    return _ROW_SIZE + len(row.arguments) + len(row.lines)
