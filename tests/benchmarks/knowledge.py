"""The knowledge base with the real model: ranking quality, then speed at two sizes.

`KNOWLEDGE_DATA` names the folder of labelled sets, which docs/performance.md describes. The text
for the sizes is English sentences from the docstrings and comments of the installed packages.
"""

import itertools
import json
import logging
import math
import os
import random
import re
import sysconfig
import time
from dataclasses import replace
from pathlib import Path
from statistics import mean, median

import psutil
from flask import Flask

from flask_mcp import MCP, Context, User
from flask_mcp.features.knowledge import models, passages
from flask_mcp.features.knowledge.filters import Filters
from flask_mcp.features.knowledge.search import Search
from tests.benchmarks.load import print_table

SIZES = [int(size) for size in os.environ.get("PASSAGES", "10000 100000").split()]
QUERIES = 200
COMMON_WORDS = ["the of and to", "if the value is not", "return a list of the"]
_SENTENCE = re.compile(r"[A-Za-z]+(?:,? [A-Za-z'-]+){5,30}")


class Base:
    """Runs a function of `ctx.knowledge` in a tool."""

    def __init__(self, cluster):
        mcp = MCP(
            scopes=["knowledge:search", "knowledge:ingest"], logger=logging.getLogger("quiet")
        )

        @mcp.tool(timeout=36_000)
        def run(ctx: Context) -> None:
            """Run the function that is waiting."""
            self._result = self._body(ctx.knowledge)

        self.db, app = cluster.new_database(), Flask("x")
        app.config["MCP_DATABASE_URL"] = self.db.url
        mcp.init_app(app)
        assert app.test_cli_runner().invoke(args="mcp db upgrade").exit_code == 0
        self._client = lambda user: mcp.test_client(app, User(user))

    def run(self, user, body):
        self._body = body
        result = self._client(user).call("run")
        assert not result.is_error, result.exception
        return self._result


def search_of(knowledge):
    shelf = knowledge._shelf
    return Search(shelf.db, knowledge._embeddings, shelf.owner, 10, Filters())


def lines(file):
    with file.open(encoding="utf-8") as opened:
        return [json.loads(line) for line in opened]


def ndcg(found, relevant):
    gain = sum(1 / math.log2(rank + 2) for rank, id in enumerate(found) if id in relevant)
    return gain / sum(1 / math.log2(rank + 2) for rank in range(min(10, len(relevant))))


def top_1(found, relevant):
    return found[0] in relevant


def labelled_sets(folder):
    """Each with its name, its measure, its documents by label, and its queries."""
    abstracts = lines(folder / "cranfield/documents.jsonl")
    documents = {each["id"]: {"title": each["title"], "text": each["text"]} for each in abstracts}
    queries = [(q["text"], q["relevant"]) for q in lines(folder / "cranfield/queries.jsonl")]
    yield "Cranfield nDCG@10", ndcg, documents, queries
    for file in sorted(folder.glob("xquad/*.jsonl")):
        rows = dict(enumerate(lines(file)))
        documents = {n: {"title": str(n), "text": row["text"]} for n, row in rows.items()}
        queries = [(row["question"], [n]) for n, row in rows.items()]
        yield f"XQuAD {file.stem} top-1", top_1, documents, queries


def quality(base, name, measure, documents, queries):
    ids = base.run(name, lambda knowledge: knowledge.ingest(documents.values()))["ids"]
    labels = dict(zip(ids, documents, strict=True))

    def score(knowledge, weight):
        search = replace(search_of(knowledge), words_weight=weight)
        return mean(
            measure([labels[hit.document_id] for hit in search.run(query)], relevant)
            for query, relevant in queries
        )

    scores = base.run(name, lambda knowledge: [score(knowledge, each) for each in (None, 1, 0)])
    return [name, *(f"{each:.3f}" for each in scores)]


def sentences():
    found = set()
    for folder in {sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")}:
        for file in Path(folder).rglob("*.py"):
            found.update(_SENTENCE.findall(file.read_text(errors="ignore")))
    ordered = sorted(found)
    random.Random(1).shuffle(ordered)
    assert len(ordered) >= max(SIZES, default=0) + QUERIES, f"Only {len(ordered)} sentences."
    return ordered


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def ingest_against_the_model(base, corpus):
    """On 1,000 passages of full length, in turns, so that both see the same machine."""
    texts = list(itertools.islice(passages.split(". ".join(corpus)), 1000))
    model = models.load(base.run("rate", lambda knowledge: knowledge._embeddings.name))
    bare = whole = 0
    for batch in passages.batches(texts, 64):
        documents = [{"title": text[:20], "text": text} for text in batch]
        bare += seconds(list, model.embed_passages([f"{text[:20]}\n{text}" for text in batch]))
        whole += seconds(base.run, "rate", lambda knowledge, new=documents: knowledge.ingest(new))
    rates = [f"{len(texts) / each:.0f}" for each in (whole, bare)]
    return [*rates, f"{bare / whole:.2f}"]


def fill(base, user, texts):
    """Ingest in one call. Gives the rate, and the most memory that it took."""
    peak, process = 0, psutil.Process()

    def documents():
        nonlocal peak
        for text in texts:
            peak = max(peak, process.memory_info().rss)
            yield {"title": text[:20], "text": text}

    taken = seconds(base.run, user, lambda knowledge: knowledge.ingest(documents()))
    return f"{len(texts) / taken:.0f}", f"{peak / 1e6:.0f} MB"


def recall(knowledge, queries):
    """Compare the index's ten nearest documents with those of an exact scan."""
    search = search_of(knowledge)

    def nearest(vector, exact):
        rows = sorted(search.by_meaning(vector, exact=exact), key=lambda row: row[2])
        return {row[0] for row in rows[:10]}

    vectors = map(search.embeddings.of_query, queries)
    return mean(len(nearest(each, False) & nearest(each, True)) / 10 for each in vectors)


def at_each_size(base, corpus):
    queries, texts = corpus[:QUERIES], corpus[QUERIES:]

    def search_time(user, asked):
        times = (seconds(base.run, user, lambda k, q=query: k.search(q)) for query in asked)
        return f"{median(times) * 1000:.1f} ms"

    fill(base, "small", texts[:20])
    for before, size in itertools.pairwise([20, *SIZES]):
        filled = fill(base, "big", texts[before:size])
        base.db("VACUUM ANALYZE")
        found = base.run("big", lambda knowledge: recall(knowledge, queries))
        cases = [("big", queries * 3), ("big", COMMON_WORDS * 30), ("small", queries * 3)]
        yield [f"{size:,}", f"{found:.3f}", *(search_time(*case) for case in cases), *filled]


def main(cluster):
    if folder := os.environ.get("KNOWLEDGE_DATA"):
        base = Base(cluster)
        rows = [quality(base, *each) for each in labelled_sets(Path(folder))]
        print_table(["Set", "Search", "BM25 alone", "The model alone"], rows)
    else:
        print("Set KNOWLEDGE_DATA to the folder of labelled sets to measure the ranking.\n")
    corpus = sentences()
    rates = ingest_against_the_model(Base(cluster), corpus)
    print_table(["Passages ingested a second", "The bare model", "Ratio"], [rates])
    searches = ["Search", "Search for common words", "Search by a user with 20"]
    headings = ["Passages", "Recall@10", *searches, "Ingested a second", "Peak memory"]
    print_table(headings, list(at_each_size(Base(cluster), corpus)))
