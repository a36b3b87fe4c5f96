"""`ctx.knowledge`: the caller's documents, as far as the toolkit's scopes allow."""

from collections.abc import Iterable, Mapping
from typing import Any

from flask_mcp.definitions.errors import LibraryError
from flask_mcp.definitions.powers import Powers
from flask_mcp.features.knowledge.documents import Document, Hit
from flask_mcp.features.knowledge.search import Search
from flask_mcp.features.knowledge.store import Store


class Knowledge:
    def __init__(self, powers: Powers, store: Store) -> None:
        self._powers = powers
        self._store = store

    def search(
        self,
        query: str,
        limit: int = 10,
        source: str | None = None,
        author: str | None = None,
        feed: str | None = None,
    ) -> list[Hit]:
        """The documents that fit best, each with its passage. `feed` is a feed's key or name."""
        self._require("knowledge:search")
        filters = {"source": source, "author": author, "feed": feed}
        return Search(self._store, limit, filters).run(query)

    def get_document(self, id: str) -> Document:
        """Fails the call with `NOT_FOUND` unless the caller has a document of this id."""
        self._require("knowledge:search")
        document = self._store.get(id)
        if document is None:
            raise LibraryError("There is no such document.", code="NOT_FOUND")
        return document

    def ingest(self, documents: Iterable[Any]) -> dict[str, int]:
        """Save dicts or models, in the tool's transaction. A duplicate updates its original."""
        self._require("knowledge:ingest")
        if isinstance(documents, Mapping | str):
            raise TypeError("ingest() takes a list of documents.")
        return {"ingested": self._store.save(self._powers.id, documents)}

    def _require(self, scope: str) -> None:
        if scope not in self._powers.permits:
            raise PermissionError(
                f"Add {scope!r} to the scopes of the toolkit {self._powers.id!r}."
            )
