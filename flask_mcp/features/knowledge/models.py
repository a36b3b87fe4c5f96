"""The local embedding models, and what each expects in front of a text."""

import threading
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from flask_mcp import concurrency
from flask_mcp.definitions.settings import USUAL_EMBEDDING_MODEL

_loading = concurrency.PerProcess(lambda: threading.Lock())
_loaded: concurrency.PerProcess[dict[str, "Model"]] = concurrency.PerProcess(dict)


class Prefixes(NamedTuple):
    query: str = ""
    passage: str = ""


_FOR_SEARCH = Prefixes("Represent this sentence for searching relevant passages: ")
_TASK = "Instruct: Given a web search query, retrieve relevant passages that answer the query\n"
# A model was trained with these, and fastembed leaves it to its caller to add them.
_PREFIXES = {
    "baai/bge-*-en*": _FOR_SEARCH,
    "baai/bge-*-zh*": Prefixes("为这个句子生成表示以用于检索相关文章\uff1a"),
    "google/embeddinggemma-*": Prefixes("task: search result | query: ", "title: none | text: "),
    "intfloat/*e5-*": Prefixes("query: ", "passage: "),
    "mixedbread-ai/mxbai-embed-large-*": _FOR_SEARCH,
    "nomic-ai/nomic-embed-text-*": Prefixes("search_query: ", "search_document: "),
    "qwen/qwen3-embedding-*": Prefixes(f"{_TASK}Query:"),
    "snowflake/snowflake-arctic-embed-*": _FOR_SEARCH,
}


def prefixes_of(name: str) -> Prefixes:
    known = (each for family, each in _PREFIXES.items() if fnmatchcase(name.lower(), family))
    return next(known, Prefixes())


class Model:
    def __init__(self, name: str) -> None:
        kind = _model_class()
        from huggingface_hub.constants import HF_HUB_CACHE

        self._model = kind(name, cache_dir=HF_HUB_CACHE)
        self.embed_passages, self.embed_queries = self._model.embed, self._model.query_embed
        # The count stops where the model stops reading.
        self._window = self._model.token_count("a " * 10_000)

    def reads_all_of(self, text: str) -> bool:
        return bool(self._model.token_count(text) < self._window)


def load(name: str) -> Model:
    with _loading():
        if name not in _loaded():
            _loaded()[name] = Model(name)
        return _loaded()[name]


def dimensions(name: str) -> int:
    return int(_model_class().get_embedding_size(name))


def _model_class() -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    known = {each["model"] for each in TextEmbedding.list_supported_models()}
    if USUAL_EMBEDDING_MODEL not in known:
        source = ModelSource(hf=USUAL_EMBEDDING_MODEL)
        TextEmbedding.add_custom_model(USUAL_EMBEDDING_MODEL, PoolingType.MEAN, True, source, 384)
    return TextEmbedding
