"""Text as vectors, from a local model or from the app's hook."""

import math
import threading
from collections.abc import Iterable
from typing import Any

from flask_mcp import concurrency
from flask_mcp.definitions.server import Embedder
from flask_mcp.definitions.settings import USUAL_EMBEDDING_MODEL
from flask_mcp.definitions.values.encoding import encode
from flask_mcp.services.egress.sockets import sockets_allowed

BATCH = 32

# One thread: the model uses every core by itself, and a hook's sockets stay on one gevent hub.
_inference = concurrency.NativeThreads(1)
_loading = concurrency.PerProcess(lambda: threading.Lock())
_loaded: concurrency.PerProcess[dict[str, Any]] = concurrency.PerProcess(dict)


class Embeddings:
    def __init__(self, name: str, hook: Embedder | None = None) -> None:
        self.name = name
        self._hook = hook

    def dimensions(self) -> int:
        if self._hook is None:
            return int(_model_class().get_embedding_size(self.name))
        return len(self._vectors(["size"])[0])

    def of(self, texts: list[str]) -> list[str]:
        """One pgvector literal for each text, of length 1, so that a dot product is a cosine."""
        vectors = concurrency.on_the_hub(_inference.run, lambda: self._vectors(texts))
        return [encode(vector).decode() for vector in vectors]

    def _vectors(self, texts: list[str]) -> list[list[float]]:
        with sockets_allowed():
            found = self._hook(texts) if self._hook else self._model().embed(texts)
            vectors = [_of_length_one(vector) for vector in found]
        if len(vectors) != len(texts):
            raise ValueError(f"The embedder gave {len(vectors)} vectors for {len(texts)} texts.")
        return vectors

    def _model(self) -> Any:
        with _loading():
            if self.name not in _loaded():
                model_class = _model_class()
                from huggingface_hub.constants import HF_HUB_CACHE

                _loaded()[self.name] = model_class(self.name, cache_dir=HF_HUB_CACHE)
            return _loaded()[self.name]


def _model_class() -> Any:
    try:
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType
    except ImportError:
        raise ImportError("Embedding needs Flask-MCP's `knowledge` extra. Install it.") from None
    if all(
        each["model"] != USUAL_EMBEDDING_MODEL for each in TextEmbedding.list_supported_models()
    ):
        source = ModelSource(hf=USUAL_EMBEDDING_MODEL)
        TextEmbedding.add_custom_model(USUAL_EMBEDDING_MODEL, PoolingType.MEAN, True, source, 384)
    return TextEmbedding


def _of_length_one(vector: Iterable[float]) -> list[float]:
    values = list(map(float, vector))
    length = math.hypot(*values) or 1
    return [value / length for value in values]
