"""`ctx.knowledge`: the caller's documents, as far as the toolkit's scopes allow."""

from collections.abc import Callable, Iterable, Mapping
from datetime import date
from typing import Any

from flask_mcp.definitions.errors import LibraryError
from flask_mcp.definitions.powers import Powers
from flask_mcp.features.knowledge.documents import Document, FeedSummary, File, Hit, Page, Summary
from flask_mcp.features.knowledge.embeddings import Embeddings
from flask_mcp.features.knowledge.filters import Filters, parsed
from flask_mcp.features.knowledge.saving import Saving
from flask_mcp.features.knowledge.search import Search
from flask_mcp.features.knowledge.shelf import Shelf


class Knowledge:
    """The calling user's documents. A tool has this as `ctx.knowledge`.

    Reading needs the toolkit's scope `knowledge:search`, and writing needs `knowledge:ingest`.
    """

    def __init__(
        self, powers: Powers, shelf: Shelf, embeddings: Embeddings, on_work: Callable[[], object]
    ) -> None:
        self._powers = powers
        self._shelf = shelf
        self._embeddings = embeddings
        self._on_work = on_work

    def search(
        self,
        query: str,
        limit: int = 10,
        source: str | None = None,
        author: str | None = None,
        feed: str | None = None,
        *,
        since: date | str | None = None,
        before: date | str | None = None,
    ) -> list[Hit]:
        """The documents that fit best, each with its passage. `feed` is a feed's key or name."""
        shelf = self._shelf_for("knowledge:search")
        only = parsed(Filters, source=source, author=author, feed=feed, since=since, before=before)
        return Search(shelf.db, self._embeddings, shelf.owner, limit, only).run(query)

    def get_document(self, id: str, *, start: int = 0, length: int | None = None) -> Document:
        """A document with its text, or with `length` characters of that from `start` on.

        Fails the call with `NOT_FOUND` unless the caller has a document of this id.
        """
        document = self._shelf_for("knowledge:search").get(id, start, length)
        if document is None:
            raise LibraryError("There is no such document.", code="NOT_FOUND")
        return document

    def get_file(self, id: str) -> File:
        """The bytes that were fetched for a document."""
        file = self._shelf_for("knowledge:search").file(id)
        if file is None:
            raise LibraryError("No file is stored for such a document.", code="NOT_FOUND")
        return file

    def list_documents(
        self,
        *,
        source: str | None = None,
        author: str | None = None,
        feed: str | None = None,
        status: str | None = None,
        since: date | str | None = None,
        before: date | str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[Summary]:
        """A page of documents without their texts, the newest first."""
        shelf, dates = self._shelf_for("knowledge:search"), {"since": since, "before": before}
        only = parsed(Filters, source=source, author=author, feed=feed, status=status, **dates)
        return shelf.documents(only, limit, cursor)

    def list_feeds(
        self, *, source: str | None = None, limit: int = 50, cursor: str | None = None
    ) -> Page[FeedSummary]:
        """A page of feeds, each with its number of documents."""
        shelf = self._shelf_for("knowledge:search")
        return shelf.feeds(parsed(Filters, source=source).source, limit, cursor)

    def ingest(self, documents: Iterable[Any]) -> dict[str, Any]:
        """Save dicts or models, in the tool's transaction. Gives their number and their ids."""
        shelf = self._shelf_for("knowledge:ingest")
        if isinstance(documents, Mapping | str):
            raise TypeError("ingest() takes a list of documents.")
        saving = Saving(shelf.db, self._embeddings, shelf.owner, self._powers.id)
        ids = saving.save(documents)
        if saving.leaves_work:
            self._on_work()
        return {"ingested": len(ids), "ids": ids}

    def delete_document(self, id: str) -> None:
        """Fails the call with `NOT_FOUND` unless this toolkit saved it for the caller."""
        if not self._shelf_for("knowledge:ingest").delete(id, self._powers.id):
            raise LibraryError("This toolkit has saved no such document.", code="NOT_FOUND")

    def _shelf_for(self, scope: str) -> Shelf:
        if scope not in self._powers.permits:
            raise PermissionError(
                f"Add {scope!r} to the scopes of the toolkit {self._powers.id!r}."
            )
        return self._shelf
