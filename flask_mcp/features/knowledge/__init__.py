"""A knowledge base for each user. Its modules are imported only by an app that has one."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from flask_mcp.call.feature import Feature
from flask_mcp.call.state import Call
from flask_mcp.features.knowledge.commands import knowledge
from flask_mcp.services.database import migrations
from flask_mcp.services.database.transaction import Transaction

if TYPE_CHECKING:
    from flask_mcp.features.knowledge import access as for_tools
    from flask_mcp.features.knowledge.base import KnowledgeBase


class Knowledge(Feature):
    name = "knowledge"
    commands = (knowledge,)

    @cached_property
    def base(self) -> "KnowledgeBase":
        from flask_mcp.features.knowledge.base import KnowledgeBase

        runtime = self.runtime
        return KnowledgeBase(runtime.server, runtime.settings, runtime.database, runtime.http_pools)

    def access(self, call: Call) -> "for_tools.Knowledge":
        return self.base.access(call.operation.powers, call.requester.caller, call.work.records)

    def tables(self) -> Sequence[migrations.Step]:
        if not any(operation.powers.permits for operation in self.runtime.server.catalog):
            return ()
        from flask_mcp.features.knowledge.tables import STEPS

        return STEPS

    def after_upgrade(self, db: Transaction) -> None:
        self.base.adopt_model(db)
