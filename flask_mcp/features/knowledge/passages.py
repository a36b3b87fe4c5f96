"""Cut a document into passages, and index each by its meaning and by its words."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple, TypeVar

from flask_mcp.features.knowledge import postings
from flask_mcp.features.knowledge.documents import Owner
from flask_mcp.features.knowledge.embeddings import BATCH, Embeddings
from flask_mcp.services.database.transaction import Transaction

T = TypeVar("T")

PASSAGE_LENGTH = 800  # about 200 tokens of English
_SHORTEST_CUT = 50
_TITLE_LENGTH = 200
_BREAKS = ("\n\n", ". ", "\n", "。", " ")


class Indexable(NamedTuple):
    id: str
    title: str
    author: str | None
    url: str | None
    text: str | None
    file_text: str | None = None
    page_starts: Sequence[int] | None = None

    @property
    def length(self) -> int:
        return len(self.text or "") + len(self.file_text or "")

    def opening(self) -> "Indexable":
        text = (self.text or "")[:PASSAGE_LENGTH]
        return self._replace(text=text, file_text=None, page_starts=None)

    def parts(self) -> Iterator[tuple[int | None, str]]:
        """Its texts, each with its page. Without any, its metadata stands in."""
        if not self.length:
            yield None, "\n".join(filter(None, (self.title, self.author, self.url)))
        yield None, self.text or ""
        file_text = self.file_text or ""
        bounds = pairwise([*(self.page_starts or [0]), len(file_text)])
        for number, (start, end) in enumerate(bounds, 1):
            yield number if self.page_starts else None, file_text[start:end]


class Passage(NamedTuple):
    document: Indexable
    page: int | None
    text: str

    @property
    def with_title(self) -> str:
        return to_embed(self.document.title, self.text)


Batch = tuple[list[Passage], list[str]]
"""Passages and their vectors."""


def split(text: str, length: int = PASSAGE_LENGTH) -> Iterator[str]:
    """Passages that end at the best break there is, and overlap by a few words."""
    start, overlap = 0, length // 8
    while len(text) - start > length:
        limit = start + length
        found = ((text.rfind(mark, limit - length // 2, limit), mark) for mark in _BREAKS)
        end = next((at + len(mark) for at, mark in found if at >= 0), limit)
        yield text[start:end].strip()
        start = text.find(" ", end - overlap, end) + 1 or end - overlap
    yield text[start:].strip()


def to_embed(title: str, passage: str) -> str:
    return f"{title[:_TITLE_LENGTH]}\n{passage}"


def to_count(title: str, author: str | None, passage: str) -> str:
    return f"{title}\n{author or ''}\n{passage}"


def embed(embeddings: Embeddings, documents: Iterable[Indexable]) -> Iterator[Batch]:
    """Takes each document only when its turn has come."""
    cut = (
        Passage(document, page, text)
        for document in documents
        for page, part in document.parts()
        for text in split(part)
        if text
    )
    for batch in batches(cut, BATCH):
        for fitting in batches(_fitted(embeddings, batch), BATCH):
            yield fitting, embeddings.of_passages([each.with_title for each in fitting])


def remove(db: Transaction, documents: list[str]) -> None:
    db.query("DELETE FROM flask_mcp_passages WHERE document_id = ANY(%s::uuid[])", [documents])


def insert(db: Transaction, owner: Owner, embedded: Iterable[Batch]) -> None:
    for batch, vectors in embedded:
        rows = db.query(
            "INSERT INTO flask_mcp_passages (tenant, user_id, document_id, page, text, embedding) "
            "SELECT %s, %s, id, page, text, embedding::halfvec "
            "FROM unnest(%s::uuid[], %s::integer[], %s::text[], %s::text[]) "
            " AS new (id, page, text, embedding) RETURNING id, document_id::text, text",
            (
                *owner,
                [each.document.id for each in batch],
                [each.page for each in batch],
                [each.text for each in batch],
                vectors,
            ),
        )
        names = {each.id: (each.title, each.author) for each, _, _ in batch}
        postings.add(db, ((owner, id, to_count(*names[of], text)) for id, of, text in rows))


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def _fitted(embeddings: Embeddings, batch: list[Passage]) -> Iterator[Passage]:
    """A script that takes a token for each character overflows the model's window."""
    fit = embeddings.fit([each.with_title for each in batch])
    for passage, fits in zip(batch, fit, strict=True):
        # If the title alone fills the window, no cut helps.
        if fits or len(passage.text) <= _SHORTEST_CUT:
            yield passage
        else:
            halves = split(passage.text, len(passage.text) * 2 // 3)
            yield from _fitted(embeddings, [passage._replace(text=each) for each in halves if each])
