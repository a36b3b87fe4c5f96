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
    {
        "postgresql": [
            """ALTER TABLE flask_mcp_embedding_model
                ADD passage_prefix text NOT NULL DEFAULT '',
                ADD has_postings boolean NOT NULL DEFAULT false""",
            "ALTER TABLE flask_mcp_passages DROP words, ADD page integer",
            """CREATE TABLE flask_mcp_postings (
                term bigint NOT NULL,
                passage_id bigint NOT NULL,
                lot integer NOT NULL,
                count smallint NOT NULL,
                length smallint NOT NULL
            )""",
            """CREATE INDEX ON flask_mcp_postings (term, lot)
                INCLUDE (count, length, passage_id)""",
            "CREATE INDEX ON flask_mcp_postings (passage_id)",
            # Without a primary key, a database that publishes its changes would refuse deletes.
            "ALTER TABLE flask_mcp_postings REPLICA IDENTITY FULL",
            # A foreign key would do this too, but checking one makes each insert twice as slow.
            """CREATE OR REPLACE FUNCTION flask_mcp_drop_postings() RETURNS trigger
                LANGUAGE plpgsql SET search_path FROM CURRENT AS 'BEGIN
                    DELETE FROM flask_mcp_postings
                    WHERE passage_id = ANY(ARRAY(SELECT id FROM gone));
                    RETURN NULL;
                END'""",
            """CREATE TRIGGER drop_postings AFTER DELETE ON flask_mcp_passages
                REFERENCING OLD TABLE AS gone
                FOR EACH STATEMENT EXECUTE FUNCTION flask_mcp_drop_postings()""",
            """ALTER TABLE flask_mcp_documents
                ADD variant text NOT NULL DEFAULT '',
                ADD published_at timestamptz,
                ADD page_starts integer[],
                ADD warning text,
                ADD next_step text NOT NULL DEFAULT 'fetch',
                ADD retry_at timestamptz NOT NULL DEFAULT '-infinity',
                ADD failing_since timestamptz,
                DROP CONSTRAINT flask_mcp_documents_tenant_user_id_source_identity_key""",
            # As `NewDocument.variant` has it.
            """UPDATE flask_mcp_documents SET variant = encode(sha256(convert_to(
                CASE WHEN url IS NULL AND file_url IS NULL THEN concat(title, chr(31), author)
                ELSE coalesce(file_url, '') END, 'UTF8')), 'hex')""",
            """ALTER TABLE flask_mcp_documents ADD CONSTRAINT flask_mcp_documents_identity
                UNIQUE (tenant, user_id, source, identity, variant)""",
            """CREATE INDEX ON flask_mcp_documents
                (tenant, user_id, coalesce(published_at, updated_at), id)""",
            "CREATE INDEX ON flask_mcp_documents (retry_at, updated_at) WHERE status = 'pending'",
            "DROP INDEX flask_mcp_documents_id_idx",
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
    db.query(
        "INSERT INTO flask_mcp_embedding_model (name, dimensions, passage_prefix, has_postings) "
        "VALUES (%s, %s, %s, true)",
        (embeddings.name, size, embeddings.prefixes.passage),
    )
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


def check_model(db: Transaction, embeddings: Embeddings) -> Embeddings:
    """Gives what makes vectors like the stored ones. The lock keeps that true until the commit."""
    if db.begin().database != "postgresql":
        raise RuntimeError("The knowledge base needs PostgreSQL with pgvector.")
    recorded = db.query(
        "LOCK flask_mcp_passages IN ACCESS SHARE MODE;"
        "SELECT name, passage_prefix, dimensions FROM flask_mcp_embedding_model"
    )
    name, passage_prefix, size = recorded[0] if recorded else ("no model", "", 0)
    if name != embeddings.name:
        raise ModelMismatch(
            f"The knowledge base was embedded with {name}, not {embeddings.name}. "
            "Go back to that model, or run `flask mcp knowledge reembed`."
        )
    return embeddings.matching(passage_prefix, size)
