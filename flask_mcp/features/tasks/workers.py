"""Who runs the tasks: the web workers themselves, or the app's Celery."""

import weakref
from collections import deque
from time import monotonic
from typing import TYPE_CHECKING

from flask_mcp import concurrency
from flask_mcp.features.tasks.attempts import Attempt
from flask_mcp.features.tasks.board import Claim, Owner
from flask_mcp.services.database import failures

if TYPE_CHECKING:
    from flask_mcp.features.tasks import Tasks

_PATROL = 1.0  # seconds between two looks for tasks that no worker has been told of
_CHORES_EVERY = 60
_BRIEF = 0.25  # seconds
_RESEND_AT_ONCE = 1000
_SPARE_CONNECTIONS = 2  # for leases and for calls, in a pool that tasks could otherwise fill


class Workers:
    """Of one process. A patrol takes up what a dead worker, or a lost message, has left."""

    def __init__(self, tasks: "Tasks") -> None:
        self.tasks = tasks
        self.runtime = tasks.runtime
        self._lock = concurrency.brief_lock()
        self._is_patrolling = self._has_complained = False
        self._next_chores = 0.0

    def start(self) -> None:
        with self._lock:
            must_start, self._is_patrolling = not self._is_patrolling, True
        if must_start:
            pause = min(_PATROL, self.runtime.settings.task_lease / 2)
            reference = weakref.ref(self)  # so that it ends with its app
            concurrency.spawn(lambda: _patrol(reference, pause))

    def offer(self, id: str) -> None:
        """A task has become due."""
        raise NotImplementedError

    def offer_chores(self) -> None:
        """Another feature has work for the background."""
        raise NotImplementedError

    def look_for_tasks(self) -> None:
        raise NotImplementedError

    def look(self) -> None:
        try:
            if self.tasks.are_declared():
                self.look_for_tasks()
            if monotonic() > self._next_chores and self.tasks.chores:
                self._next_chores = monotonic() + min(
                    _CHORES_EVERY, self.runtime.settings.task_lease
                )
                self.offer_chores()
            self._has_complained = False
        except Exception as error:
            self.complain(error)

    def complain(self, error: Exception) -> None:
        if not self._has_complained:
            cause = failures.hint(error) or repr(error)
            self.runtime.logger.warning("Background work waits: %s", cause)
        self._has_complained = True


class InThisProcess(Workers):
    """A bounded number of runners, and a spare one for users whom others have crowded out."""

    def __init__(self, tasks: "Tasks") -> None:
        super().__init__(tasks)
        settings = self.runtime.settings
        room = max(1, settings.database_pool_size - _SPARE_CONNECTIONS)
        self._free = self._size = min(settings.task_workers, room)
        self._has_a_spare = self._free > 0
        self._owners: list[Owner] = []  # of the tasks that are running
        self._has_news = self._has_chores = self._is_doing_chores = False

    def offer(self, id: str = "") -> None:
        with self._lock:
            self._has_news = True
            must_start = self._free > 0
            self._free -= must_start
        if must_start:
            concurrency.spawn(self._work)

    def offer_chores(self) -> None:
        with self._lock:
            self._has_chores = True
            must_start = not self._is_doing_chores and self.runtime.settings.task_workers > 0
            self._is_doing_chores |= must_start
        if must_start:
            concurrency.spawn(self._do_chores)

    def look_for_tasks(self) -> None:
        if (self._free or self._has_a_spare) and self.tasks.board.is_any_due():
            if not self._free:
                self._has_a_spare = False
                concurrency.spawn(self._work_as_the_spare)
            for _ in range(self._free):
                self.offer()

    def _work(self) -> None:
        board = self.tasks.board
        ended: list[str] = []
        took = 0.0
        try:
            while True:
                self._has_news = False
                # Behind brief tasks nobody waits long, so those are spared this search.
                claim = board.claim(None, ended, {*self._owners}) if took > _BRIEF else None
                claim, ended, started = claim or board.claim(None, ended), [], monotonic()
                if claim is not None:
                    ended, took = self._run(claim), monotonic() - started
                elif self._can_rest():
                    return
        except BaseException as error:
            with self._lock:
                self._free += 1
            if not isinstance(error, Exception):
                raise
            self.complain(error)

    def _work_as_the_spare(self) -> None:
        board = self.tasks.board
        try:
            while len(busy := [*self._owners]) == self._size:
                if (claim := board.claim(None, (), {*busy})) is None:
                    return
                for id in self._run(claim):
                    board.drop_lease(id)
        except Exception as error:
            self.complain(error)
        finally:
            self._has_a_spare = True

    def _run(self, claim: Claim) -> list[str]:
        """Gives the task's id if it has ended."""
        attempt = Attempt(self.runtime, self.tasks.board, claim)
        self._owners.append(claim.task.owner)
        try:
            attempt.run(self.tasks.heartbeat())
        finally:
            self._owners.remove(claim.task.owner)
        return [claim.task.id] * attempt.has_ended

    def _can_rest(self) -> bool:
        with self._lock:  # A task that came as we looked may have found no worker free.
            self._free += not self._has_news
            return not self._has_news

    def _do_chores(self) -> None:
        while True:
            with self._lock:
                self._is_doing_chores, self._has_chores = self._has_chores, False
                if not self._is_doing_chores:
                    return
            self.tasks.do_chores()


class OnCelery(Workers):
    """A message holds only an id, and only says to look. So it may be lost, or come twice."""

    def __init__(self, tasks: "Tasks") -> None:
        super().__init__(tasks)
        self._outbox: deque[str | None] = deque()
        self._is_sending = False

    def offer(self, id: str | None) -> None:
        with self._lock:
            self._outbox.append(id)
            must_start, self._is_sending = not self._is_sending, True
        if must_start:  # A broker that is down must not keep the client waiting.
            concurrency.spawn(self._send)

    def offer_chores(self) -> None:
        self.offer(None)

    def look_for_tasks(self) -> None:
        if not self._is_sending and self.tasks.board.is_any_due():
            for id in self.tasks.board.take_unsent(_RESEND_AT_ONCE):
                self.offer(id)

    def _send(self) -> None:
        while True:
            with self._lock:
                if not self._outbox:
                    self._is_sending = False
                    return
                id = self._outbox.popleft()
            try:
                self.tasks.celery_task.apply_async([id], retry=False)
            except Exception as error:
                self._outbox.clear()  # The patrol sends them again once their lease has passed.
                self.complain(error)


def _patrol(reference: "weakref.ref[Workers]", pause: float) -> None:
    while (workers := reference()) is not None:
        workers.look()
        del workers
        concurrency.sleep(pause)
