"""Cut a document into passages, and index each by its meaning and by its words."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from flask_mcp.features.knowledge.documents import Owner
from flask_mcp.features.knowledge.embeddings import BATCH, Embeddings
from flask_mcp.services.database.transaction import Transaction

T = TypeVar("T")

PASSAGE_LENGTH = 800  # about 200 tokens of English, which small models read whole
_OVERLAP = 100
_TITLE_LENGTH = 200
_BREAKS = ("\n\n", ". ", "\n", "。", " ")


class Indexable(NamedTuple):
    id: str
    title: str
    author: str | None
    url: str | None
    text: str


def split(text: str) -> Iterator[str]:
    """Passages that end at the best break there is, and overlap by a few words."""
    start = 0
    while len(text) - start > PASSAGE_LENGTH:
        limit = start + PASSAGE_LENGTH
        found = ((text.rfind(mark, limit - PASSAGE_LENGTH // 2, limit), mark) for mark in _BREAKS)
        end = next((at + len(mark) for at, mark in found if at >= 0), limit)
        yield text[start:end].strip()
        start = text.find(" ", end - _OVERLAP, end) + 1 or end - _OVERLAP
    yield text[start:].strip()


def words(text: str) -> str:
    """PostgreSQL reads `A-1042` as `a` and minus 1042, so it is given no punctuation."""
    return re.sub(r"[\W_]+", " ", text).lower()


def to_embed(title: str, passage: str) -> str:
    return f"{title[:_TITLE_LENGTH]}\n{passage}"


def index(
    db: Transaction, embeddings: Embeddings, owner: Owner, documents: list[Indexable]
) -> None:
    """Replace the documents' passages. One without text gets a passage of its metadata."""
    ids = [each.id for each in documents]
    db.query("DELETE FROM flask_mcp_passages WHERE document_id = ANY(%s::uuid[])", [ids])
    passages = (
        (each, passage)
        for each in documents
        for passage in split(
            each.text or "\n".join(filter(None, (each.title, each.author, each.url)))
        )
        if passage
    )
    for batch in batches(passages, BATCH):
        db.query(
            "INSERT INTO flask_mcp_passages (tenant, user_id, document_id, text, words, embedding) "
            "SELECT %s, %s, id, text, to_tsvector('english', words), embedding::halfvec "
            "FROM unnest(%s::uuid[], %s::text[], %s::text[], %s::text[]) "
            " AS new (id, text, words, embedding)",
            (
                *owner,
                [each.id for each, _ in batch],
                [passage for _, passage in batch],
                [words(to_embed(each.title, passage)) for each, passage in batch],
                embeddings.of([to_embed(each.title, passage) for each, passage in batch]),
            ),
        )


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
