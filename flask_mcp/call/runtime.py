"""One server in one app: its settings, and the services that its calls share.

A service that costs a worker megabytes is imported on first use.
"""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from flask_mcp import concurrency
from flask_mcp.call import logs
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.rates import parse_rate
from flask_mcp.definitions.server import ServerDefinition
from flask_mcp.definitions.settings import Settings
from flask_mcp.features.rate_limits.counters import RateLimits
from flask_mcp.features.secrets.sources import Secrets
from flask_mcp.services.database import Database, Host
from flask_mcp.services.egress.oauth import Tokens
from flask_mcp.services.mailbox import Mailbox, PostgresMailbox

if TYPE_CHECKING:
    from flask_mcp.features.knowledge.base import KnowledgeBase
    from flask_mcp.services.egress.client import Pools


class Runtime:
    def __init__(self, server: ServerDefinition, settings: Settings, host: Host) -> None:
        if settings.rate_limit:
            parse_rate(settings.rate_limit)
        self.server = server
        self.settings = settings
        self.logger = server.logger or logs.library_logger
        self.database = Database(server, settings, host)
        self.secrets = Secrets(server, settings, self.database)
        self.oauth_tokens = concurrency.PerProcess(Tokens)
        self.rate_limits = concurrency.PerProcess(lambda: RateLimits(settings.rate_limit_storage))
        self.mailbox = concurrency.PerProcess(self._new_mailbox)
        self.plans: dict[Operation, Callable[[Any], bytes]] = {}
        self._said: set[str] = set()

    def start(self) -> None:
        """Set up what must wait until the app has its logging, and the worker has its gevent."""
        if self.server.logger is None:
            logs.provide_output()
        if self.settings.gevent_wait_callback:
            from flask_mcp.services.database.drivers.psycopg2 import install_wait_callback

            install_wait_callback(self.logger)

    def on_database(self, url: str | None) -> "Runtime":
        """For maintenance of another database than the app's own, such as a tenant's."""
        if url is None:
            return self
        settings = self.settings.model_copy(update={"database_url": url})
        return Runtime(self.server, settings, self.database.host)

    def say_once(self, message: str, level: int = logging.WARNING) -> None:
        if message not in self._said:
            self._said.add(message)
            self.logger.log(level, message)

    @cached_property
    def http_pools(self) -> "Pools":
        from flask_mcp.services.egress.client import Pools

        return Pools()

    @cached_property
    def knowledge(self) -> "KnowledgeBase":
        from flask_mcp.features.knowledge.base import KnowledgeBase

        return KnowledgeBase(self.server, self.settings, self.database, self.http_pools)

    def _new_mailbox(self) -> Mailbox:
        if not self.database.is_home_postgres:
            return Mailbox()
        return PostgresMailbox(self.database, self.settings, self.logger)
