"""What the authorization server stores: clients, grants and tokens."""

from collections.abc import Sequence

from flask_mcp.call.feature import Feature
from flask_mcp.features.oauth import tables
from flask_mcp.services.database import migrations
from flask_mcp.services.database.transaction import Transaction


class OAuth(Feature):
    """Its endpoints, pages and commands need the app's users, and so are in `adapters/oauth`."""

    name = "oauth"

    def tables(self) -> Sequence[migrations.Step]:
        return tables.STEPS if self.runtime.server.oauth else ()

    def prune(self, db: Transaction) -> int:
        return tables.prune(db) if self.runtime.server.oauth else 0
