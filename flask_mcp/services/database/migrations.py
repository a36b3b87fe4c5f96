"""The library's own tables. A released step is never edited: a change is a new step."""

from collections.abc import Mapping, Sequence

from flask_mcp.services.database.transaction import Transaction

Step = Mapping[str, Sequence[str]]
"""The statements of one version, for each database that has any."""

_LOCK = 0x6D63705F6D696772

_SECRETS = """
    CREATE TABLE flask_mcp_secrets (
        toolkit text NOT NULL,
        name text NOT NULL,
        tenant text NOT NULL,
        user_id text NOT NULL,
        ciphertext text NOT NULL,
        PRIMARY KEY (toolkit, name, tenant, user_id)
    )"""
_IDEMPOTENCY = """
    CREATE TABLE flask_mcp_idempotency (
        key text PRIMARY KEY,
        arguments text NOT NULL,
        result {bytes},
        expires_at double precision NOT NULL
    )"""
_MAILBOX = """
    CREATE TABLE flask_mcp_mailbox (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        topic text NOT NULL,
        note text,
        message text NOT NULL,
        expires_at timestamptz NOT NULL
    )"""
_INDEXES = [
    "CREATE INDEX flask_mcp_secrets_owner ON flask_mcp_secrets (toolkit, tenant, user_id)",
    "CREATE INDEX flask_mcp_idempotency_expiry ON flask_mcp_idempotency (expires_at)",
]

CORE: Sequence[Step] = [
    {
        "sqlite": [_SECRETS, _IDEMPOTENCY.format(bytes="blob"), *_INDEXES],
        "postgresql": [
            *(_SECRETS, _IDEMPOTENCY.format(bytes="bytea"), *_INDEXES, _MAILBOX),
            "CREATE INDEX flask_mcp_mailbox_topic ON flask_mcp_mailbox (topic, note)",
            "CREATE INDEX flask_mcp_mailbox_expiry ON flask_mcp_mailbox (expires_at)",
        ],
    },
]


def pending(db: Transaction, component: str, steps: Sequence[Step]) -> range:
    """The versions of a component that this database lacks."""
    exists = {
        "postgresql": "SELECT 1 WHERE to_regclass('flask_mcp_versions') IS NOT NULL",
        "sqlite": "SELECT 1 FROM sqlite_master WHERE name = 'flask_mcp_versions'",
    }
    current = 0
    if db.query(exists[db.begin().database]):
        rows = db.query("SELECT version FROM flask_mcp_versions WHERE component = %s", [component])
        current = max((version for (version,) in rows), default=0)
    if current > len(steps):
        raise RuntimeError(
            f"The {component} tables are from a newer Flask-MCP. Upgrade the package."
        )
    return range(current + 1, len(steps) + 1)


def upgrade(db: Transaction, component: str, steps: Sequence[Step]) -> range:
    """Apply what is pending. A second upgrade waits for the first, then finds nothing to do."""
    name = db.begin().database
    if name == "postgresql":  # On SQLite, the transaction itself is the lock.
        db.query("SELECT pg_advisory_xact_lock(%s)", [_LOCK])
    db.query(
        "CREATE TABLE IF NOT EXISTS flask_mcp_versions "
        "(component text NOT NULL, version integer NOT NULL, PRIMARY KEY (component, version))"
    )
    versions = pending(db, component, steps)
    for version in versions:
        if name not in steps[version - 1]:
            raise RuntimeError(f"The {component} tables need PostgreSQL.")
        for statement in steps[version - 1][name]:
            db.query(statement)
        db.query("INSERT INTO flask_mcp_versions VALUES (%s, %s)", (component, version))
    return versions


def delete_batch(db: Transaction, table: str, key: str, column: str, before: float) -> int:
    """Delete some rows whose time is before `before`: few enough that no call waits for long."""
    expired = f"FROM {table} WHERE {column} < %s"
    return db.change(
        f"DELETE {expired} AND ({key}) IN (SELECT {key} {expired} LIMIT 5000)", (before, before)
    )
