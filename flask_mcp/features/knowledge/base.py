"""The knowledge base of one app, and the jobs that concern all of its users."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import httpx2

from flask_mcp.call.runtime import Runtime
from flask_mcp.definitions.errors import Unauthorized
from flask_mcp.definitions.powers import Powers
from flask_mcp.definitions.users import Caller
from flask_mcp.features.knowledge import passages, postings, tables
from flask_mcp.features.knowledge.access import Knowledge
from flask_mcp.features.knowledge.documents import Hit, Owner
from flask_mcp.features.knowledge.embeddings import BATCH, Embeddings
from flask_mcp.features.knowledge.files import Files
from flask_mcp.features.knowledge.filters import Filters
from flask_mcp.features.knowledge.processing import Processor, Track
from flask_mcp.features.knowledge.reading import Reader
from flask_mcp.features.knowledge.search import Search
from flask_mcp.features.knowledge.shelf import Shelf
from flask_mcp.services.database.transaction import Transaction
from flask_mcp.services.egress.client import AnyPublicHost, Client

_PASSAGES = "flask_mcp_passages p JOIN flask_mcp_documents d ON d.id = p.document_id"


class KnowledgeBase:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @property
    def embeddings(self) -> Embeddings:
        runtime = self._runtime
        return Embeddings(*runtime.server.embedder or (runtime.settings.knowledge_model, None))

    def shelf(self, caller: Caller, db: Transaction) -> Shelf:
        if caller.user_id is None:
            raise Unauthorized("The knowledge base needs a bearer token.")
        return Shelf(db, Owner(*caller.identity))

    def access(
        self, powers: Powers, caller: Caller, db: Transaction, on_work: Callable[[], object]
    ) -> Knowledge:
        return Knowledge(powers, self.shelf(caller, db), self.embeddings, on_work)

    def search(self, shelf: Shelf, query: str, limit: int) -> list[Hit]:
        return Search(shelf.db, self.embeddings, shelf.owner, limit, Filters()).run(query)

    def complete_upgrade(self, db: Transaction) -> None:
        """Do what SQL cannot: record the model, and count the words of older passages."""
        tables.adopt_model(db, self.embeddings)
        if db.change(
            "UPDATE flask_mcp_embedding_model SET has_postings = true WHERE NOT has_postings"
        ):
            db.query("TRUNCATE flask_mcp_postings")
            for ids in _all_passages(db, 500):
                rows = db.query(
                    "SELECT p.tenant, p.user_id, p.id, d.title, d.author, p.text "
                    f"FROM {_PASSAGES} WHERE p.id = ANY(%s::bigint[])",
                    [ids],
                )
                postings.add(db, ((Owner(*r[:2]), r[2], passages.to_count(*r[3:])) for r in rows))
            db.query("ANALYZE flask_mcp_postings")

    def process(
        self, transport: httpx2.BaseTransport | None = None, track: Track = nullcontext
    ) -> dict[str, int]:
        with self.processor(transport) as processor:
            return processor.run(track)

    @contextmanager
    def processor(self, transport: httpx2.BaseTransport | None = None) -> Iterator[Processor]:
        runtime, settings = self._runtime, self._runtime.settings
        limit = settings.knowledge_max_file_size
        client = Client(runtime.http_pools, AnyPublicHost(("http", "https")), limit, transport)
        with Reader(settings.speech_model) as reader:
            yield Processor(
                runtime.database, self.embeddings, Files(client, reader), runtime.logger
            )

    def reembed(self, db: Transaction, track: Track = nullcontext) -> int:
        """Give every passage a vector of the present model, all or nothing."""
        tables.forget_model(db)
        all_batches = _all_passages(db, BATCH)
        with track(all_batches) as batches:
            for batch in batches:
                self._reembed(db, batch)
        tables.adopt_model(db, self.embeddings)
        return sum(map(len, all_batches))

    def _reembed(self, db: Transaction, ids: list[int]) -> None:
        rows = db.query(
            f"SELECT p.id, d.title, p.text FROM {_PASSAGES} WHERE p.id = ANY(%s::bigint[])", [ids]
        )
        texts = [passages.to_embed(title, text) for _, title, text in rows]
        db.query(
            "UPDATE flask_mcp_passages p SET embedding = new.embedding::halfvec "
            "FROM unnest(%s::bigint[], %s::text[]) AS new (id, embedding) WHERE p.id = new.id",
            ([row[0] for row in rows], self.embeddings.of_passages(texts)),
        )


def _all_passages(db: Transaction, batch_size: int) -> list[list[int]]:
    ids = (id for (id,) in db.query("SELECT id FROM flask_mcp_passages ORDER BY id"))
    return list(passages.batches(ids, batch_size))
