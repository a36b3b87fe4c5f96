"""One owner's documents: save, read, export and delete."""

import dataclasses
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from flask_mcp.definitions.schemas.arguments import invalid, problems_in
from flask_mcp.features.knowledge import passages, tables
from flask_mcp.features.knowledge.documents import Document, Feed, NewDocument, Owner
from flask_mcp.features.knowledge.embeddings import BATCH, Embeddings
from flask_mcp.services.database.transaction import Transaction

WHOLE_TEXT = r"concat_ws(E'\n\n', d.text, d.file_text)"
SUMMARY = """
    d.id::text, d.title, d.url, d.source, d.author,
    (SELECT ARRAY[key, name, label] FROM flask_mcp_feeds WHERE id = d.feed_id)"""

_SAVE = f"""
    INSERT INTO flask_mcp_documents AS d (tenant, user_id, source, identity, feed_id, title, url,
        author, text, file_url, mime_type, capture_only, status)
    VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)
    ON CONFLICT (tenant, user_id, source, identity) DO UPDATE SET
        title = excluded.title, url = excluded.url, author = excluded.author, text = excluded.text,
        file_url = excluded.file_url, mime_type = excluded.mime_type,
        capture_only = excluded.capture_only, status = excluded.status,
        -- What was got from the same file stays until it has been fetched again.
        file = CASE WHEN d.file_url = excluded.file_url THEN d.file END,
        file_text = CASE WHEN d.file_url = excluded.file_url THEN d.file_text END,
        error = NULL, attempts = 0, updated_at = clock_timestamp()
    RETURNING d.id::text, d.title, d.author, coalesce(d.url, d.file_url), {WHOLE_TEXT}"""


class Store:
    def __init__(self, db: Transaction, embeddings: Embeddings, owner: Owner) -> None:
        self.db = db
        self.embeddings = embeddings
        self.owner = owner

    def save(self, source: str, documents: Iterable[Any]) -> int:
        """Save a batch at a time, so that memory does not grow with the number of documents."""
        tables.check_model(self.db, self.embeddings)
        count = 0
        for batch in passages.batches(documents, BATCH):
            valid = [_validated(each, count + i) for i, each in enumerate(batch)]
            saved = {each.id: each for each in (self._save_one(source, new) for new in valid)}
            passages.index(self.db, self.embeddings, self.owner, list(saved.values()))
            count += len(batch)
        return count

    def get(self, id: str) -> Document | None:
        try:
            key = str(uuid.UUID(str(id)))
        except ValueError:
            return None
        rows = self.db.query(
            f"SELECT {SUMMARY}, {WHOLE_TEXT}, file_url, mime_type, capture_only, status, error, "
            "updated_at FROM flask_mcp_documents d WHERE (tenant, user_id, id) = (%s, %s, %s)",
            (*self.owner, key),
        )
        return Document(*with_feed(rows[0])) if rows else None

    def export(self) -> Iterator[dict[str, Any]]:
        mine = "FROM flask_mcp_documents WHERE (tenant, user_id) = (%s, %s)"
        for (id,) in self.db.query(f"SELECT id::text {mine} ORDER BY updated_at", self.owner):
            files = self.db.query(f"SELECT file {mine} AND id = %s", (*self.owner, id))
            if files and (document := self.get(id)):
                yield {**vars(document), "file": files[0][0]}

    def delete(self, id: str | None = None) -> int:
        """Delete one document, or all. A feed goes with its last document."""
        deleted = self.db.change(
            "DELETE FROM flask_mcp_documents WHERE (tenant, user_id) = (%s, %s) "
            "AND (%s IS NULL OR id::text = lower(%s))",
            (*self.owner, id, id),
        )
        self.db.change(
            "DELETE FROM flask_mcp_feeds f WHERE (tenant, user_id) = (%s, %s) "
            "AND NOT EXISTS (SELECT FROM flask_mcp_documents WHERE feed_id = f.id)",
            self.owner,
        )
        return deleted

    def _save_one(self, source: str, new: NewDocument) -> passages.Indexable:
        place = (*self.owner, source, new.identity, new.feed and self._feed_id(source, new.feed))
        fields = (new.title, new.url, new.author, new.text, new.file_url, new.mime_type)
        status = "pending" if new.file_url else "ready"
        (row,) = self.db.query(_SAVE, (*place, *fields, new.capture_only, status))
        return passages.Indexable(*row)

    def _feed_id(self, source: str, feed: Feed) -> int:
        ((id,),) = self.db.query(
            "INSERT INTO flask_mcp_feeds AS f (tenant, user_id, source, key, name, label) "
            "VALUES (%s, %s, %s, %s, %s, %s) ON CONFLICT (tenant, user_id, source, key) DO UPDATE "
            "SET name = excluded.name, label = coalesce(excluded.label, f.label) RETURNING id",
            (*self.owner, source, feed.key, feed.name, feed.label),
        )
        return int(id)


def with_feed(row: tuple[Any, ...]) -> tuple[Any, ...]:
    """A row that starts with `SUMMARY`, with its feed as a `Feed`."""
    feed = row[5] and Feed(key=row[5][0], name=row[5][1], label=row[5][2])
    return (*row[:5], feed, *row[6:])


def _validated(document: Any, position: int) -> NewDocument:
    if isinstance(document, BaseModel):
        document = document.model_dump()
    elif dataclasses.is_dataclass(document) and not isinstance(document, type):
        document = dataclasses.asdict(document)
    try:
        return NewDocument.model_validate(
            dict(document) if isinstance(document, Mapping) else document
        )
    except ValidationError as error:
        problems = [((position, *path), problem) for path, problem in problems_in(error)]
        raise invalid("documents", problems, "INVALID_DOCUMENT") from None
