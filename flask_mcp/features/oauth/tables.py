"""The tables. A released step is never edited: a change is a new step.

There are no foreign keys. A token counts only while its grant exists, so revoking is one DELETE
that cannot deadlock with a refresh, and pruning collects what is left.
"""

import time
from collections.abc import Sequence

from flask_mcp.services.database.migrations import Step
from flask_mcp.services.database.transaction import Transaction

_VERSION_1 = [
    """CREATE TABLE flask_mcp_oauth_clients (
        server text NOT NULL,
        id text NOT NULL,
        source text NOT NULL,
        name text NOT NULL,
        redirect_uris text NOT NULL,
        secret_hash text,
        fresh_until double precision NOT NULL,
        newcomer text,
        created_at double precision NOT NULL,
        expires_at double precision,
        PRIMARY KEY (server, id)
    )""",
    """CREATE TABLE flask_mcp_oauth_grants (
        id text PRIMARY KEY,
        server text NOT NULL,
        resource text,
        client_id text,
        name text NOT NULL,
        scopes text NOT NULL,
        read_only integer NOT NULL,
        created_at double precision NOT NULL,
        last_used_at double precision,
        expires_at double precision,
        user_id text NOT NULL,
        tenant text NOT NULL,
        login_id text,
        is_plain integer NOT NULL
    )""",
    """CREATE TABLE flask_mcp_oauth_tokens (
        hash text PRIMARY KEY,
        grant_id text NOT NULL,
        scopes text NOT NULL,
        redirect_uri text,
        code_challenge text,
        used_at double precision,
        expires_at double precision
    )""",
    "CREATE INDEX flask_mcp_oauth_newcomers ON flask_mcp_oauth_clients (newcomer, created_at)",
    "CREATE INDEX flask_mcp_oauth_arrivals ON flask_mcp_oauth_clients (created_at) "
    "WHERE newcomer IS NOT NULL",
    "CREATE INDEX flask_mcp_oauth_clients_expiry ON flask_mcp_oauth_clients (expires_at)",
    "CREATE INDEX flask_mcp_oauth_owners ON flask_mcp_oauth_grants (user_id, tenant)",
    "CREATE INDEX flask_mcp_oauth_tokens_grant ON flask_mcp_oauth_tokens (grant_id, expires_at)",
]

STEPS: Sequence[Step] = [{"sqlite": _VERSION_1, "postgresql": _VERSION_1}]


def prune(db: Transaction) -> int:
    """Delete what has expired, and the tokens of grants that have ended."""
    now = [time.time()]
    return (
        db.change("DELETE FROM flask_mcp_oauth_clients WHERE expires_at < %s", now)
        + db.change("DELETE FROM flask_mcp_oauth_grants WHERE expires_at < %s", now)
        + db.change(
            "DELETE FROM flask_mcp_oauth_tokens WHERE expires_at < %s OR NOT EXISTS "
            "(SELECT 1 FROM flask_mcp_oauth_grants AS g WHERE g.id = grant_id)",
            now,
        )
    )
