"""Results of keyed calls, stored in the transaction of the call itself."""

import time

from flask_mcp.definitions.errors import LibraryError
from flask_mcp.services.database import migrations
from flask_mcp.services.database.transaction import Transaction


def claim(db: Transaction, key: str, arguments: str, ttl: float) -> bytes | None:
    """Take the key for this call, or give the result of the call that took it.

    While another transaction holds the key, the insert waits to see whether that one commits.
    """
    while True:
        now = time.time()
        if db.change(
            "INSERT INTO flask_mcp_idempotency (key, arguments, expires_at) VALUES (%s, %s, %s) "
            "ON CONFLICT (key) DO UPDATE "
            "SET arguments = excluded.arguments, expires_at = excluded.expires_at "
            "WHERE flask_mcp_idempotency.expires_at < %s",
            (key, arguments, now + ttl, now),
        ):
            db.checkpoint()  # so that a rollback() in the tool does not give the key away
            return None
        stored = db.query(
            "SELECT arguments, result FROM flask_mcp_idempotency WHERE key = %s", [key]
        )
        for first_arguments, result in stored:
            if first_arguments != arguments:
                raise LibraryError(
                    "This key was already used with other arguments. Send a fresh UUID.",
                    code="IDEMPOTENCY_KEY_REUSED",
                )
            if result is None:  # A tool that is not atomic has committed its claim, and no more.
                message = "This answer was already acted on. Look at what it did."
                raise LibraryError(message, code="ALREADY_ANSWERED")
            return bytes(result)


def find(db: Transaction, key: str, arguments: str) -> bytes | None:
    rows = db.query(
        "SELECT result FROM flask_mcp_idempotency "
        "WHERE key = %s AND arguments = %s AND expires_at >= %s",
        (key, arguments, time.time()),
    )
    return bytes(rows[0][0]) if rows else None


def store(db: Transaction, key: str, result: bytes) -> None:
    db.change("UPDATE flask_mcp_idempotency SET result = %s WHERE key = %s", (result, key))


def prune(db: Transaction) -> int:
    return migrations.delete_batch(db, "flask_mcp_idempotency", "key", "expires_at", time.time())
