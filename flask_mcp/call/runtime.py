"""One server in one app: its settings, and the services that its calls share.

A service that costs a worker megabytes is imported on first use.
"""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from flask_mcp import concurrency
from flask_mcp.call import logs
from flask_mcp.call.scope import Scope
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.rates import parse_rate
from flask_mcp.definitions.server import Server
from flask_mcp.definitions.settings import Settings
from flask_mcp.services.database import Database
from flask_mcp.services.database.sources import postgres_dsn
from flask_mcp.services.egress.oauth import Tokens
from flask_mcp.services.mailbox import Mailbox, PostgresMailbox
from flask_mcp.services.rate_limits import RateLimits
from flask_mcp.services.secrets import Secrets

if TYPE_CHECKING:
    from flask_mcp.services.egress.client import Pools
    from flask_mcp.services.knowledge.base import KnowledgeBase


class Runtime:
    def __init__(self, server: Server, settings: Settings) -> None:
        if settings.rate_limit:
            parse_rate(settings.rate_limit)
        self.server = server
        self.settings = settings
        self.logger = server.logger or logs.library_logger
        self.database = Database(server, settings)
        self.secrets = Secrets(server, settings, self.database)
        self.oauth_tokens = concurrency.PerProcess(Tokens)
        self.rate_limits = concurrency.PerProcess(lambda: RateLimits(settings.rate_limit_storage))
        self.mailbox = concurrency.PerProcess(self._new_mailbox)
        self.plans: dict[Operation, Callable[[Any], bytes]] = {}
        self.check_writes: Callable[[], None] | None = None
        """Set by an adapter that can tell when a tool's writes are about to be lost."""
        self._said: set[str] = set()

    def start(self) -> None:
        """Set up what must wait until the app has its logging, and the worker has its gevent."""
        if self.server.logger is None:
            logs.provide_output()
        if self.settings.gevent_wait_callback and self.database.is_configured:
            concurrency.make_psycopg2_cooperative(self.logger)

    def on_database(self, url: str | None) -> "Runtime":
        """For maintenance of another database than the app's own, such as a tenant's."""
        if url is None:
            return self
        return Runtime(self.server, self.settings.model_copy(update={"database_url": url}))

    def say_once(self, message: str, level: int = logging.WARNING) -> None:
        if message not in self._said:
            self._said.add(message)
            self.logger.log(level, message)

    def settle_session(self, scope: Scope) -> None:
        """Take the request's ORM session for its calls, and free the connection that it holds."""
        if self.server.session is not None:
            from flask_mcp.services.database import orm

            if scope.orm_session is None:
                scope.orm_session = self.server.session()
            orm.settle(scope.orm_session)

    @cached_property
    def http_pools(self) -> "Pools":
        from flask_mcp.services.egress.client import Pools

        return Pools()

    @cached_property
    def knowledge(self) -> "KnowledgeBase":
        from flask_mcp.services.knowledge.base import KnowledgeBase

        return KnowledgeBase(self.server, self.settings, self.database, self.http_pools)

    def _new_mailbox(self) -> Mailbox:
        url = self.database.postgres_url()
        if url is None:
            return Mailbox()
        direct = postgres_dsn(self.settings.listen_url or url) or url
        return PostgresMailbox(self.database, direct, self.logger)
