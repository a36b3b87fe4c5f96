"""One server in one app."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar, cast

from flask_mcp import concurrency
from flask_mcp.call import logs
from flask_mcp.call.feature import Feature, Step
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.server import ServerDefinition
from flask_mcp.definitions.settings import Settings
from flask_mcp.services.database import Database
from flask_mcp.services.egress.oauth import Tokens
from flask_mcp.services.host import Host
from flask_mcp.services.mailbox import Mailbox, PostgresMailbox

if TYPE_CHECKING:
    from flask_mcp.services.egress.client import Pools

F = TypeVar("F", bound=Feature)


class Runtime:
    """What the calls of one server in one app share: its settings, services and features.

    A service that costs a worker megabytes is imported on first use.
    """

    def __init__(
        self,
        server: ServerDefinition,
        settings: Settings,
        host: Host,
        features: Sequence[type[Feature]],
    ) -> None:
        self.server = server
        self.settings = settings
        self.host = host
        self.logger = server.logger or logs.library_logger
        self.database = Database(server, settings, host)
        self.oauth_tokens = concurrency.PerProcess(Tokens)
        self.mailbox = concurrency.PerProcess(self._new_mailbox)
        self.plans: dict[Operation, Step] = {}
        self._said: set[str] = set()
        self.features = {kind.name: kind(self) for kind in features}
        self.listeners = [
            each
            for each in self.features.values()
            if type(each).is_listening is not Feature.is_listening
        ]

    def feature(self, kind: type[F]) -> F:
        return cast(F, self.features[kind.name])

    def start(self) -> None:
        """Set up what must wait until the app has its logging, and the worker has its gevent."""
        if self.server.logger is None:
            logs.provide_output(self.host.is_debugging())
        if self.settings.gevent_wait_callback:
            from flask_mcp.services.database.drivers.psycopg2_waits import install_wait_callback

            install_wait_callback(self.logger)

    def on_database(self, url: str | None) -> "Runtime":
        """For maintenance of another database than the app's own, such as a tenant's."""
        if url is None:
            return self
        settings = self.settings.model_copy(update={"database_url": url})
        return Runtime(self.server, settings, self.host, [*map(type, self.features.values())])

    def say_once(self, message: str, level: int = logging.WARNING) -> None:
        if message not in self._said:
            self._said.add(message)
            self.logger.log(level, message)

    @concurrency.shared_property
    def http_pools(self) -> "Pools":
        from flask_mcp.services.egress.client import Pools

        return Pools()

    def _new_mailbox(self) -> Mailbox:
        if not self.database.is_home_postgres:
            return Mailbox()
        return PostgresMailbox(self.database, self.settings, self.logger)
