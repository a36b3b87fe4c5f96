"""Recall, search time and ingest memory at 10,000 and 100,000 passages, with the real model.

The text is English sentences from the docstrings and comments of the installed packages.
"""

import itertools
import logging
import os
import random
import re
import sysconfig
import time
from pathlib import Path
from statistics import mean, median

import psutil
from flask import Flask

from flask_mcp import MCP, Context, User
from flask_mcp.features.knowledge.search import Search
from tests.benchmarks.load import print_table

SIZES = [int(size) for size in os.environ.get("PASSAGES", "10000 100000").split()]
QUERIES = 200
_SENTENCE = re.compile(r"[A-Za-z]+(?:,? [A-Za-z'-]+){5,30}")

mcp = MCP(scopes=["knowledge:search", "knowledge:ingest"], logger=logging.getLogger("quiet"))


def sentences():
    found = set()
    for folder in {sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")}:
        for file in Path(folder).rglob("*.py"):
            found.update(_SENTENCE.findall(file.read_text(errors="ignore")))
    ordered = sorted(found)
    random.Random(1).shuffle(ordered)
    assert len(ordered) >= SIZES[-1] + QUERIES, f"Only {len(ordered)} sentences are installed."
    return iter(ordered)


def main(cluster):
    corpus = sentences()
    queries = list(itertools.islice(corpus, QUERIES))

    @mcp.tool(timeout=7200)
    def fill(ctx: Context, count: int):
        """Ingest in one call, and note the most memory that it took."""
        peak, process = 0, psutil.Process()

        def documents():
            nonlocal peak
            for text in itertools.islice(corpus, count):
                peak = max(peak, process.memory_info().rss)
                yield {"title": text[:20], "text": text}

        return {**ctx.knowledge.ingest(documents()), "megabytes": peak / 1e6}

    @mcp.tool(timeout=7200)
    def recall(ctx: Context) -> float:
        """Compare the index's ten nearest documents with those of an exact scan."""
        search = Search(ctx.knowledge._store, 10, {})

        def nearest(vector, exact):
            return set(list(search.by_meaning(vector, exact=exact))[:10])

        vectors = search.store.embeddings.of(queries)
        return mean(len(nearest(each, False) & nearest(each, True)) / 10 for each in vectors)

    @mcp.tool(mutating=False)
    def find(ctx: Context, query: str) -> int:
        """Search."""
        return len(ctx.knowledge.search(query))

    def milliseconds(user, query):
        started = time.perf_counter()
        assert user.call("find", query=query).structured == {"result": 10}
        return (time.perf_counter() - started) * 1000

    db, app = cluster.new_database(), Flask("x")
    app.config["MCP_DATABASE_URL"] = db.url
    mcp.init_app(app)
    assert app.test_cli_runner().invoke(args="mcp db upgrade").exit_code == 0
    big, small, rows = mcp.test_client(app, User("big")), mcp.test_client(app, User("small")), []
    small.call("fill", count=20)
    for before, size in itertools.pairwise([20, *SIZES]):
        started = time.perf_counter()
        filled = big.call("fill", count=size - before).structured
        rate = filled["ingested"] / (time.perf_counter() - started)
        db("VACUUM ANALYZE")
        found = big.call("recall").structured["result"]
        times = [
            median(milliseconds(user, query) for query in queries * 3) for user in (big, small)
        ]
        cells = [f"{found:.3f}", *(f"{each:.1f} ms" for each in times), f"{rate:.0f}"]
        rows.append([f"{size:,}", *cells, f"{filled['megabytes']:.0f} MB"])
    headings = ["Passages", "Recall@10", "Search", "Search by a user with 20", "Ingested a second"]
    print_table([*headings, "Peak memory of the ingest"], rows)
