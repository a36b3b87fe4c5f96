"""The knowledge base of one app, and the jobs that concern all of its users."""

from contextlib import nullcontext

import httpx2

from flask_mcp.definitions.errors import Unauthorized
from flask_mcp.definitions.powers import Powers
from flask_mcp.definitions.server import ServerDefinition
from flask_mcp.definitions.settings import Settings
from flask_mcp.definitions.users import Caller
from flask_mcp.features.knowledge import passages, tables
from flask_mcp.features.knowledge.access import Knowledge
from flask_mcp.features.knowledge.documents import Owner
from flask_mcp.features.knowledge.embeddings import BATCH, Embeddings
from flask_mcp.features.knowledge.processing import AnyPublicHost, Processor, Track
from flask_mcp.features.knowledge.store import Store
from flask_mcp.services.database import Database
from flask_mcp.services.database.transaction import Transaction
from flask_mcp.services.egress.client import Client, Pools


class KnowledgeBase:
    def __init__(
        self, server: ServerDefinition, settings: Settings, database: Database, pools: Pools
    ) -> None:
        self._server = server
        self._settings = settings
        self._database = database
        self._pools = pools

    @property
    def embeddings(self) -> Embeddings:
        return Embeddings(*self._server.embedder or (self._settings.knowledge_model, None))

    def store(self, caller: Caller, db: Transaction) -> Store:
        if caller.user_id is None:
            raise Unauthorized("The knowledge base needs a bearer token.")
        return Store(db, self.embeddings, Owner(*caller.identity))

    def access(self, powers: Powers, caller: Caller, db: Transaction) -> Knowledge:
        return Knowledge(powers, self.store(caller, db))

    def adopt_model(self, db: Transaction) -> None:
        tables.adopt_model(db, self.embeddings)

    def process(
        self, transport: httpx2.BaseTransport | None = None, track: Track = nullcontext
    ) -> dict[str, int]:
        settings = self._settings
        client = Client(self._pools, AnyPublicHost(), settings.knowledge_max_file_size, transport)
        return Processor(self._database, self.embeddings, client, settings.speech_model).run(track)

    def reembed(self, db: Transaction, track: Track = nullcontext) -> int:
        """Give every passage a vector of the present model, all or nothing."""
        tables.forget_model(db)
        ids = [id for (id,) in db.query("SELECT id FROM flask_mcp_passages")]
        with track(list(passages.batches(ids, BATCH))) as batches:
            for batch in batches:
                self._reembed(db, batch)
        tables.adopt_model(db, self.embeddings)
        return len(ids)

    def _reembed(self, db: Transaction, ids: list[int]) -> None:
        rows = db.query(
            "SELECT p.id, d.title, p.text FROM flask_mcp_passages p "
            "JOIN flask_mcp_documents d ON d.id = p.document_id WHERE p.id = ANY(%s)",
            [ids],
        )
        vectors = self.embeddings.of([passages.to_embed(title, text) for _, title, text in rows])
        db.query(
            "UPDATE flask_mcp_passages p SET embedding = new.embedding::halfvec "
            "FROM unnest(%s::bigint[], %s::text[]) AS new (id, embedding) WHERE p.id = new.id",
            ([row[0] for row in rows], vectors),
        )
