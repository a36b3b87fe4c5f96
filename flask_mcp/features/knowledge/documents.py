"""What goes into the knowledge base, and what comes out."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, Literal, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    AnyUrl,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from flask_mcp.definitions.values.encoding import digest, without_lone_surrogates

T = TypeVar("T")

MAX_TEXT_LENGTH = 5_000_000

Status = Literal["ready", "pending", "failed"]


class Owner(NamedTuple):
    tenant: str
    user_id: str


def clean(text: Any) -> Any:
    """The same text however it was saved, and without what PostgreSQL cannot store."""
    if isinstance(text, AnyUrl):
        return str(text)
    if not isinstance(text, str):
        return text
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return without_lone_surrogates(text).replace("\0", "\ufffd").strip()


def _or_none(text: Any) -> Any:
    return None if clean(text) == "" else clean(text)


def _with_zone(moment: datetime | None) -> datetime | None:
    return moment and moment.replace(tzinfo=moment.tzinfo or UTC)


Moment = Annotated[datetime | None, BeforeValidator(_or_none), AfterValidator(_with_zone)]
Name = Annotated[str, Field(min_length=1, max_length=500), BeforeValidator(clean)]
Label = Annotated[Annotated[str, Field(max_length=2000)] | None, BeforeValidator(_or_none)]
Link = Annotated[Annotated[str, Field(max_length=8000)] | None, BeforeValidator(_or_none)]
Text = Annotated[
    Annotated[str, Field(max_length=MAX_TEXT_LENGTH)] | None, BeforeValidator(_or_none)
]


class Feed(BaseModel):
    """A group within a toolkit's documents. `key` is its identity, so a new `name` renames it."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    key: Name
    name: Name
    label: Label = None


class NewDocument(BaseModel):
    model_config = ConfigDict(extra="forbid")

    title: Annotated[str, Field(min_length=1, max_length=2000), BeforeValidator(clean)]
    text: Text = None
    url: Link = None
    author: Label = None
    file_url: Link = None
    audio_url: Link = None
    mime_type: Label = None
    capture_only: bool = False
    feed: Feed | None = None
    published_at: Moment = None

    @model_validator(mode="after")
    def _has_text_or_one_file(self) -> Self:
        if self.file_url and self.audio_url:
            raise ValueError("give file_url or audio_url, not both")
        if self.audio_url:
            self.file_url, self.mime_type = self.audio_url, self.mime_type or "audio/mpeg"
        if self.file_url is None and self.text is None:
            raise ValueError("text is required unless there is a file_url or an audio_url")
        if self.file_url and not self.file_url.lower().startswith(("https://", "http://")):
            raise ValueError("a file's URL must start with https:// or http://")
        return self

    @property
    def identity(self) -> str:
        """Two documents are one if they have the same identity and the same variant."""
        url = self.url or self.file_url
        return digest(self.feed and self.feed.key, url, None if url else self.text)

    @property
    def is_only_text(self) -> bool:
        return self.url is None and self.file_url is None

    def variant(self, author: str | None) -> str:
        """Tells apart the files of one page, and equal texts under different names."""
        mark = f"{self.title}\x1f{author or ''}" if self.is_only_text else self.file_url or ""
        return hashlib.sha256(mark.encode()).hexdigest()


@dataclass(frozen=True)
class Hit:
    """A document that a search found, with the passage of it that fits best."""

    document_id: str
    title: str
    url: str | None
    source: str
    author: str | None
    feed: Feed | None
    score: float
    passage: str
    status: Status = "ready"
    page: int | None = None
    """The page or slide that the passage is on, counted from 1."""


@dataclass(frozen=True)
class Summary:
    """A document without its text."""

    id: str
    title: str
    url: str | None
    source: str
    author: str | None
    feed: Feed | None
    file_url: str | None
    mime_type: str | None
    capture_only: bool
    status: Status
    """`pending` while it waits to be fetched, read or indexed."""
    error: str | None
    warning: str | None
    """What is missing from the text of a document that is `ready`."""
    published_at: datetime | None
    updated_at: datetime


@dataclass(frozen=True)
class Document(Summary):
    """A document with its text."""

    text: str
    text_length: int
    """That of the whole text, of which `text` may be a range."""


@dataclass(frozen=True)
class FeedSummary:
    """A feed, with the number of its documents."""

    key: str
    name: str
    label: str | None
    source: str
    documents: int


@dataclass(frozen=True)
class File:
    """The bytes that were fetched for a document."""

    content: bytes
    mime_type: str | None


@dataclass(frozen=True)
class Page(Generic[T]):
    """A part of a long list."""

    items: list[T]
    next_cursor: str | None
    """Pass it as `cursor` for the next page. `None` on the last."""
