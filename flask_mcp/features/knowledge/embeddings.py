"""Text as vectors, from a local model or from the app's hook."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self, TypeVar, cast

from flask_mcp import concurrency
from flask_mcp.definitions.server import Embedder
from flask_mcp.definitions.values.encoding import encode
from flask_mcp.features.knowledge import models
from flask_mcp.services.egress.sockets import sockets_allowed

T = TypeVar("T")

BATCH = 32

# One thread: the model uses every core by itself, and a hook's sockets stay on one gevent hub.
_inference = concurrency.NativeThreads(1)


@dataclass(frozen=True)
class Embeddings:
    """Gives pgvector literals of length 1, so that a dot product is a cosine."""

    name: str
    hook: Embedder | None = None
    uses_prefixes: bool = True
    size: int | None = None

    @property
    def prefixes(self) -> models.Prefixes:
        is_plain = self.hook is not None or not self.uses_prefixes
        return models.Prefixes() if is_plain else models.prefixes_of(self.name)

    def matching(self, passage_prefix: str, size: int) -> Self:
        """Vectors that were stored without the model's prefix get company of their own kind."""
        return replace(self, uses_prefixes=passage_prefix == self.prefixes.passage, size=size)

    def dimensions(self) -> int:
        if self.hook is None:
            return models.dimensions(self.name)
        return self.of_query("size").count(",") + 1

    def of_passages(self, texts: list[str]) -> list[str]:
        prefix = self.prefixes.passage
        return _aside(lambda: self._literals([prefix + text for text in texts], is_query=False))

    def of_query(self, text: str) -> str:
        return _aside(lambda: self._literals([self.prefixes.query + text], is_query=True))[0]

    def fit(self, passages: list[str]) -> list[bool]:
        """Whether each is read to its end. A hook's window is unknown."""
        if self.hook is not None:
            return [True] * len(passages)
        prefix, name = self.prefixes.passage, self.name
        return _aside(lambda: [models.load(name).reads_all_of(prefix + each) for each in passages])

    def _literals(self, texts: list[str], *, is_query: bool) -> list[str]:
        embed = self.hook
        if embed is None:
            model = models.load(self.name)
            embed = model.embed_queries if is_query else model.embed_passages
        vectors = [_of_length_one(vector) for vector in embed(texts)]
        if len(vectors) != len(texts):
            raise ValueError(f"The embedder gave {len(vectors)} vectors for {len(texts)} texts.")
        if wrong := [len(each) for each in vectors if self.size not in (None, len(each))]:
            raise ValueError(f"The embedder gave {wrong[0]} dimensions, not {self.size}.")
        return [encode(vector).decode() for vector in vectors]


def _aside(work: Callable[[], T]) -> T:
    def with_sockets() -> T:
        with sockets_allowed():
            return work()

    return cast(T, concurrency.on_the_hub(_inference.run, with_sockets))


def _of_length_one(vector: Iterable[float]) -> list[float]:
    values = list(map(float, vector))
    length = math.hypot(*values) or 1
    if not math.isfinite(length):
        raise ValueError("The embedder gave a vector that is not finite.")
    return [value / length for value in values]
