"""The knowledge base's tables, and the record of the model that made their vectors."""

from collections.abc import Sequence

from flask_mcp.features.knowledge.embeddings import Embeddings
from flask_mcp.services.database.migrations import Step
from flask_mcp.services.database.transaction import Transaction

_MAX_DIMENSIONS = 3072  # A vector must fit in its page, beside the passage's other columns.

STEPS: Sequence[Step] = [
    {
        "postgresql": [
            "CREATE EXTENSION IF NOT EXISTS vector",
            "CREATE TABLE flask_mcp_embedding_model "
            "(name text NOT NULL, dimensions integer NOT NULL)",
            """CREATE TABLE flask_mcp_feeds (
                id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
                tenant text NOT NULL,
                user_id text NOT NULL,
                source text NOT NULL,
                key text NOT NULL,
                name text NOT NULL,
                label text,
                UNIQUE (tenant, user_id, source, key)
            )""",
            """CREATE TABLE flask_mcp_documents (
                id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
                tenant text NOT NULL,
                user_id text NOT NULL,
                source text NOT NULL,
                identity text NOT NULL,
                feed_id bigint REFERENCES flask_mcp_feeds,
                title text NOT NULL,
                url text,
                author text,
                text text,
                file_url text,
                mime_type text,
                capture_only boolean NOT NULL,
                file bytea,
                file_text text,
                status text NOT NULL,
                error text,
                attempts integer NOT NULL DEFAULT 0,
                updated_at timestamptz NOT NULL DEFAULT clock_timestamp(),
                UNIQUE (tenant, user_id, source, identity)
            )""",
            "CREATE INDEX ON flask_mcp_documents (feed_id)",
            "CREATE INDEX ON flask_mcp_documents (id) WHERE status = 'pending'",
            # Rows stay whole in their page, so that an exact scan reads no TOAST table.
            """CREATE TABLE flask_mcp_passages (
                id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
                document_id uuid NOT NULL REFERENCES flask_mcp_documents ON DELETE CASCADE,
                tenant text NOT NULL,
                user_id text NOT NULL,
                text text NOT NULL,
                words tsvector NOT NULL,
                embedding halfvec NOT NULL
            ) WITH (toast_tuple_target = 8160)""",
            "CREATE INDEX ON flask_mcp_passages (document_id)",
            "CREATE INDEX ON flask_mcp_passages (tenant, user_id)",
            "CREATE INDEX ON flask_mcp_passages USING gin (words) WITH (fastupdate = off)",
        ]
    },
]


class ModelMismatch(RuntimeError):
    pass


def adopt_model(db: Transaction, embeddings: Embeddings) -> None:
    """Record the model, unless one is, and index the vectors for its size."""
    if db.query("SELECT 1 FROM flask_mcp_embedding_model"):
        return
    size = embeddings.dimensions()
    if size > _MAX_DIMENSIONS:
        raise ValueError(f"{embeddings.name} has {size} dimensions. The most is {_MAX_DIMENSIONS}.")
    db.query("INSERT INTO flask_mcp_embedding_model VALUES (%s, %s)", (embeddings.name, size))
    db.query(f"ALTER TABLE flask_mcp_passages ALTER embedding TYPE halfvec({size})")
    db.query(
        "CREATE INDEX flask_mcp_passages_nearest ON flask_mcp_passages "
        "USING hnsw (embedding halfvec_ip_ops) WITH (ef_construction = 128)"
    )


def forget_model(db: Transaction) -> None:
    """Make room for the vectors of another model. Other sessions wait until the commit."""
    db.query(
        "DROP INDEX flask_mcp_passages_nearest;"
        "ALTER TABLE flask_mcp_passages ALTER embedding TYPE halfvec;"
        "DELETE FROM flask_mcp_embedding_model"
    )


def check_model(db: Transaction, embeddings: Embeddings) -> None:
    """Refuse to mix two models' vectors. The lock keeps the answer true until the commit."""
    if db.begin().database != "postgresql":
        raise RuntimeError("The knowledge base needs PostgreSQL with pgvector.")
    recorded = db.query(
        "LOCK flask_mcp_passages IN ACCESS SHARE MODE; SELECT name FROM flask_mcp_embedding_model"
    )
    if recorded != [(embeddings.name,)]:
        raise ModelMismatch(
            f"The knowledge base was embedded with {recorded[0][0] if recorded else 'no model'}, "
            f"not {embeddings.name}. Go back to that model, or run `flask mcp knowledge reembed`."
        )
