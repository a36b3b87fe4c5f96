"""Keep the leases of a worker's running tasks, and carry news to and from them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from flask_mcp import concurrency
from flask_mcp.call.asking import cannot_ask, check_supports
from flask_mcp.definitions.values.encoding import encode
from flask_mcp.features.tasks.board import Board, Claim
from flask_mcp.features.tasks.notes import Notes
from flask_mcp.services.deadline import Cancellation
from flask_mcp.services.redaction import Redactor

_TICK = 0.25
_LONGEST_MESSAGE = 1000


class TaskClient:
    """A task's `Client`. Nobody is on the line, so what it says is stored for whoever asks."""

    is_on_a_stream = False
    redactor = Redactor()
    latest: str | None = None
    stored: str | None = None

    def __init__(self, claim: Claim) -> None:
        self.task = claim.task
        self.cancellation: Any = Cancellation()
        self.renewed_at = monotonic()
        self._capabilities = claim.request["capabilities"]

    def progress(
        self, done: float, total: float | None, message: str | None, seconds: float
    ) -> None:
        text = message and self.redactor.text(str(message))[:_LONGEST_MESSAGE]
        self.latest = encode([float(done), total and float(total), text]).decode()
        concurrency.give_way()  # A busy greenlet would keep its own lease from being renewed.

    def notify(self, level: str, message: Any, seconds: float) -> None:
        """The protocol has no log messages for tasks."""

    def check_can_ask(self, request: dict[str, Any]) -> None:
        if self._capabilities is None:
            raise cannot_ask("the client cannot be asked")
        check_supports(request, self._capabilities)


class Heartbeat:
    """One thread or greenlet for the worker, which runs only while a task does."""

    def __init__(
        self, board: Board, notes: Notes | None, lease: float, logger: logging.Logger
    ) -> None:
        self._board = board
        self._notes = notes
        self._lease = lease
        self._logger = logger
        self._lock = concurrency.brief_lock()
        self._clients: set[TaskClient] = set()
        self._is_running = False

    @contextmanager
    def keeping(self, client: TaskClient) -> Iterator[None]:
        with self._lock:
            self._clients.add(client)
            must_start, self._is_running = not self._is_running, True
        if must_start:
            concurrency.spawn(self._beat)
        try:
            yield
        finally:
            with self._lock:
                self._clients.discard(client)
            if self._notes is not None and client.stored is not None:
                self._notes.remove(client.task.id, "progress")

    def stop(self, id: str) -> None:
        """Cancel a task at once, if it runs in this worker."""
        for client in self._running():
            if client.task.id == id:
                client.cancellation.request()

    def _running(self) -> list[TaskClient]:
        with self._lock:
            return list(self._clients)

    def _beat(self) -> None:
        has_complained = False
        while True:
            concurrency.sleep(min(_TICK, self._lease / 4))
            with self._lock:
                if not self._clients:
                    self._is_running = False
                    return
            try:
                self._look_after(self._running())
                has_complained = False
            except Exception as error:
                # On SQLite, a writing task has the lock, and so no other can take a task either.
                if not has_complained and self._notes is None:
                    self._logger.warning("The leases of tasks cannot be renewed: %s", error)
                has_complained = True

    def _look_after(self, clients: list[TaskClient]) -> None:
        for client in clients if self._notes else ():
            self._use_notes(client)
        current = self._board.current_attempts([each.task.id for each in clients] or [""])
        for client in clients:
            if current.get(client.task.id) != client.task.attempt:
                client.cancellation.request()
        for client in clients:
            latest = client.latest
            if latest != client.stored or monotonic() - client.renewed_at > self._lease / 3:
                self._board.renew(client.task, self._lease, latest)
                client.stored, client.renewed_at = latest, monotonic()

    def _use_notes(self, client: TaskClient) -> None:
        notes: Any = self._notes
        if notes.read(client.task.id, "cancel") is not None:
            client.cancellation.request()
        if (latest := client.latest) is not None and latest != client.stored:
            notes.write(client.task.id, "progress", latest)
            client.stored = latest
