"""Under which role and search path an ORM's database has the library's tables."""

from collections.abc import Callable, Sequence
from functools import cache

from flask_mcp.definitions.settings import Settings
from flask_mcp.services.database.drivers.postgres_state import ROLE_AND_PATH
from flask_mcp.services.database.own import own_transaction
from flask_mcp.services.database.sources import Source


def owner_settings(home: Source, settings: Settings) -> Callable[[], Sequence[str]]:
    """Those of a connection that is set up as the app's are, but that no request has touched."""

    @cache
    def read() -> Sequence[str]:
        with own_transaction(home, settings.timeout, read_only=True) as db:
            return tuple(db.query(ROLE_AND_PATH)[0])

    return read
