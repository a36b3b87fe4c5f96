"""What a user has allowed, and the tokens that prove it. Each method is one transaction."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flask_mcp.features.oauth import tokens
from flask_mcp.services.database import Database
from flask_mcp.services.database.transaction import Transaction

CODE_LIFETIME = 300
REFRESH_GRACE = 60
"""For how long a refresh token still works once it was used, for a client's other processes."""
MAX_GRANTS = 100
"""For one user, of each kind: clients' and personal."""
LAST_USE_PRECISION = 300

_SPENT_CODE_MEMORY = 24 * 3600
_COLUMNS = (
    "id, resource, client_id, name, scopes, read_only, created_at, last_used_at, expires_at, "
    "user_id, tenant, login_id, is_plain"
)
_OF_GRANT = ", ".join(f"g.{name}" for name in _COLUMNS.split(", "))
_LIVE = "g.server = %s AND (g.expires_at IS NULL OR g.expires_at > %s)"
_OWNED = "server = %s AND user_id = %s AND tenant = %s"


class Owner(NamedTuple):
    """What it takes to load a grant's user again."""

    user_id: str
    tenant: str
    login_id: str | None = None
    """What the user's `get_id()` gave. Apps change it to end all of a user's sessions."""
    is_plain: bool = False
    """Whether it was a `flask_mcp.User`, which needs no loader."""


@dataclass(frozen=True, kw_only=True)
class Grant:
    owner: Owner
    name: str
    scopes: frozenset[str]
    read_only: bool
    resource: str | None
    """The endpoint's address. A token made in a shell has none, and is good at each."""
    client_id: str | None = None
    """`None` for a personal token."""
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    created_at: float = field(default_factory=lambda: time.time())
    last_used_at: float | None = None
    expires_at: float | None = None


class Token(NamedTuple):
    hash: str
    grant: Grant
    scopes: frozenset[str]
    redirect_uri: str | None
    code_challenge: str | None


class Issue(NamedTuple):
    """A new token, and the seconds that it lasts."""

    value: str
    seconds: float
    scopes: frozenset[str]


class Grants:
    def __init__(self, database: Database, server: str) -> None:
        self._transaction = database.own_transaction
        self._server = server

    def find(self, value: str, *kinds: tokens.Kind) -> Token | None:
        """A token that has not expired, of a grant that has not ended. On every call's path."""
        if tokens.kind_of(value) not in kinds:
            return None
        hashed, now = tokens.hashed(value), time.time()
        with self._transaction(read_only=True) as db:
            rows = db.query(
                f"SELECT t.scopes, t.redirect_uri, t.code_challenge, {_OF_GRANT} "
                "FROM flask_mcp_oauth_tokens AS t JOIN flask_mcp_oauth_grants AS g "
                f"ON g.id = t.grant_id WHERE t.hash = %s AND {_LIVE} "
                "AND (t.expires_at IS NULL OR t.expires_at > %s)",
                (hashed, self._server, now, now),
            )
        for scopes, uri, challenge, *grant in rows:
            return Token(hashed, _grant(grant), frozenset(scopes.split()), uri, challenge)
        return None

    def note_use(self, grant: Grant) -> None:
        now = time.time()
        if now - (grant.last_used_at or 0) > LAST_USE_PRECISION:
            with self._transaction() as db:
                db.change(
                    "UPDATE flask_mcp_oauth_grants SET last_used_at = %s WHERE id = %s",
                    (now, grant.id),
                )

    def of(self, user_id: str | None, tenant: str | None) -> list[Grant]:
        """`None` means any. A code that no client has redeemed yet is left out."""
        who = {k: v for k, v in (("user_id", user_id), ("tenant", tenant)) if v is not None}
        mine = "".join(f"AND {column} = %s " for column in who)
        with self._transaction(read_only=True) as db:
            rows = db.query(
                f"SELECT {_COLUMNS} FROM flask_mcp_oauth_grants AS g WHERE {_LIVE} {mine} "
                "AND (client_id IS NULL OR last_used_at IS NOT NULL) ORDER BY created_at DESC",
                (self._server, time.time(), *who.values()),
            )
        return [_grant(row) for row in rows]

    def begin(self, grant: Grant, code: str, redirect_uri: str | None, challenge: str) -> None:
        """Store a consent. Past the user's limit, the grant that has been idle longest ends."""
        expires_at, key = time.time() + CODE_LIFETIME, self._key(*grant.owner[:2])
        with self._transaction() as db:
            db.change(
                f"DELETE FROM flask_mcp_oauth_grants WHERE {_OWNED} AND client_id IS NOT NULL AND "
                f"id NOT IN (SELECT id FROM flask_mcp_oauth_grants WHERE {_OWNED} AND client_id "
                "IS NOT NULL ORDER BY coalesce(last_used_at, created_at) DESC LIMIT %s)",
                (*key, *key, MAX_GRANTS - 1),
            )
            self._insert(db, grant, expires_at)
            _insert_token(db, grant, code, grant.scopes, expires_at, redirect_uri, challenge)

    def add_personal(self, grant: Grant) -> str:
        with self._transaction() as db:
            ((count,),) = db.query(
                f"SELECT count(*) FROM flask_mcp_oauth_grants WHERE {_OWNED} "
                "AND client_id IS NULL AND (expires_at IS NULL OR expires_at > %s)",
                (*self._key(*grant.owner[:2]), time.time()),
            )
            if count >= MAX_GRANTS:
                raise ValueError(f"A user has at most {MAX_GRANTS} personal tokens. Revoke one.")
            self._insert(db, grant, grant.expires_at)
            _insert_token(db, grant, value := tokens.new("personal"), grant.scopes, None)
        return value

    def exchange(self, spent: Token, access: Issue, refresh: Issue) -> bool:
        """Spend a code or a refresh token on new tokens. If it was spent before, the grant ends."""
        grant, now = spent.grant, time.time()
        with self._transaction() as db:
            if not _spend(db, spent, now):
                db.change("DELETE FROM flask_mcp_oauth_grants WHERE id = %s", [grant.id])
                return False
            if not db.change(
                "UPDATE flask_mcp_oauth_grants SET last_used_at = %s, expires_at = %s "
                "WHERE id = %s",
                (now, now + max(access.seconds, refresh.seconds), grant.id),
            ):
                return False
            db.change(
                "DELETE FROM flask_mcp_oauth_tokens WHERE grant_id = %s AND expires_at < %s",
                (grant.id, now - REFRESH_GRACE),  # Not one that another request is spending.
            )
            for each in (access, refresh):
                _insert_token(db, grant, each.value, each.scopes, now + each.seconds)
        return True

    def revoke(self, grant_id: str) -> bool:
        with self._transaction() as db:
            return (
                db.change(
                    "DELETE FROM flask_mcp_oauth_grants WHERE server = %s AND id = %s",
                    (self._server, grant_id),
                )
                > 0
            )

    def _key(self, user_id: str, tenant: str) -> tuple[str, str, str]:
        return self._server, user_id, tenant

    def _insert(self, db: Transaction, grant: Grant, expires_at: float | None) -> None:
        what = (grant.id, grant.resource, grant.client_id, grant.name, _joined(grant.scopes))
        when = (grant.created_at, None, expires_at)
        who = (*grant.owner[:3], int(grant.owner.is_plain))
        row = (self._server, *what, int(grant.read_only), *when, *who)
        marks = ", ".join(["%s"] * len(row))
        db.change(f"INSERT INTO flask_mcp_oauth_grants (server, {_COLUMNS}) VALUES ({marks})", row)


def _spend(db: Transaction, token: Token, now: float) -> bool:
    """One statement, so that of two requests that race with one code, only one succeeds."""
    if token.code_challenge is not None:
        return (
            db.change(
                "UPDATE flask_mcp_oauth_tokens SET used_at = %s, expires_at = %s "
                "WHERE hash = %s AND used_at IS NULL",
                (now, now + _SPENT_CODE_MEMORY, token.hash),
            )
            > 0
        )
    return (
        db.change(
            "UPDATE flask_mcp_oauth_tokens SET used_at = coalesce(used_at, %s) "
            "WHERE hash = %s AND (used_at IS NULL OR used_at > %s)",
            (now, token.hash, now - REFRESH_GRACE),
        )
        > 0
    )


def _insert_token(
    db: Transaction,
    grant: Grant,
    value: str,
    scopes: frozenset[str],
    expires_at: float | None,
    redirect_uri: str | None = None,
    challenge: str | None = None,
) -> None:
    db.change(
        "INSERT INTO flask_mcp_oauth_tokens "
        "(hash, grant_id, scopes, redirect_uri, code_challenge, expires_at) "
        "VALUES (%s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
        (tokens.hashed(value), grant.id, _joined(scopes), redirect_uri, challenge, expires_at),
    )


def _joined(scopes: frozenset[str]) -> str:
    return " ".join(sorted(scopes))


def _grant(row: Any) -> Grant:
    id, resource, client_id, name, scopes, read_only, created, used, expires, *owner, plain = row
    return Grant(
        id=id,
        owner=Owner(owner[0], owner[1], owner[2], bool(plain)),
        resource=resource,
        client_id=client_id,
        name=name,
        scopes=frozenset(scopes.split()),
        read_only=bool(read_only),
        created_at=created,
        last_used_at=used,
        expires_at=expires,
    )
