"""Where a toolkit's secrets come from: a loader hook first, then the vault or the environment."""

import os
import re

from flask_mcp.definitions.errors import LibraryError
from flask_mcp.definitions.powers import Powers
from flask_mcp.definitions.server import ServerDefinition
from flask_mcp.definitions.settings import Settings
from flask_mcp.definitions.users import Caller
from flask_mcp.features.secrets.vault import Vault
from flask_mcp.services.database import Database


class Sources:
    def __init__(self, server: ServerDefinition, settings: Settings, database: Database) -> None:
        self._server = server
        self._database = database
        self.vault = Vault(settings.vault_keys) if settings.vault_keys else None

    def load(self, powers: Powers, caller: Caller) -> dict[str, str | None]:
        """Each declared secret's value for this caller."""
        loader = self._server.secret_loader
        values = {n: loader(powers.id, n, caller.user) if loader else None for n in powers.secrets}
        unset = [name for name, value in values.items() if value is None]
        if self.vault is None:
            return values | {name: os.environ.get(variable(powers.id, name)) for name in unset}
        if not unset:
            return values
        with self._database.own_transaction(caller.user, read_only=True) as db:
            return values | self.vault.read(db, powers.id, unset, caller.identity)

    def how_to_set(self, toolkit: str, name: str) -> str:
        command = f"flask mcp secret set {toolkit} {name}"
        if self.vault is not None:
            return command
        return f"export {variable(toolkit, name)}=... or, with a vault, {command}"

    def missing(self, toolkit: str, name: str) -> LibraryError:
        return LibraryError(
            f"The secret {name} is not set. Whoever runs this server can set it with: "
            + self.how_to_set(toolkit, name),
            code="MISSING_SECRET",
        )


def variable(toolkit: str, name: str) -> str:
    """Prefixed, so that no toolkit can read `DATABASE_URL`, or another's key, by declaring it."""
    return re.sub(r"[^A-Z0-9]", "_", f"MCP_SECRET_{toolkit}__{name}".upper())
