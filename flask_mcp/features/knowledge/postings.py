"""BM25 on plain tables: one row for each term of each passage.

A term is stored as a hash of itself and its owner, so each user has statistics of their own. No
counter is kept, since concurrent saves would wait for it. Instead each passage draws a lot, and
a term's rows are indexed in that order. The first few are then a fair sample, and the last lot
among them tells how many there are in all. So a search reads a bounded number of rows.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from flask_mcp.features.knowledge.documents import Owner
from flask_mcp.features.knowledge.terms import importance, terms_of
from flask_mcp.services.database.transaction import Transaction

SAMPLE = 200
"""A term that is in fewer passages than this is counted exactly."""
BUDGET = 6000
"""The rows that one search reads to find candidates."""

_K1, _B = 1.2, 0.75  # BM25's usual constants
_LOTS = 2**31
_GOLDEN_RATIO = 1_327_217_885  # of `_LOTS`: its multiples are spread evenly
_MOST_TERMS = 64
_SMALLINT = 2**15 - 1
_EVERY_PASSAGE = ""  # a term that all have, to count them by

# A limit that the planner cannot see makes it walk the index, even without statistics.
_FIRST_ROWS = """
    SELECT passage_id, lot, count, length FROM flask_mcp_postings
    WHERE term = q.term ORDER BY lot LIMIT (SELECT {})"""
_SCORE = f"sum(q.weight * count * {_K1 + 1}::float8 / (count + %s::float8 + %s::float8 * length))"


class _Term(NamedTuple):
    passages: float
    key: int
    weight: float


def add(db: Transaction, passages: Iterable[tuple[Owner, int, str]]) -> None:
    """Index the text of each passage, given with its owner and its id."""
    rows = []
    for owner, id, text in passages:
        counts = Counter(terms_of(text))
        lot, length = id * _GOLDEN_RATIO % _LOTS, min(counts.total(), _SMALLINT)
        counts[_EVERY_PASSAGE] = 1
        keys = _keys(owner, counts)
        rows += [(key, id, lot, n, length) for key, n in zip(keys, counts.values(), strict=True)]
    if rows:  # A passage's rows stay together, so that scoring it reads a page or two.
        db.query(
            "INSERT INTO flask_mcp_postings (term, passage_id, lot, count, length) SELECT * FROM "
            "unnest(%s::bigint[], %s::bigint[], %s::integer[], %s::smallint[], %s::smallint[])",
            [_array(column) for column in zip(*rows, strict=True)],
        )


class WordQuery:
    """The terms of a query, each weighed by how rare it is in the owner's passages."""

    def __init__(self, db: Transaction, owner: Owner, query: str) -> None:
        self._db = db
        terms = list(dict.fromkeys(terms_of(query)))
        everything, *keys = _keys(owner, [_EVERY_PASSAGE, *terms])
        samples = self._sample([everything, *keys])
        self.passages, mean_length = samples.get(everything, (0, 1))
        self._damping = (_K1 * (1 - _B), _K1 * _B / max(mean_length, 1))
        weighed = []
        for term, key in zip(terms, keys, strict=True):
            found = min(samples.get(key, (0, 0))[0], self.passages)
            rarity = math.log(1 + (self.passages - found + 0.5) / (found + 0.5))
            weighed.append(_Term(found, key, rarity * importance(term)))
        self.full_match = sum(term.weight for term in weighed)
        """The score of an ordinary passage that has each term once."""
        self._terms = sorted(term for term in weighed if term.passages)[:_MOST_TERMS]

    def candidates(
        self, limit: int, where: str = "true", values: Iterable[object] = ()
    ) -> list[int]:
        """The passages that do best on the rarest terms. `where` may test `passage_id`."""
        terms: list[_Term] = []
        left = float(BUDGET)
        for term in self._terms:
            if terms and term.passages > left:
                break
            terms.append(term)
            left -= term.passages
        # Of a term that is too common to read whole, any part is as good as another.
        most = BUDGET if left >= 0 else BUDGET // 6
        rows = self._db.query(
            f"SELECT passage_id FROM (SELECT passage_id, {_SCORE} AS score "
            "FROM unnest(%s::bigint[], %s::float8[]) q (term, weight), "
            f"LATERAL ({_FIRST_ROWS.format(most)}) found "
            f"GROUP BY 1 ORDER BY 2 DESC, 1 OFFSET 0) ranked WHERE {where} "
            "ORDER BY score DESC, 1 LIMIT %s",
            (*self._damping, *_columns(terms), *values, limit),
        )
        return [id for (id,) in rows]

    def scores(self, passages: list[int]) -> dict[int, float]:
        """BM25 on all terms, for those of the passages that have any."""
        keys, weights = _columns(self._terms)
        # `+ 0` keeps the planner from reading all rows of a common term.
        rows = self._db.query(
            f"SELECT passage_id, {_SCORE} FROM flask_mcp_postings p "
            "JOIN unnest(%s::bigint[], %s::float8[]) q (term, weight) ON p.term + 0 = q.term "
            "WHERE passage_id = ANY(%s::bigint[]) AND p.term + 0 = ANY(%s::bigint[]) GROUP BY 1",
            (*self._damping, keys, weights, _array(passages), keys),
        )
        return dict(rows)

    def _sample(self, keys: list[int]) -> dict[int, tuple[float, float]]:
        """For each term, how many passages have it, and their mean length."""
        rows = self._db.query(
            "SELECT q.term, found.* FROM unnest(%s::bigint[]) q (term), LATERAL (SELECT count(*), "
            f"max(lot), avg(length)::float8 FROM ({_FIRST_ROWS.format(SAMPLE)}) sample) found",
            [_array(keys)],
        )
        return {
            key: (count if count < SAMPLE else SAMPLE * _LOTS / (last_lot + 1), length)
            for key, count, last_lot, length in rows
            if count
        }


def _keys(owner: Owner, terms: Iterable[str]) -> list[int]:
    salt = "\0".join((*owner, ""))
    digests = (hashlib.blake2b(f"{salt}{term}".encode(), digest_size=8).digest() for term in terms)
    return [int.from_bytes(each, signed=True) for each in digests]


def _columns(terms: list[_Term]) -> tuple[str, str]:
    return _array(term.key for term in terms), _array(term.weight for term in terms)


def _array(numbers: Iterable[float]) -> str:
    """One literal is parsed many times faster than the expression that a driver makes of a list."""
    return f"{{{','.join(map(str, numbers))}}}"
