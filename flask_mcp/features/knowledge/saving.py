"""Save documents in a tool's transaction, and index as many as there is time for."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from time import monotonic
from typing import Any

from pydantic import BaseModel, ValidationError

from flask_mcp.definitions.schemas.arguments import invalid, problems_in
from flask_mcp.features.knowledge import passages, tables
from flask_mcp.features.knowledge.documents import Feed, NewDocument, Owner
from flask_mcp.features.knowledge.embeddings import BATCH, Embeddings
from flask_mcp.features.knowledge.passages import Indexable
from flask_mcp.services.database.transaction import Transaction

INDEXED_AT_ONCE = 50_000
"""The characters of the longest text that is embedded in the call: a few seconds' work."""

INDEXABLE = """d.id::text, d.title, d.author, coalesce(d.url, d.file_url), d.text, d.file_text,
    d.page_starts"""

# A capture may be the only copy, and an expired link often answers with a page that says so.
_READS_ITS_CAPTURE = """d.file IS NOT NULL AND NOT excluded.capture_only
    AND (d.capture_only OR (d.status = 'pending' AND d.next_step = 'read'))"""
# What was got from the file stays until that has been fetched again.
_SAVE = f"""
    INSERT INTO flask_mcp_documents AS d (tenant, user_id, source, identity, variant, feed_id,
        title, url, author, text, file_url, mime_type, capture_only, published_at, status,
        next_step)
    VALUES ({", ".join(["%s"] * 16)})
    ON CONFLICT (tenant, user_id, source, identity, variant) DO UPDATE SET
        title = excluded.title, url = excluded.url, author = excluded.author, text = excluded.text,
        capture_only = excluded.capture_only, status = excluded.status,
        published_at = coalesce(excluded.published_at, d.published_at),
        mime_type = coalesce(
            excluded.mime_type, CASE WHEN {_READS_ITS_CAPTURE} THEN d.mime_type END),
        next_step = CASE WHEN {_READS_ITS_CAPTURE} THEN 'read' ELSE excluded.next_step END,
        error = NULL, attempts = 0, retry_at = DEFAULT, failing_since = NULL,
        updated_at = clock_timestamp()
    RETURNING {INDEXABLE}"""


class Saving:
    """One `ingest`."""

    def __init__(self, db: Transaction, embeddings: Embeddings, owner: Owner, source: str) -> None:
        self._db = db
        self._embeddings = tables.check_model(db, embeddings)
        self._owner = owner
        self._source = source
        # The other half is for saving the rest, and for the tool.
        self._stops_indexing_at = monotonic() + db.rules.deadline.check() / 2
        self.leaves_work = False

    def save(self, documents: Iterable[Any]) -> list[str]:
        """Save a batch at a time, so that only the ids grow with the number of documents."""
        ids: list[str] = []
        for batch in passages.batches(documents, BATCH):
            valid = [_validated(each, len(ids) + i) for i, each in enumerate(batch)]
            saved = [self._save_one(new) for new in valid]
            ids += [each.id for each in saved]
            self._index(list({each.id: each for each in saved}.values()))
        return ids

    def _index(self, documents: list[Indexable]) -> None:
        # A long file keeps its passages until it has been processed again.
        due = [each for each in documents if len(each.file_text or "") <= INDEXED_AT_ONCE]
        passages.remove(self._db, [each.id for each in due])
        unfinished: list[str] = []
        embedded = passages.embed(self._embeddings, self._in_time(due, unfinished))
        passages.insert(self._db, self._owner, embedded)
        if unfinished:
            self.leaves_work = True
            self._db.change(
                "UPDATE flask_mcp_documents SET status = 'pending' WHERE id = ANY(%s::uuid[])",
                [unfinished],
            )

    def _in_time(self, documents: list[Indexable], unfinished: list[str]) -> Iterator[Indexable]:
        for document in documents:
            if monotonic() > self._stops_indexing_at:
                unfinished.append(document.id)
            elif document.length > INDEXED_AT_ONCE:
                unfinished.append(document.id)
                yield document.opening()
            else:
                yield document

    def _save_one(self, new: NewDocument) -> Indexable:
        feed_id = new.feed and self._feed_id(new.feed)
        family = (*self._owner, self._source, new.identity)
        if new.is_only_text and new.author:
            self._name_the_author(family, new)
        self.leaves_work |= new.file_url is not None
        (row,) = self._db.query(
            _SAVE,
            (
                *(*family, new.variant(new.author), feed_id, new.title, new.url, new.author),
                *(new.text, new.file_url, new.mime_type, new.capture_only, new.published_at),
                *(("pending", "fetch") if new.file_url else ("ready", "index")),
            ),
        )
        return Indexable(*row)

    def _name_the_author(self, family: tuple[str, ...], new: NewDocument) -> None:
        """The same title and text, saved earlier without an author, are this document."""
        is_variant = "(tenant, user_id, source, identity, variant) = (%s, %s, %s, %s, %s)"
        named = new.variant(new.author)
        self._db.change(
            f"UPDATE flask_mcp_documents SET variant = %s WHERE {is_variant} "
            f"AND NOT EXISTS (SELECT FROM flask_mcp_documents WHERE {is_variant})",
            (named, *family, new.variant(None), *family, named),
        )

    def _feed_id(self, feed: Feed) -> int:
        ((id,),) = self._db.query(
            "INSERT INTO flask_mcp_feeds AS f (tenant, user_id, source, key, name, label) "
            "VALUES (%s, %s, %s, %s, %s, %s) ON CONFLICT (tenant, user_id, source, key) DO UPDATE "
            "SET name = excluded.name, label = coalesce(excluded.label, f.label) RETURNING id",
            (*self._owner, self._source, feed.key, feed.name, feed.label),
        )
        return int(id)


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
