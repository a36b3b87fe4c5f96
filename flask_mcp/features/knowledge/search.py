"""Find an owner's passages by meaning and by their words, and rank them by both."""

from dataclasses import dataclass
from typing import Any

from flask_mcp.definitions.schemas.arguments import invalid
from flask_mcp.definitions.settings import USUAL_EMBEDDING_MODEL
from flask_mcp.features.knowledge import tables
from flask_mcp.features.knowledge.documents import Hit, Owner, clean
from flask_mcp.features.knowledge.embeddings import Embeddings
from flask_mcp.features.knowledge.filters import Filters, check_limit
from flask_mcp.features.knowledge.postings import WordQuery
from flask_mcp.features.knowledge.shelf import HEADING, with_feed
from flask_mcp.services.database.transaction import Transaction

MAX_QUERY_LENGTH = 2000
EXACT_UP_TO = 2000
"""With no more passages than this to choose from, comparing them all is as quick as the index."""

_WORDS_WEIGHT = 0.4
_WORDS_WEIGHT_IN_A_FOREIGN_SCRIPT = 0.75
_PASSAGES_PER_HIT = 4
# The best match of words counts in full only if it has this much of the query. Otherwise one
# stray word would outrank a paraphrase.
_GOOD_MATCH = 0.4


@dataclass(frozen=True)
class Search:
    db: Transaction
    embeddings: Embeddings
    owner: Owner
    limit: int
    filters: Filters
    words_weight: float | None = None
    """The share of BM25 in a score, for measuring either half alone."""

    def run(self, query: str) -> list[Hit]:
        check_limit(self.limit)
        if not 0 < len(query := str(clean(query))) <= MAX_QUERY_LENGTH:
            raise invalid("arguments", [(("query",), f"Give 1 to {MAX_QUERY_LENGTH} characters")])
        vector = tables.check_model(self.db, self.embeddings).of_query(query)
        words = WordQuery(self.db, self.owner, query)
        has_many = self._has_many(words.passages)
        near = self.by_meaning(vector, exact=not has_many)
        candidates = list({*self._by_words(words, has_many), *(passage for _, passage, _ in near)})
        return self._best(candidates, vector, words, self._weight_of_words(query))

    def by_meaning(self, vector: str, *, exact: bool) -> list[tuple[str, int, float]]:
        """Documents, passages and distances.

        The index is shared by all users, so whenever it finds too few, all are compared.
        """
        eligible, values = self._eligible()
        if not exact:
            rows = self.db.query(
                "SET LOCAL hnsw.iterative_scan = relaxed_order;"
                "SET LOCAL hnsw.ef_search = %s;"
                f"SELECT p.document_id::text, p.id, p.embedding <#> %s::halfvec {eligible} "
                "ORDER BY 3 LIMIT %s",
                (max(200, self._wanted), vector, *values, self._wanted),
            )
            if len(rows) == self._wanted and len({row[0] for row in rows}) >= self.limit:
                return rows
        return self.db.query(
            "SELECT document_id::text, id, distance FROM (SELECT DISTINCT ON (p.document_id) "
            f"p.document_id, p.id, p.embedding <#> %s::halfvec AS distance {eligible} "
            "ORDER BY p.document_id, distance) best ORDER BY distance LIMIT %s",
            (vector, *values, self._wanted),
        )

    @property
    def _wanted(self) -> int:
        return max(self.limit, 10) * _PASSAGES_PER_HIT

    def _weight_of_words(self, query: str) -> float:
        """The default model knows only English, so to it another alphabet is mostly noise."""
        if self.words_weight is not None:
            return self.words_weight
        foreign = sum(each.isalpha() and not each.isascii() for each in query)
        if self.embeddings.name == USUAL_EMBEDDING_MODEL and foreign > len(query) / 20:
            return _WORDS_WEIGHT_IN_A_FOREIGN_SCRIPT
        return _WORDS_WEIGHT

    def _has_many(self, in_all: float) -> bool:
        if in_all <= EXACT_UP_TO or not self.filters.given:
            return in_all > EXACT_UP_TO
        eligible, values = self._eligible()
        return bool(self.db.query(f"SELECT 1 {eligible} OFFSET {EXACT_UP_TO} LIMIT 1", values))

    def _by_words(self, words: WordQuery, has_many: bool) -> list[int]:
        eligible, values = self._eligible()
        if not self.filters.given:
            where, values = "true", ()
        elif has_many:  # Checking the best few is quicker than listing all that are eligible.
            where = f"(SELECT true {eligible} AND p.id = passage_id)"
        else:
            where = f"passage_id IN (SELECT p.id {eligible})"
        matches = words.candidates(self._wanted * 3, where, values)
        # One long document must not take all the places.
        rows = self.db.query(
            "SELECT id FROM (SELECT id, place, row_number() OVER (PARTITION BY document_id "
            "ORDER BY place) AS nth FROM unnest(%s::bigint[]) WITH ORDINALITY found (id, place) "
            "JOIN flask_mcp_passages USING (id)) ranked WHERE nth <= %s ORDER BY place LIMIT %s",
            (matches, _PASSAGES_PER_HIT, self._wanted),
        )
        return [id for (id,) in rows]

    def _eligible(self) -> tuple[str, tuple[Any, ...]]:
        """The FROM and WHERE of the passages that this search may find."""
        sql = "FROM flask_mcp_passages p WHERE (p.tenant, p.user_id) = (%s, %s)"
        if not self.filters.given:
            return sql, self.owner
        where, values = self.filters.where(self.owner)
        sql += f" AND p.document_id IN (SELECT d.id FROM flask_mcp_documents d WHERE {where})"
        return sql, (*self.owner, *values)

    def _best(
        self, candidates: list[int], vector: str, words: WordQuery, weight: float
    ) -> list[Hit]:
        """Each document counts as its best passage."""
        bm25 = words.scores(candidates)
        scale = max([*bm25.values(), words.full_match * _GOOD_MATCH]) or 1
        shares = [weight * bm25.get(id, 0) / scale for id in candidates]
        rows = self.db.query(
            f"SELECT {HEADING}, score, p.text, d.status, p.page FROM ("
            " SELECT * FROM (SELECT DISTINCT ON (document_id) id,"
            "  share - %s::float8 * (embedding <#> %s::halfvec) AS score"
            "  FROM unnest(%s::bigint[], %s::float8[]) found (id, share)"
            "  JOIN flask_mcp_passages USING (id) ORDER BY document_id, score DESC, id"
            " ) each ORDER BY score DESC, id LIMIT %s"
            ") best JOIN flask_mcp_passages p USING (id) "
            "JOIN flask_mcp_documents d ON d.id = p.document_id "
            "WHERE (d.tenant, d.user_id) = (%s, %s) ORDER BY score DESC, p.id",
            (1 - weight, vector, candidates, shares, self.limit, *self.owner),
        )
        return [_hit(*with_feed(row)) for row in rows]


def _hit(*row: Any) -> Hit:
    fields: Any = (*row[:6], round(min(max(row[6], 0.0), 1.0), 4), *row[7:])
    return Hit(*fields)
