"""What goes into the knowledge base, and what comes out."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AnyUrl, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from flask_mcp.definitions.values.encoding import digest, without_lone_surrogates

MAX_TEXT_LENGTH = 5_000_000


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
        """Two documents with the same identity are one."""
        url = self.url or self.file_url
        return digest(self.feed and self.feed.key, url, None if url else self.text)


@dataclass(frozen=True)
class Hit:
    document_id: str
    title: str
    url: str | None
    source: str
    author: str | None
    feed: Feed | None
    score: float
    passage: str


@dataclass(frozen=True)
class Document:
    id: str
    title: str
    url: str | None
    source: str
    author: str | None
    feed: Feed | None
    text: str
    file_url: str | None
    mime_type: str | None
    capture_only: bool
    status: str
    """`ready`, `pending` while its file waits to be processed, or `failed`."""
    error: str | None
    updated_at: datetime
