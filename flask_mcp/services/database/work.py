"""All that one call does to databases, and what waits for its commit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from flask_mcp.concurrency import brief_lock
from flask_mcp.services.database import jobs
from flask_mcp.services.database.rules import Rules
from flask_mcp.services.database.sources import Source
from flask_mcp.services.database.transaction import Observer, Transaction

if TYPE_CHECKING:
    from flask_mcp.services.database import Database
    from flask_mcp.services.database.orms import Link, Visit

Callback = Callable[[], object]


@dataclass(eq=False)
class Message:
    """Is stored by the commit that it reports, where it can be. If not, it is sent after it."""

    store: Callable[[Transaction], object]
    send: Callback
    is_stored: bool = False

    def __call__(self) -> None:
        if not self.is_stored:
            self.send()


class UnitOfWork(Observer):
    """The transactions of one call: `ctx.db`'s, and one for each connection of the app's ORMs.

    None of them commits before all are ready to. They cannot commit as one, so if a later commit
    fails, `has_kept_writes` tells of the earlier ones.
    """

    has_kept_writes = False
    has_committed = False
    owes_a_commit = False
    """Whether the tool believes that something is committed which is not yet."""
    is_settling = False
    """The tool has returned, or failed."""
    before_commit: Sequence[Callable[[Transaction], None]] = ()
    """Each is called ahead of every real commit that may keep a write."""
    _has_ended = False
    _main: Transaction | None = None
    _records: Transaction | None = None
    _links: "list[Link] | None" = None

    def __init__(self, database: "Database", visit: "Visit", rules: Rules) -> None:
        self.rules = rules
        self.visit = visit
        self._database = database
        self._transactions: list[Transaction] = []
        self._tentative: list[Callback] = []
        self._due: list[Callback] = []
        self._committed: list[Callback] = []

    @property
    def main(self) -> Transaction:
        """The transaction of `ctx.db`."""
        if (orm := self._database.orm_of_ctx_db) is not None and not self._has_ended:
            self._main = next(link for link in self.join() if link.orm is orm).main()
        elif self._main is None:
            source = self._database.source_for(self.rules.user)
            with _choosing:  # Several of the tool's threads may be the first to ask.
                self._main = self._main or self.enlist(source)
        return self._main

    @property
    def links(self) -> "Sequence[Link]":
        return self._links or ()

    @property
    def writing_statements(self) -> int:
        return sum(each.writing_statements for each in self._transactions)

    @property
    def records(self) -> Transaction:
        """Where the library's own rows go: with the tool's writes, if they can."""
        if self._records is None:
            main = self.main
            is_beside = not main.begin().holds_our_tables
            self._records = (
                self.enlist(self._database.home(), on_begin=False) if is_beside else main
            )
        return self._records

    @property
    def at_home(self) -> Transaction:
        """One on the database that has the library's tables: `ctx.db`'s, if that is there."""
        if self._records is None:
            database = self._database
            is_main = database.is_ctx_db_at_home
            self._records = self.main if is_main else self.enlist(database.home(), on_begin=False)
        return self._records

    def writers(self) -> list[Transaction]:
        return [each for each in self._transactions if each.may_have_written]

    def join(self) -> "list[Link]":
        """Take over what the app's ORMs have open."""
        if self._links is None:
            self._links = []
            for stay in self.visit.stays:
                self._links.append(link := stay.link(self))
                link.join()
        return self._links

    @contextmanager
    def joined_for_a_while(self) -> Iterator[None]:
        """For a read-only call. Before and after the block, the app's ORMs are the app's."""
        try:
            self.join()
            yield
        except Exception:
            with suppress(Exception):  # As after a success, what the hooks have set stays.
                self.commit()
            raise
        else:
            self.commit()
        finally:
            self.close()

    def enlist(self, source: Source, *, on_begin: bool = True) -> Transaction:
        rules = self.rules if on_begin else self.rules._replace(on_begin=())
        transaction = Transaction(source, rules, self)
        transaction.is_settling = self.is_settling
        self._transactions.append(transaction)
        if self._has_ended:  # Nothing else would close it.
            transaction.close()
        return transaction

    def on_commit(self, callback: Callback) -> None:
        """A rollback of what the tool has written since its last commit drops the callback."""
        self._tentative.append(callback)

    def after_commit(self, callback: Callback) -> None:
        """For what belongs to a commit that the tool has asked for already."""
        self._due.append(callback)

    def flush(self) -> None:
        """The tool has returned. Write what is pending, so that new rows have ids to encode."""
        self._settle()
        for link in () if self._has_ended else self._links or ():
            link.flush()

    def commit(self) -> None:
        if self._has_ended and self.rules.read_only:
            return
        if not (self._transactions or self._links or self._tentative or self._due):
            self.rules.deadline.check()  # Most small calls end here.
            self.is_settling = self.has_committed = True
            return
        self._settle()
        for link in self.links:
            link.prepare()
        self._keep_callbacks()
        if any(isinstance(each, Message) for each in self._due) and self._can_store_messages():
            self.main.begin()
        self.rules.deadline.check()
        # The last is the one with our own records, which must never claim more than has happened.
        last = self._records or self._main
        ordered = sorted(self._transactions, key=lambda each: each is last)
        for transaction in ordered if len(ordered) > 1 else ():
            transaction.check_can_commit()
        for transaction in ordered:
            transaction.commit_now(True, transaction is not ordered[-1])
        self.has_committed = True
        self._committed += self._due

    def close(self) -> None:
        """Roll back what is not committed, and give the app its connections back."""
        if self._has_ended:
            return
        self._has_ended = self.is_settling = True
        if not (self._transactions or self._links):
            return
        self._settle()
        with ExitStack() as endings:
            endings.callback(setattr, self, "_links", [])  # They would be a cycle.
            for link in self.links:
                endings.callback(link.leave)
            for transaction in self._transactions:
                endings.callback(transaction.close)
            for link in self.links:
                endings.callback(link.settle)

    def callbacks(self) -> list[Callback]:
        """Those whose commit has happened, in order."""
        if self.has_kept_writes and not self.has_committed:  # A change stayed, so tell of it.
            self._committed += [each for each in self._tentative if isinstance(each, Message)]
        committed, self._committed, self._due, self._tentative = self._committed, [], [], []
        return committed

    def commit_was_put_off(self, transaction: Transaction) -> None:
        self._keep_callbacks()
        if transaction.may_have_written:
            self.owe_a_commit()

    def owe_a_commit(self) -> None:
        self.owes_a_commit = True
        jobs.hold_celery_jobs(_owing_work)

    def is_about_to_commit(self, transaction: Transaction) -> None:
        for listener in self.before_commit:
            listener(transaction)
        if transaction is not self._main:
            return
        for each in (*self._due, *self._tentative):
            if isinstance(each, Message) and not each.is_stored and self._can_store_messages():
                each.store(transaction)
                each.is_stored = True

    def committed(self, transaction: Transaction, has_written: bool) -> None:
        self.has_kept_writes |= has_written
        if not transaction.is_settling and not transaction.is_atomic:
            self._keep_callbacks()
            self._committed += self._due
            self._due.clear()

    def has_undone_writes(self) -> None:
        self._tentative.clear()

    def _settle(self) -> None:
        self.is_settling = True
        for transaction in self._transactions:
            transaction.is_settling = True

    def _keep_callbacks(self) -> None:
        self._due += self._tentative
        self._tentative.clear()

    def _can_store_messages(self) -> bool:
        database = self._database
        return not self.rules.read_only and database.is_ctx_db_at_home and database.is_home_postgres


def _owing_work() -> Callable[[Callback], None] | None:
    work = active_work.get()
    return work.after_commit if work and work.owes_a_commit and not work.has_committed else None


_choosing = brief_lock()

active_work: ContextVar[UnitOfWork | None] = ContextVar("flask_mcp.work", default=None)
"""Follows a call into each thread and app context that works for it."""
