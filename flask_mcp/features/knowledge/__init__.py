"""A knowledge base for each user. Its modules are imported only by an app that has one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from flask_mcp.call.feature import Feature
from flask_mcp.call.state import Call
from flask_mcp.concurrency import shared_property
from flask_mcp.features.knowledge.commands import knowledge
from flask_mcp.services.database import migrations
from flask_mcp.services.database.transaction import Transaction

if TYPE_CHECKING:
    from flask_mcp.features.knowledge import access as for_tools
    from flask_mcp.features.knowledge.base import KnowledgeBase


class Knowledge(Feature):
    name = "knowledge"
    commands = (knowledge,)

    @shared_property
    def base(self) -> "KnowledgeBase":
        try:
            from flask_mcp.features.knowledge.base import KnowledgeBase
        except ModuleNotFoundError as error:
            raise ImportError("Install Flask-MCP's `knowledge` extra.") from error
        return KnowledgeBase(self.runtime)

    def access(self, call: Call) -> "for_tools.Knowledge":
        work = call.work
        return self.base.access(
            call.operation.powers,
            call.requester.caller,
            work.records,
            lambda: work.on_commit(self._wake),
        )

    def tables(self) -> Sequence[migrations.Step]:
        if not self._is_declared():
            return ()
        from flask_mcp.features.knowledge.tables import STEPS

        return STEPS

    def after_upgrade(self, db: Transaction) -> None:
        self.base.complete_upgrade(db)

    def has_background_work(self) -> bool:
        runtime = self.runtime
        is_wanted = runtime.settings.knowledge_background and self._is_declared()
        return is_wanted and runtime.database.is_home_postgres

    def background_work(self) -> bool:
        with self.base.processor() as processor:
            return processor.run_a_round()

    def _is_declared(self) -> bool:
        return any(operation.powers.permits for operation in self.runtime.server.catalog)

    def _wake(self) -> None:
        if self.has_background_work():
            tasks: Any = self.runtime.features["tasks"]
            tasks.wake()
