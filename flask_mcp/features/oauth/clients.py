"""The programs that may ask for access, however they became known."""

import json
import time
from dataclasses import dataclass
from typing import Any, Literal

from flask_mcp.call.logs import on_one_line
from flask_mcp.features.oauth import redirects
from flask_mcp.services.database import Database

Source = Literal["command", "document", "registration"]

MAX_NAME_LENGTH = 80
MAX_REDIRECTS = 20
NEWCOMERS_A_MINUTE = 20
"""From one address or user. A newcomer is a client that nobody has allowed yet."""
MAX_NEWCOMERS = 5000
NEWCOMER_LIFETIME = 24 * 3600
IDLE_LIFETIME = 365 * 24 * 3600

_COLUMNS = "id, source, name, redirect_uris, secret_hash, fresh_until"
_INSERT = (
    f"INSERT INTO flask_mcp_oauth_clients ({_COLUMNS}, server, newcomer, created_at, expires_at) "
    "VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s)"
)


class BadClient(ValueError):
    """Its message is fit for the client's developer, and has none of the client's own text."""


class BadRedirect(BadClient):
    pass


class TooManyNewcomers(Exception):
    pass


@dataclass(frozen=True)
class Client:
    id: str
    source: Source
    name: str
    redirect_uris: tuple[str, ...]
    secret_hash: str | None = None
    fresh_until: float = 0
    """When a metadata document is to be fetched again."""


def read_metadata(fields: Any) -> tuple[str, tuple[str, ...]]:
    """The name and the redirect URIs. Grants and scopes are not read: the user decides those."""
    if not isinstance(fields, dict):
        raise BadClient("The metadata must be a JSON object.")
    name, uris = fields.get("client_name") or "", fields.get("redirect_uris")
    if not isinstance(name, str):
        raise BadClient("client_name must be a string.")
    if not isinstance(uris, list) or not 0 < len(uris) <= MAX_REDIRECTS:
        raise BadRedirect(f"redirect_uris must list 1 to {MAX_REDIRECTS} addresses.")
    if not all(isinstance(uri, str) and redirects.is_acceptable(uri) for uri in uris):
        raise BadRedirect(
            "A redirect URI must use HTTPS, HTTP on localhost, or the scheme of an app. It has no "
            f"fragment or user name, and at most {redirects.MAX_LENGTH} characters."
        )
    return plain_name(name) or "An unnamed app", tuple(uris)


def plain_name(name: str) -> str:
    """One short line, without the control characters that could reorder the text around it."""
    return on_one_line(name)[:MAX_NAME_LENGTH]


class Clients:
    def __init__(self, database: Database, server: str) -> None:
        self._database = database
        self._server = server

    def find(self, client_id: str) -> Client | None:
        found = self._select("id = %s", client_id) if client_id.isprintable() else []
        return found[0] if found else None

    def all(self) -> list[Client]:
        """Without the newcomers."""
        return self._select("newcomer IS NULL")

    def add(self, client: Client) -> None:
        """One that the developer vouches for. It replaces any of that id, and never expires."""
        with self._database.own_transaction() as db:
            db.change(
                "DELETE FROM flask_mcp_oauth_clients WHERE server = %s AND id = %s",
                (self._server, client.id),
            )
            db.change(_INSERT, self._row(client, None, None))

    def welcome(self, client: Client, sender: str) -> None:
        """Store a client that `sender` brought, or a newer copy of its document."""
        now = time.time()
        with self._database.own_transaction() as db:
            ((recent,),) = db.query(
                "SELECT count(*) FROM flask_mcp_oauth_clients "
                "WHERE newcomer = %s AND created_at > %s",
                (sender, now - 60),
            )
            if recent >= NEWCOMERS_A_MINUTE:
                raise TooManyNewcomers
            db.change("DELETE FROM flask_mcp_oauth_clients WHERE expires_at < %s", [now])
            db.change(
                "DELETE FROM flask_mcp_oauth_clients WHERE newcomer IS NOT NULL AND created_at <= "
                "(SELECT created_at FROM flask_mcp_oauth_clients "
                "WHERE newcomer IS NOT NULL ORDER BY created_at DESC LIMIT 1 OFFSET %s)",
                [MAX_NEWCOMERS - 1],  # The oldest make room, so a flood locks nobody out.
            )
            db.change(
                f"{_INSERT} ON CONFLICT (server, id) DO UPDATE SET name = excluded.name, "
                "redirect_uris = excluded.redirect_uris, fresh_until = excluded.fresh_until "
                "WHERE flask_mcp_oauth_clients.source = 'document'",
                self._row(client, sender, now + NEWCOMER_LIFETIME),
            )

    def keep(self, client: Client, seconds: float) -> None:
        """It is in use. It outlives its tokens, as clients remember their id."""
        if client.source != "command":
            with self._database.own_transaction() as db:
                db.change(
                    "UPDATE flask_mcp_oauth_clients SET newcomer = NULL, expires_at = %s "
                    "WHERE server = %s AND id = %s AND source <> 'command'",
                    (time.time() + max(seconds, IDLE_LIFETIME), self._server, client.id),
                )

    def remove(self, client_id: str) -> bool:
        """Forget a client, and end every grant that it has."""
        key = (self._server, client_id)
        with self._database.own_transaction() as db:
            db.change(
                "DELETE FROM flask_mcp_oauth_grants WHERE server = %s AND client_id = %s", key
            )
            return (
                db.change("DELETE FROM flask_mcp_oauth_clients WHERE server = %s AND id = %s", key)
                > 0
            )

    def _select(self, condition: str, *parameters: Any) -> list[Client]:
        with self._database.own_transaction(read_only=True) as db:
            rows = db.query(
                f"SELECT {_COLUMNS} FROM flask_mcp_oauth_clients WHERE server = %s "
                f"AND (expires_at IS NULL OR expires_at > %s) AND {condition} ORDER BY created_at",
                (self._server, time.time(), *parameters),
            )
        return [
            Client(id, source, name, tuple(json.loads(uris)), secret_hash, fresh_until)
            for id, source, name, uris, secret_hash, fresh_until in rows
        ]

    def _row(self, client: Client, sender: str | None, expires_at: float | None) -> tuple[Any, ...]:
        uris = json.dumps(client.redirect_uris)
        own = (client.id, client.source, client.name, uris, client.secret_hash, client.fresh_until)
        return (*own, self._server, sender, time.time(), expires_at)
