"""Find an owner's passages by meaning and by their words, and merge the rankings."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from flask_mcp.definitions.schemas.arguments import invalid
from flask_mcp.features.knowledge import passages, tables
from flask_mcp.features.knowledge.documents import Hit, clean
from flask_mcp.features.knowledge.store import SUMMARY, Store, with_feed

MAX_LIMIT = 100
MAX_QUERY_LENGTH = 2000
EXACT_UP_TO = 2000
"""With no more passages than this to choose from, comparing them all is as quick as the index."""

_PASSAGES_PER_HIT = 4
_MAX_WORD_MATCHES = 500  # Words that are commoner than this say little, and ranking them is slow.
_RANK_DAMPING = 60  # the usual constant of reciprocal rank fusion
# An order number means nothing to the model, so a passage that has it must outrank those near it.
_WEIGHTS = {"identifier": 2.5, "words": 1.0, "meaning": 1.0}

_FILTERS = {
    "source": "d.source = %s",
    "author": "lower(d.author) = lower(%s)",
    "feed": "d.feed_id IN (SELECT id FROM flask_mcp_feeds WHERE tenant = d.tenant "
    "AND user_id = d.user_id AND %s IN (key, name))",
}

Ranking = dict[str, int]
"""The best passage's id for each document's, best first."""


@dataclass(frozen=True)
class Search:
    store: Store
    limit: int
    filters: dict[str, str | None]

    def run(self, query: str) -> list[Hit]:
        query = self._checked(query)
        tables.check_model(self.store.db, self.store.embeddings)
        (vector,) = self.store.embeddings.of([query])
        identifiers = [
            passages.words(word) for word in query.split() if any(map(str.isdigit, word))
        ]
        # A short number, such as a count, identifies nothing.
        phrases = " or ".join(f'"{each}"' for each in identifiers if len(each.strip()) >= 4)
        rankings = {
            "identifier": self._by_words("websearch_to_tsquery", phrases, vector)
            if phrases
            else {},
            "words": self._by_words("plainto_tsquery", passages.words(query), vector),
            "meaning": self.by_meaning(vector),
        }
        return self._merged(rankings)

    def by_meaning(self, vector: str, *, exact: bool = False) -> Ranking:
        """The index is shared by all users, so whenever it finds too few, all are compared."""
        eligible, values = self._eligible()
        query = self.store.db.query
        probe = f"SELECT 1 {eligible} OFFSET {EXACT_UP_TO} LIMIT 1"
        if not exact and query(probe, values):
            wanted = max(self.limit, 10) * _PASSAGES_PER_HIT
            rows = query(
                "SET LOCAL hnsw.iterative_scan = relaxed_order;"
                "SET LOCAL hnsw.ef_search = %s;"
                f"SELECT p.document_id::text, p.id, p.embedding <#> %s::halfvec {eligible} "
                "ORDER BY 3 LIMIT %s",
                (max(200, wanted), vector, *values, wanted),
            )
            ranking = _ranking(sorted(rows, key=lambda row: row[2]))
            if len(rows) == wanted and len(ranking) >= self.limit:
                return ranking
        return _ranking(
            query(
                "SELECT * FROM (SELECT DISTINCT ON (p.document_id) p.document_id::text, p.id, "
                f"p.embedding <#> %s::halfvec AS distance {eligible} "
                "ORDER BY p.document_id, distance"
                ") best ORDER BY distance LIMIT %s",
                (vector, *values, max(self.limit, 10) * _PASSAGES_PER_HIT),
            )
        )

    def _by_words(self, parser: str, words: str, vector: str) -> Ranking:
        eligible, values = self._eligible()
        terms = f"{parser}('english', %s)"
        return _ranking(
            self.store.db.query(
                f"SELECT document_id::text, id FROM (SELECT p.* {eligible} "
                f"AND numnode({terms}) > 0 AND p.words @@ {terms} LIMIT {_MAX_WORD_MATCHES}) found "
                f"ORDER BY ts_rank(words, {terms}) DESC, embedding <#> %s::halfvec",
                (*values, words, words, words, vector),
            )
        )

    def _eligible(self) -> tuple[str, tuple[Any, ...]]:
        """The FROM and WHERE of the passages that this search may find."""
        given = {name: clean(value) for name, value in self.filters.items() if value is not None}
        sql = "FROM flask_mcp_passages p WHERE (p.tenant, p.user_id) = (%s, %s)"
        if not given:
            return sql, self.store.owner
        conditions = " AND ".join(_FILTERS[name] for name in given)
        sql += (
            " AND p.document_id IN (SELECT id FROM flask_mcp_documents d "
            f"WHERE (d.tenant, d.user_id) = (%s, %s) AND {conditions})"
        )
        return sql, (*self.store.owner, *self.store.owner, *map(str, given.values()))

    def _merged(self, rankings: dict[str, Ranking]) -> list[Hit]:
        scores: dict[str, float] = defaultdict(float)
        shown: Ranking = {}
        for name, ranking in rankings.items():
            for rank, (document, passage) in enumerate(ranking.items()):
                scores[document] += _WEIGHTS[name] * _RANK_DAMPING / (_RANK_DAMPING + rank)
                shown.setdefault(document, passage)
        best = sorted(scores, key=scores.__getitem__, reverse=True)[: self.limit]
        rows = self.store.db.query(
            f"SELECT {SUMMARY}, p.text FROM flask_mcp_passages p "
            "JOIN flask_mcp_documents d ON d.id = p.document_id WHERE p.id = ANY(%s)",
            [[shown[document] for document in best]],
        )
        found, most = {row[0]: with_feed(row) for row in rows}, sum(_WEIGHTS.values())
        return [
            Hit(*found[id][:-1], round(scores[id] / most, 4), found[id][-1])  # type: ignore[call-arg]
            for id in best
            if id in found
        ]

    def _checked(self, query: str) -> str:
        if not 0 < len(query := str(clean(query))) <= MAX_QUERY_LENGTH:
            raise invalid("arguments", [(("query",), f"Give 1 to {MAX_QUERY_LENGTH} characters")])
        if not 0 < self.limit <= MAX_LIMIT:
            raise invalid("arguments", [(("limit",), f"Give a number from 1 to {MAX_LIMIT}")])
        return query


def _ranking(rows: list[tuple[Any, ...]]) -> Ranking:
    ranking: Ranking = {}
    for document, passage, *_ in rows:
        ranking.setdefault(document, passage)
    return ranking
