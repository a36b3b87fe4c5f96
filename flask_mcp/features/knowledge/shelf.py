"""One owner's documents as they are stored: read, list, export and delete."""

import uuid
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from flask_mcp.definitions.schemas.arguments import invalid
from flask_mcp.features.knowledge.documents import (
    Document,
    Feed,
    FeedSummary,
    File,
    Owner,
    Page,
    Summary,
    clean,
)
from flask_mcp.features.knowledge.filters import DATE, Filters, check_limit
from flask_mcp.services.database.transaction import Transaction

HEADING = """
    d.id::text, d.title, d.url, d.source, d.author,
    (SELECT ARRAY[key, name, label] FROM flask_mcp_feeds WHERE id = d.feed_id)"""

_SUMMARY = f"""{HEADING}, d.file_url, d.mime_type, d.capture_only, d.status, d.error, d.warning,
    d.published_at, d.updated_at"""
_WHOLE_TEXT = r"concat_ws(E'\n\n', d.text, d.file_text)"
_ONE = "FROM flask_mcp_documents d WHERE (d.tenant, d.user_id, d.id) = (%s, %s, %s::uuid)"
_PAST_ANY_TEXT = 2**30 - 1


@dataclass(frozen=True)
class Shelf:
    db: Transaction
    owner: Owner

    def get(self, id: str, start: int = 0, length: int | None = None) -> Document | None:
        for name, number in (("start", start), ("length", length or 0)):
            if number < 0:
                raise invalid("arguments", [((name,), "Give a number that is not negative")])
        length = _PAST_ANY_TEXT if length is None else min(length, _PAST_ANY_TEXT)
        rows = self.db.query(
            f"SELECT {_SUMMARY}, substr({_WHOLE_TEXT}, %s, %s), length({_WHOLE_TEXT}) {_ONE}",
            (min(start, _PAST_ANY_TEXT) + 1, length, *self.owner, _uuid(id)),
        )
        return Document(*with_feed(rows[0])) if rows else None

    def file(self, id: str) -> File | None:
        rows = self.db.query(
            f"SELECT file, mime_type {_ONE} AND file IS NOT NULL", (*self.owner, _uuid(id))
        )
        return File(bytes(rows[0][0]), rows[0][1]) if rows else None

    def documents(self, filters: Filters, limit: int, cursor: str | None) -> Page[Summary]:
        """The newest first."""
        check_limit(limit)
        where, values = filters.where(self.owner)
        if cursor:
            where += f" AND ({DATE}, d.id) < (%s, %s::uuid)"
            date, id = _place_of(cursor, tuple[datetime, uuid.UUID])
            values += (date, str(id))
        rows = self.db.query(
            f"SELECT {_SUMMARY} FROM flask_mcp_documents d WHERE {where} "
            f"ORDER BY {DATE} DESC, d.id DESC LIMIT %s",
            (*values, limit + 1),
        )
        found = [Summary(*with_feed(row)) for row in rows[:limit]]
        if len(rows) <= limit:
            return Page(found, None)
        last = found[-1]
        return Page(found, _cursor((last.published_at or last.updated_at, last.id)))

    def feeds(self, source: str | None, limit: int, cursor: str | None) -> Page[FeedSummary]:
        check_limit(limit)
        after = map(clean, _place_of(cursor, tuple[str, str])) if cursor else ("", "")
        rows = self.db.query(
            "SELECT key, name, label, source, "
            " (SELECT count(*) FROM flask_mcp_documents WHERE feed_id = f.id) "
            "FROM flask_mcp_feeds f WHERE (tenant, user_id) = (%s, %s) "
            "AND source = coalesce(%s, source) AND (source, key) > (%s, %s) "
            "ORDER BY source, key LIMIT %s",
            (*self.owner, source, *after, limit + 1),
        )
        found = [FeedSummary(*row) for row in rows[:limit]]
        has_more = len(rows) > limit
        return Page(found, _cursor((found[-1].source, found[-1].key)) if has_more else None)

    def export(self) -> Iterator[dict[str, Any]]:
        mine = "FROM flask_mcp_documents WHERE (tenant, user_id) = (%s, %s)"
        for (id,) in self.db.query(f"SELECT id::text {mine} ORDER BY updated_at", self.owner):
            file = self.file(id)
            if document := self.get(id):
                yield {**vars(document), "file": file and file.content}

    def delete(self, id: str, source: str | None = None) -> int:
        return self._delete("id = %s::uuid AND source = coalesce(%s, source)", _uuid(id), source)

    def delete_all(self) -> int:
        return self._delete("true")

    def _delete(self, condition: str, *values: Any) -> int:
        """A feed goes with its last document."""
        feeds = self.db.query(
            "DELETE FROM flask_mcp_documents WHERE (tenant, user_id) = (%s, %s) "
            f"AND {condition} RETURNING feed_id",
            (*self.owner, *values),
        )
        # A save into a feed holds its row. Once we have it, the next statement sees that save.
        touched = list({id for (id,) in feeds if id is not None})
        self.db.query(
            "SELECT FROM flask_mcp_feeds WHERE id = ANY(%s::bigint[]) FOR UPDATE", [touched]
        )
        self.db.change(
            "DELETE FROM flask_mcp_feeds f WHERE id = ANY(%s::bigint[]) "
            "AND NOT EXISTS (SELECT FROM flask_mcp_documents WHERE feed_id = f.id)",
            [touched],
        )
        return len(feeds)


def with_feed(row: tuple[Any, ...]) -> tuple[Any, ...]:
    """A row that starts with `HEADING`, with its feed as a `Feed`."""
    feed = row[5] and Feed(key=row[5][0], name=row[5][1], label=row[5][2])
    return (*row[:5], feed, *row[6:])


def _uuid(id: str) -> str | None:
    try:
        return str(uuid.UUID(str(id)))
    except ValueError:
        return None


def _cursor(place: tuple[Any, ...]) -> str:
    return urlsafe_b64encode(msgspec.json.encode(place)).decode()


def _place_of(cursor: str, shape: Any) -> Any:
    try:
        return msgspec.json.decode(urlsafe_b64decode(cursor), type=shape)
    except ValueError:
        problem = "Give the next_cursor of the page before"
        raise invalid("arguments", [(("cursor",), problem)]) from None
