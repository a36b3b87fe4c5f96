"""The app's databases, whichever way it reaches them, behind one kind of transaction."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from flask_mcp.concurrency import shared_property
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.server import ServerDefinition
from flask_mcp.definitions.settings import Settings
from flask_mcp.services.database import alembic, orms, sources
from flask_mcp.services.database.drivers.postgres_state import ROLE_AND_PATH
from flask_mcp.services.database.orms import ORM, Notes, Visit
from flask_mcp.services.database.own import own_transaction
from flask_mcp.services.database.sources import Address, Source
from flask_mcp.services.database.transaction import Transaction
from flask_mcp.services.host import Host

NO_VISIT = Visit()


class Database:
    """Knows where each transaction's connection comes from.

    `ctx.db` is on the session that was passed, or else on the connection loader's, on
    `MCP_DATABASE_URL`, or on an ORM that the app has. Every ORM joins each call in any case.
    """

    def __init__(self, server: ServerDefinition, settings: Settings, host: Host) -> None:
        self._host = host
        self._server = server
        self._settings = settings
        url = settings.database_url
        self._address = None if url is None else sources.address_of(url)
        self._pool = self._address and sources.pooled(self._address, settings, is_ours=True)
        if "alembic" in sys.modules:
            alembic.register()

    @shared_property
    def orms(self) -> list[ORM]:
        """Looked for once the app is set up in full."""
        return self._find_orms()

    @shared_property
    def orm_of_ctx_db(self) -> ORM | None:
        return self._choose_for_ctx_db(self.orms)

    @property
    def has_home(self) -> bool:
        """Whether there is a database for the library's tables that belongs to no one user."""
        return self.home_address is not None

    @shared_property
    def home_address(self) -> Address | None:
        address = self._address or (self.orm_of_ctx_db and self.orm_of_ctx_db.address())
        return address if address and address.driver.holds_our_tables else None

    @property
    def is_home_postgres(self) -> bool:
        return self.home_address is not None and self.home_address.driver.database == "postgresql"

    @shared_property
    def is_ctx_db_at_home(self) -> bool:
        if self._server.connection_loader is not None or not self.has_home:
            return False
        return self._address is None or self.orm_of_ctx_db is None

    def visit(self) -> Visit:
        return Visit(self.orms) if self.orms else NO_VISIT

    def home(self, *, shared: bool = False) -> Source:
        """A `shared` source serves any thread at any time, so it never stays inside a test."""
        if not self.has_home:
            return sources.no_home
        return self._pool or self.orms[0].home(shared=shared)

    def is_at_home(self, transaction: Transaction) -> bool:
        """Whether a transaction is on the home database, as the same user."""
        if self.is_ctx_db_at_home and self.home_address and self.home_address.is_in_memory:
            return transaction.driver.place() is None
        return self.has_home and transaction.driver.place() == self.home_place[0] is not None

    @shared_property
    def home_place(self) -> tuple[object, Sequence[str] | None]:
        """Which database that is, and the role and search path that find our tables in it."""
        if self.home_address is None or self.home_address.sqlite_file is not None:
            file = self.home_address and self.home_address.sqlite_file
            return file and os.path.realpath(file), None
        with own_transaction(self.home(shared=True), self._settings.timeout, read_only=True) as db:
            return db.begin().place(), tuple(db.query(ROLE_AND_PATH)[0])

    def source_for(self, user: Any) -> Source:
        """That of `ctx.db`, where it is not an ORM's."""
        if (loader := self._server.connection_loader) is not None:
            return sources.from_loader(loader, user)
        return self._pool or sources.nowhere

    def own_transaction(
        self, user: Any = None, *, read_only: bool = False, seconds: float | None = None
    ) -> AbstractContextManager[Transaction]:
        """A transaction on the library's own tables. It commits if the block ends well."""
        is_the_users = not self.has_home and user is not None and self._server.connection_loader
        source = self.source_for(user) if is_the_users else self.home()
        return own_transaction(source, seconds or self._settings.timeout, read_only=read_only)

    def problems_with(self, operation: Operation) -> Iterator[str]:
        """Why a tool cannot work on the databases that the app has so far."""
        found = [orm for orm in self._find_orms() if orm.drivers()]
        is_keyed = operation.idempotency_key and self._server.orm_session is not None
        asked = operation.demands_atomic or operation.isolation or is_keyed
        if asked and not all(each.can_defer_commits for orm in found for each in orm.drivers()):
            yield (
                f"{operation.name} asks for atomic=True, isolation= or an idempotency key, which "
                "need one of the drivers psycopg2, psycopg, PyMySQL and sqlite3. Switch to one."
            )
        if operation.idempotency_key and self._server.connection_loader is None:
            orm = self._choose_for_ctx_db(found)
            known = [each for each in (orm and orm.address(), self._address) if each]
            if known and not any(each.driver.holds_our_tables for each in known):
                yield f"{operation.name} has an idempotency key. {sources.NEEDS_A_HOME}"

    def can_write_at_home(self) -> bool:
        """Whether all that a tool may write to looks to be the home database, as things are."""
        addresses = [orm.address() for orm in self._find_orms() if orm.drivers()]
        addresses += [self._address] if self._address else []
        is_one = len({(each.driver.database, each.name) for each in addresses}) <= 1
        can_hold = all(each.driver.holds_our_tables for each in addresses)
        return is_one and can_hold and self._server.connection_loader is None

    def _find_orms(self) -> list[ORM]:
        session = (
            self._server.orm_session
            if self._server.orm_session is not None
            else self._host.orm_session()
        )
        notes: Notes = self._host.notes
        found = [None if session is None else orms.of_session(session, self._settings, notes)]
        return [each for each in (*found, orms.of_django(self._settings)) if each is not None]

    def _choose_for_ctx_db(self, found: list[ORM]) -> ORM | None:
        if self._server.connection_loader is not None or not found:
            return None
        if self._address is None or self._server.orm_session is not None:
            return found[0]
        # SQLite has one writer, so two transactions on one file would wait for each other.
        ours = self._address.sqlite_file
        return next(
            (orm for orm in found if ours and _is_same(orm.address().sqlite_file, ours)), None
        )


def _is_same(file: str | None, other: str) -> bool:
    return file not in (None, ":memory:") and os.path.realpath(str(file)) == os.path.realpath(other)
