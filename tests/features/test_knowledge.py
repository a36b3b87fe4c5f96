"""The knowledge base, with the real embedding model unless a test needs thousands of vectors."""

import base64
import json
import os
import random
import signal
import subprocess
import sys
import threading
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import date
from types import SimpleNamespace

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from flask_mcp import Context, ToolError, Toolkit
from flask_mcp.definitions.values.encoding import digest
from flask_mcp.features.knowledge import models, postings, saving, tables
from flask_mcp.features.knowledge.documents import Owner
from flask_mcp.features.knowledge.embeddings import Embeddings
from flask_mcp.features.knowledge.passages import PASSAGE_LENGTH, split
from flask_mcp.features.knowledge.reading import Reader
from flask_mcp.features.knowledge.terms import terms_of
from flask_mcp.services.egress import network
from tests.faults.task_chaos import celery_workers, redis
from tests.support.files import pdf, speech
from tests.support.processes import environment, eventually, flask, free_port, gunicorn
from tests.support.wire import Wire

BOTH = ["knowledge:search", "knowledge:ingest"]
NOTES = [
    {
        "title": "Pets",
        "text": "Our puppy chews on the furniture whenever he is left alone.",
        "author": "Ann",
    },
    {"title": "Money", "text": "Quarterly revenue rose sharply, driven by subscriptions."},
    {"title": "Travel", "text": "The flight to Lisbon was delayed by a thunderstorm."},
]


def random_vectors(texts):
    """All are close together, as a model's are for texts that it does not understand."""
    return [[each.gauss(1, 0.3) for _ in range(16)] for each in map(random.Random, texts)]


@pytest.fixture(scope="module")
def reader():
    with Reader("unused") as one:
        yield one


@pytest.fixture
def base(mcp, serve, db, driver, request, reader, monkeypatch):
    """Runs a function of `ctx.knowledge` in one of four toolkits."""
    # Starting a reader takes seconds, so these tests share one.
    monkeypatch.setattr("flask_mcp.features.knowledge.base.Reader", lambda _: nullcontext(reader))
    scopes = {"notes": BOTH, "videos": BOTH, "reader": BOTH[:1], "writer": BOTH[1:], "none": []}
    held = threading.local()
    for id, declared in scopes.items():

        def tool(ctx: Context):
            return {"value": held.body(ctx.knowledge)}

        kit = Toolkit(id, scopes=declared)
        kit.tool(tool, name="run", description="T.")
        mcp.register_toolkit(kit)
    if getattr(request, "param", None) == "random":
        mcp.embedder("random")(random_vectors)
    url = db.url_for(driver)
    settings = {"knowledge_max_file_size": 10_000, "knowledge_background": False, "timeout": 120}
    wire = serve(mcp, database_url=url, upgrade=True, **settings)

    def attempt(body, user="ann", kit="notes"):
        held.body = body
        return wire.as_user(user).call(f"{kit}__run")

    def run(body, **who):
        return attempt(body, **who).value["value"]

    def process(handler):
        with wire.app.app_context():
            return mcp.process_knowledge(transport=handler and httpx2.MockTransport(handler))

    return SimpleNamespace(
        attempt=attempt,
        run=run,
        cli=lambda *words, **options: wire.cli("knowledge", *words, **options),
        process=process,
        upgrade=lambda: wire.cli("db", "upgrade"),
        listed=lambda **options: run(lambda k: k.list_documents(**options))["items"],
        save=lambda documents, **who: run(lambda knowledge: knowledge.ingest(documents), **who),
        find=lambda query, user="ann", **options: run(
            lambda k: k.search(query, **options), user=user
        ),
    )


with_random_vectors = pytest.mark.parametrize("base", ["random"], indirect=True)


with_both_drivers = pytest.mark.parametrize("driver", ["psycopg2", "psycopg"])


def titles(hits):
    return [hit["title"] for hit in hits]


def test_a_paraphrase_and_an_exact_number_are_both_found(base):
    orders = [
        {"title": f"Order {n}", "text": f"Order ORD-{48200 + n} was shipped today."}
        for n in range(60)
    ]
    filler = "Nothing of note happened in the committee on that day. " * 200
    assert (
        base.save(
            [
                *NOTES,
                *orders,
                {"title": "Minutes", "text": f"{filler}\n\nThe roof leaks when it rains."},
            ]
        )["ingested"]
        == 64
    )
    assert titles(base.find("a young dog destroys the sofa"))[0] == "Pets"
    for query in ("ORD-48237", "48237", "what is the state of my order ord-48237?"):
        assert titles(base.find(query))[0] == "Order 37"
    hit, *others = base.find("water comes through the ceiling")
    assert hit["passage"].endswith("when it rains.") and hit["source"] == "notes"
    assert len(others) == 9 and hit["score"] > others[0]["score"]
    assert base.run(lambda k: k.get_document(hit["document_id"]).text).startswith(filler.strip())
    assert base.find("'; DROP TABLE x; -- & | ! \0") and base.find("the")


def test_words_are_found_in_any_form_and_script(base):
    notes = {
        "Tax": "Filed the tax return, and the refund should come in May.",
        "Japanese": "ご注文番号A7731の商品を発送しました。",
        "Other order": "ご注文番号B2208の商品を発送しました。",
        "Letter": "Ein Brief von Herrn Müller aus der Hauptstraße.",
        "Thai": "ฉันชอบกินข้าวผัดมาก",
        "Russian": "Мы подписали договоры аренды.",
        **{f"Diary {n}": f"In 2024 we went hiking on day {n}." for n in range(8)},
    }
    documents = [{"title": title, "text": text} for title, text in notes.items()]
    base.save([*documents, {"title": "Poem", "text": "Roses are red.", "author": "Okonkwo"}])
    for query, title in {
        "tax return refund 2024": "Tax",
        "a7731": "Japanese",
        "MULLER": "Letter",
        "hauptstrasse": "Letter",
        "ข้าวผัด": "Thai",
        "договор": "Russian",
        "okonkwo": "Poem",
    }.items():
        assert titles(base.find(query))[0] == title


def test_terms_do_not_depend_on_case_or_unicode_form():
    @given(st.text(st.sampled_from("aZéÖßñç ǆﬁ-1\uff12한국がカ東й"), max_size=30))
    def check(text):
        forms = [unicodedata.normalize(form, text) for form in ("NFD", "NFKC")]
        assert all(list(terms_of(each)) == list(terms_of(text)) for each in (*forms, text.upper()))

    check()


def test_a_passage_fits_the_window_of_the_model(base, db):
    base.save([{"title": "Chinese", "text": "我们明天去北京开会。" * 75 + "熊猫"}])
    model = models.load("Xenova/all-MiniLM-L6-v2")
    passages = [text for (text,) in db("SELECT text FROM flask_mcp_passages ORDER BY id")]
    assert len(passages) > 1 and all(map(model.reads_all_of, passages))
    assert passages[-1].endswith("熊猫")


def test_a_model_gets_its_prefixes_unless_the_stored_vectors_lack_them(monkeypatch):
    seen = []

    def embed(texts):
        seen.extend(texts)
        return [[1.0]]

    model = SimpleNamespace(embed_queries=embed, embed_passages=embed)
    monkeypatch.setattr(models, "load", lambda name: model)
    for stored_with in ("passage: ", ""):
        embeddings = Embeddings("intfloat/multilingual-e5-large").matching(stored_with, 1)
        embeddings.of_query("a"), embeddings.of_passages(["b"])
    assert seen == ["query: a", "passage: b", "a", "b"]


@with_random_vectors
@with_both_drivers
def test_a_base_of_the_first_release_opens_whole(mcp, base, db):
    db(
        "DROP TABLE flask_mcp_postings, flask_mcp_passages, flask_mcp_documents, flask_mcp_feeds, "
        "flask_mcp_embedding_model;"
        "DELETE FROM flask_mcp_versions WHERE component = 'knowledge' AND version > 1"
    )
    for statement in tables.STEPS[0]["postgresql"]:
        db(statement)
    db("INSERT INTO flask_mcp_embedding_model VALUES ('random', 16)")
    documents = [
        {"title": "Café", "text": "Herr Müller", "author": "Zoë"},
        {"title": "Page", "text": "A page", "url": "https://x.example/"},
        {"title": "Talk", "url": "https://x.example/show", "file_url": "https://x.example/1"},
    ]
    for each in documents:
        url, text = each.get("url"), each.get("text")
        db(
            "INSERT INTO flask_mcp_documents (tenant, user_id, source, identity, title, url, "
            "author, text, file_url, capture_only, status) "
            "VALUES ('', 'ann', 'notes', %s, %s, %s, %s, %s, %s, false, 'ready')",
            *(digest(None, url, None if url else text), each["title"], url),
            *(each.get("author"), text, each.get("file_url")),
        )
    db(
        "INSERT INTO flask_mcp_passages (document_id, tenant, user_id, text, words, embedding) "
        "SELECT id, tenant, user_id, coalesce(text, title), '', array_fill(0.25, '{16}')::halfvec "
        "FROM flask_mcp_documents"
    )
    mcp._server.embedder = ("random", lambda texts: pytest.fail("Embedded again."))
    assert "knowledge: upgraded to" in base.upgrade().output
    mcp._server.embedder = ("random", random_vectors)
    assert [titles(base.find(each))[0] for each in ("muller", "zoe", "talk")] == [
        *("Café", "Café", "Talk")
    ]
    ids = {each["id"] for each in base.listed()}
    assert set(base.save(documents)["ids"]) == ids and len(base.listed()) == 3


@with_random_vectors
def test_documents_that_differ_all_survive(base):
    show = {"title": "Episode", "url": "https://x.example/show"}
    documents = [
        *({**show, "audio_url": f"https://x.example/{n}.mp3"} for n in range(3)),
        *({"title": title, "text": "Done."} for title in ("Monday", "Tuesday")),
        *({"title": "Reply", "text": "Thanks", "author": name} for name in ("Ann", "Bob")),
    ]
    saved = base.save(documents)
    assert len(set(saved["ids"])) == 7 and base.save(documents) == saved
    assert len(base.listed()) == 7


@with_random_vectors
@with_both_drivers
def test_lists_filters_ranges_and_deletion(base, db):
    videos = [
        {
            "title": f"Video {day}",
            "text": "0123456789",
            "feed": {"key": f"UC{day // 5}", "name": "MKBHD" if day < 5 else "Other"},
            "published_at": f"2024-03-0{day}",
        }
        for day in range(1, 6)
    ]
    ids = base.save(videos, kit="videos")["ids"]
    page = base.run(lambda k: k.list_documents(feed="mkbhd", limit=2))
    rest = base.run(lambda k: k.list_documents(feed="mkbhd", limit=2, cursor=page["next_cursor"]))
    assert titles(page["items"] + rest["items"]) == [f"Video {day}" for day in (4, 3, 2, 1)]
    assert rest["next_cursor"] is None and base.listed(status="failed") == []
    dated = base.find("video", author="", since="2024-03-02", before=date(2024, 3, 4))
    assert sorted(titles(dated)) == ["Video 2", "Video 3"]
    feeds = base.run(lambda k: k.list_feeds(limit=1))
    more = base.run(lambda k: k.list_feeds(cursor=feeds["next_cursor"]))
    assert [(f["name"], f["documents"]) for f in feeds["items"] + more["items"]] == [
        *(("MKBHD", 4), ("Other", 1))
    ]
    part = base.run(lambda k: k.get_document(ids[0], start=2, length=3))
    assert (part["text"], part["text_length"]) == ("234", 10)
    for name, value in {"cursor": "é", "since": "soon", "limit": 0, "status": "done"}.items():
        error = base.attempt(lambda k, bad={name: value}: k.list_documents(**bad)).error
        assert error["code"] == "INVALID_PARAMS" and name in error["message"]
    assert base.run(lambda k: [k.list_documents().items, k.list_feeds().items], user="bob") == [
        *([], [])
    ]
    for who in ({"kit": "notes"}, {"kit": "videos", "user": "bob"}):
        assert base.attempt(lambda k: k.delete_document(ids[4]), **who).error["code"] == "NOT_FOUND"
    base.run(lambda k: k.delete_document(ids[4]), kit="videos")
    assert len(base.listed()) == 4 and len(base.run(lambda k: k.list_feeds())["items"]) == 1
    assert db.value("SELECT count(DISTINCT passage_id) FROM flask_mcp_postings") == 4


@with_random_vectors
def test_rarity_is_judged_by_the_users_own_documents(base):
    base.save(({"title": "t", "text": f"apple {n}"} for n in range(600)), user="bob")
    base.save([{"title": "t", "text": "pear"}])

    def statistics(knowledge):
        words = postings.WordQuery(knowledge._shelf.db, Owner("", "bob"), "apple")
        mine = postings.WordQuery(knowledge._shelf.db, Owner("", "ann"), "apple")
        return words.passages, words.full_match, mine.passages, mine.full_match

    bobs_passages, for_bob, anns_passages, for_ann = base.run(statistics)
    assert bobs_passages == pytest.approx(600, rel=0.05) and anns_passages == 1
    assert for_bob < 0.01 < 1 < for_ann


@with_random_vectors
def test_scopes_and_ownership(base, log):
    base.save(NOTES, user="7@a")
    (id, *_) = [hit["document_id"] for hit in base.find("x", "7@a")]
    assert base.find("puppy", "7@b") == base.find("puppy", "8@a") == []
    errors = [
        base.attempt(lambda k, id=each: k.get_document(id), user="7@b").error
        for each in (id, "nonsense")
    ]
    assert errors[0] == errors[1] and errors[0]["code"] == "NOT_FOUND"
    assert base.run(lambda k: k.get_document(id).source, user="7@a", kit="reader") == "notes"
    assert base.run(lambda k: k is None, kit="none")
    assert (
        base.attempt(lambda k: k.ingest(NOTES), kit="reader").error
        and "knowledge:ingest" in log.text
    )
    assert (
        base.attempt(lambda k: k.search("x"), kit="writer").error and "knowledge:search" in log.text
    )


@with_random_vectors
def test_duplicates_are_updated_within_their_toolkit_and_feed(base):
    class Page(BaseModel):
        title: str
        text: str
        url: str
        feed: dict

    def page(title, feed="a", name="A"):
        return Page(
            title=title, text=title, url="https://x.example/1", feed={"key": feed, "name": name}
        )

    base.save([page("first"), page("other feed", "b"), page("second", name="Renamed")])
    base.save([page("other toolkit")], kit="videos")
    base.save(
        [
            {"title": "new", "text": "same\nwords"},
            {"title": "new", "text": "\ufeffsame\r\nwords\r\n", "author": "Ann"},
        ]
    )
    assert sorted(titles(base.find("x"))) == ["new", "other feed", "other toolkit", "second"]
    (hit,) = base.find("x", source="notes", feed="a")
    assert (hit["passage"], hit["feed"]) == (
        "second",
        {"key": "a", "name": "Renamed", "label": None},
    )
    assert titles(base.find("x", author="ann")) == ["new"]


@with_random_vectors
@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"text": "a"}, "1.title"),
        ({"title": "a", "text": " "}, "text is required"),
        ({"title": "a", "text": "a", "source": "videos"}, "1.source"),
        ({"title": "a", "file_url": "file:///etc/hosts"}, "https://"),
        ({"title": "a", "text": "a", "feed": {"key": "a"}}, "1.feed.name"),
    ],
)
def test_a_bad_document_is_named_and_nothing_is_saved(base, document, cause):
    assert cause in base.attempt(lambda k: k.ingest([NOTES[0], document])).error["message"]
    assert base.find("x") == []


@with_random_vectors
def test_a_failed_tool_saves_nothing(base):
    def body(knowledge):
        knowledge.ingest(NOTES)
        raise ToolError(f"Found {len(knowledge.search('x'))}.")

    assert base.attempt(body).error["message"] == "Found 3." and base.find("x") == []


@with_random_vectors
def test_neither_other_users_nor_filters_nor_one_long_document_starve_the_results(base, db):
    base.save(({"title": "crowd", "text": f"text {n}"} for n in range(2500)), user="bob")
    base.save(
        [{"title": "few", "text": f"mine {n}", "author": "rare"} for n in range(20)], user="bob"
    )
    base.save([{"title": "long", "text": "the same again. " * 100_000}, *NOTES])
    assert base.process(None)["ready"] == 1
    db("ANALYZE")
    assert titles(base.find("anything", "bob", author="rare", limit=30)) == ["few"] * 20
    assert len(base.find("anything", "bob", limit=30)) == 30
    assert base.find("2345", "bob", source="notes")[0]["passage"] == "text 2345"
    assert titles(base.find("2345", "bob", author="rare", limit=1)) == ["few"]
    assert base.find("text 2345", "bob")[0]["passage"] == "text 2345"
    assert sorted(titles(base.find("the same"))) == ["Money", "Pets", "Travel", "long"]


def test_passages_cover_any_text():
    @given(
        st.lists(st.sampled_from(["word", " ", ". ", "\n\n", "東" * 50, "x" * 900]), max_size=300)
    )
    def check(parts):
        text = "".join(f"{part}{n}" for n, part in enumerate(parts))
        passages = list(split(text))
        assert all(len(each) <= PASSAGE_LENGTH and each in text for each in passages)
        assert all(any(word[-50:] in each for each in passages) for word in text.split())
        assert sum(map(len, passages)) <= 1.5 * len(text)

    check()


@with_random_vectors
def test_another_model_is_refused_until_all_is_embedded_again(mcp, base, log):
    base.save(NOTES)
    mcp._server.embedder = None
    assert (
        base.attempt(lambda k: k.search("x")).error
        and base.attempt(lambda k: k.ingest(NOTES)).error
    )
    assert "flask mcp knowledge reembed" in log.text
    assert "Embedded 3 passages" in base.cli("reembed").output
    assert titles(base.find("a storm held up the plane"))[0] == "Travel"


FILES = {
    "/a.pdf": httpx2.Response(200, content=pdf("The tenant pays for heating.")),
    "/text": httpx2.Response(
        200,
        content="\ufeffGrüße\r\n".encode("utf-16-le"),
        headers={"content-type": "Text/Plain; charset=UTF-16LE"},
    ),
    "/kept.pdf": httpx2.Response(200, content=b"never read"),
    "/corrupt.pdf": httpx2.Response(200, content=b"%PDF-1.4 and then nothing"),
    "/huge.pdf": httpx2.Response(200, content=bytes(10_001)),
    "/photo.png": httpx2.Response(200, content=bytes(range(256))),
    "/gone": httpx2.Response(404),
    "/busy": httpx2.Response(503),
}


@with_random_vectors
def test_each_file_has_its_own_outcome(base):
    base.save(
        [
            {
                "title": path,
                "file_url": f"https://files.example{path}",
                "capture_only": "kept" in path,
            }
            for path in FILES
        ]
    )
    assert titles(base.find("kept"))[0] == "/kept.pdf"
    assert base.process(lambda request: FILES[request.url.path]) == {
        "ready": 3,
        "failed": 4,
        "pending": 1,
    }
    saved = {
        each["title"]: each
        for each in map(json.loads, base.cli("export", "--user", "ann").output.splitlines())
    }
    assert [saved[path]["text"] for path in ("/a.pdf", "/text", "/kept.pdf")] == [
        "The tenant pays for heating.",
        "Grüße",
        "",
    ]
    assert base64.b64decode(saved["/kept.pdf"]["file"]) == b"never read"
    for path, cause in {
        "/corrupt.pdf": "PDF",
        "/huge.pdf": "larger",
        "/photo.png": "image/png",
        "/gone": "404",
    }.items():
        assert saved[path]["status"] == "failed" and cause in saved[path]["error"]
    assert titles(base.find("heating"))[0] == "/a.pdf"


@with_random_vectors
@with_both_drivers
def test_a_capture_is_read_from_its_stored_bytes_and_hits_have_pages(base):
    file, report = pdf("Intro", "", "The boiler is broken."), "https://files.example/report"
    (id,) = base.save([{"title": "R", "file_url": report, "capture_only": True}])["ids"]
    assert base.find("R")[0]["status"] == "pending"
    assert base.attempt(lambda k: k.get_file(id)).error["code"] == "NOT_FOUND"
    base.process(lambda request: httpx2.Response(200, content=file))
    for expired in (httpx2.Response(200, text="This link has expired."), httpx2.Response(403)):
        base.save([{"title": "R", "file_url": report}])
        assert base.process(lambda request, answer=expired: answer)["ready"] == 1
        (hit,) = base.find("boiler")
        assert (hit["passage"], hit["page"], hit["status"]) == ("The boiler is broken.", 3, "ready")
    warning = base.listed()[0]["warning"]
    assert "may be scans: 2." in warning and "stored copy" in warning
    assert base.run(lambda k: k.get_file(id).content == file)
    assert base.attempt(lambda k: k.get_file(id), user="bob").error["code"] == "NOT_FOUND"


@with_random_vectors
def test_an_outage_is_not_the_documents_fault(mcp, base, db, log):
    base.save([{"title": "a", "file_url": f"https://files.example/{n}.txt"} for n in range(2)])
    waiting, fetched = {"ready": 0, "failed": 0, "pending": 2}, []

    def no_network(request):
        raise httpx2.ConnectError("down")

    def fetch(request):
        fetched.append(request)
        return httpx2.Response(200, text="words")

    def no_embedder(texts):
        raise RuntimeError("key sk-1 was refused")

    assert [base.process(no_network) for _ in range(6)] == [waiting] * 6
    mcp._server.embedder = ("random", no_embedder)
    assert [base.process(fetch) for _ in range(6)] == [waiting] * 6
    mcp._server.embedder = ("random", lambda texts: [[1.0] for _ in texts])
    assert base.process(fetch) == waiting and "1 dimensions, not 16" in log.text
    assert "sk-1" in log.text and "sk-1" not in base.listed()[0]["error"]
    mcp._server.embedder = ("random", random_vectors)
    assert base.process(fetch)["ready"] == len(fetched) == 2
    base.save([{"title": "gone", "file_url": "https://files.example/gone"}])
    db("UPDATE flask_mcp_documents SET failing_since = now() - interval '8 days'")
    assert base.process(no_network)["failed"] == 1


@with_random_vectors
def test_what_there_is_no_time_for_is_saved_and_indexed_later(base, monkeypatch):
    base.save([{"title": "Long", "text": "Many words. " * 5000 + "Zanzibar"}])
    clock = iter([0, 0, 1000])
    monkeypatch.setattr(saving, "monotonic", lambda: next(clock))
    base.save(NOTES[:2])
    assert sorted(titles(base.listed(status="pending"))) == ["Long", "Money"]
    assert base.find("long")[0]["status"] == "pending"
    assert base.process(None) == {"ready": 2, "failed": 0, "pending": 0}
    assert base.find("zanzibar")[0]["passage"].endswith("Zanzibar")
    assert titles(base.find("revenue"))[0] == "Money"


@with_random_vectors
def test_a_file_at_a_private_address_is_not_fetched(base, db, monkeypatch):
    monkeypatch.setattr(network, "resolve", lambda host, port: ["127.0.0.1"])
    base.save([{"title": "a", "audio_url": "http://files.example:1/a"}])
    assert base.cli("process").output.endswith("0 ready, 1 failed, 0 pending\n")
    assert db("SELECT mime_type, error LIKE '%may not reach%' FROM flask_mcp_documents") == [
        ("audio/mpeg", True)
    ]


@with_random_vectors
@with_both_drivers
def test_parallel_runs_share_the_work_and_a_newer_save_wins(base, db):
    base.save([{"title": "a", "file_url": f"https://files.example/{n}.txt"} for n in range(12)])
    fetched, both = [], threading.Barrier(2)

    def fetch(request):
        fetched.append(request.url.path)
        if len(fetched) <= 2 and both.wait(30):
            base.save([{"title": "newer", "file_url": str(request.url), "capture_only": True}])
        return httpx2.Response(200, text="words")

    with ThreadPoolExecutor(2) as pool:
        counts = list(pool.map(base.process, [fetch] * 2))
    base.process(fetch)
    assert len(fetched) == 13 and sum(each["ready"] for each in counts) >= 11
    assert db(
        "SELECT title, file_text, count(*) FROM flask_mcp_documents GROUP BY 1, 2 ORDER BY 1"
    ) == [("a", "words", 11), ("newer", None, 1)]


@with_random_vectors
@with_both_drivers
def test_the_commands_reach_one_user_only(base, db):
    (
        base.save([{**NOTES[0], "feed": {"key": 1, "name": "F"}}], user="7@a"),
        base.save(NOTES, user="7@b"),
    )
    assert "Pets" in base.cli("search", "puppy", "--user", "7", "--tenant", "a").output
    assert base.cli("delete", "--user", "7", "--tenant", "a", input="n").exit_code == 1
    assert (
        base.cli("delete", "--user", "7", "--tenant", "a", "--yes").output
        == "Deleted 1 documents.\n"
    )
    assert (
        base.find("x", "7@a"),
        len(base.find("x", "7@b")),
        db("SELECT * FROM flask_mcp_feeds"),
    ) == ([], 3, [])


APP = "tests.apps.reading_room:app"


@pytest.fixture
def room(db, tmp_path, request):
    env = {
        "FLASK_MCP_DATABASE_URL": db.url,
        "FILES": str(tmp_path),
        "FLASK_MCP_KNOWLEDGE_BACKGROUND": json.dumps(getattr(request, "param", False)),
        "FLASK_MCP_SPEECH_MODEL": "openai/whisper-tiny",
    }
    flask(APP, "mcp", "db", "upgrade", env=env, check=True)
    with gunicorn(APP, "-k gevent", **env, FLASK_MCP_TIMEOUT="120") as server:
        yield Wire(server.url), env


@pytest.mark.slow
def test_inference_does_not_stall_the_worker(room, db):
    wire, _ = room
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(
            wire.call, "library__save_text", title="Long", text="Many words. " * 2000
        )
        # Between the delete of the old passages and the insert of the new, the model is at work.
        embedding = "state = 'idle in transaction' AND query LIKE 'DELETE FROM flask_mcp_passages%'"
        eventually(lambda: db.backends(embedding))
        assert wire.tools() and db.backends(embedding)
        assert saving.result().value["ingested"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("room", [True], ids=["in the background"], indirect=True)
def test_a_file_and_a_long_text_become_searchable_with_nothing_else_running(room, db, tmp_path):
    wire, _ = room
    (tmp_path / "a.pdf").write_bytes(pdf("The tenant pays for heating."))
    wire.call("library__save_file", title="Lease", url="https://files.example/a.pdf")
    wire.call("library__save_text", title="Long", text=f"Start.{' ' * 60_000}Zanzibar")
    ready = "SELECT count(*) FROM flask_mcp_documents WHERE status = 'ready'"
    eventually(lambda: db.value(ready) == 2, 120)
    for query, title in {"heating": "Lease", "zanzibar": "Long"}.items():
        hit = wire.call("library__search", query=query).value["hits"][0]
        assert hit["title"] == title and query in hit["passage"].lower()
    wire.call("library__forget", document_id=hit["document_id"])
    assert titles(wire.call("library__browse").value["documents"]) == ["Lease"]


@pytest.mark.slow
def test_with_celery_its_workers_process_the_files(db, tmp_path):
    port, files = free_port(), tmp_path / "files"
    env = {"FLASK_MCP_DATABASE_URL": db.url, "BROKER": f"redis://127.0.0.1:{port}"}
    flask(APP, "mcp", "db", "upgrade", env=env, check=True)
    files.mkdir()
    (files / "a.pdf").write_bytes(pdf("The tenant pays for heating."))
    # The web worker is not told where the files are, so it could not read them.
    with (
        redis(port, tmp_path),
        gunicorn(APP, "-k gevent", **env, FLASK_MCP_TIMEOUT="120") as web,
        celery_workers("tests.apps.reading_room:celery", port, env | {"FILES": str(files)}),
    ):
        wire = Wire(web.url)
        assert wire.call("library__save_file", title="A", url="https://files.example/a.pdf").value
        eventually(lambda: db("SELECT 1 FROM flask_mcp_documents WHERE status = 'ready'"), 120)
        (hit,) = wire.call("library__search", query="heating").value["hits"]
        assert hit["passage"] == "The tenant pays for heating."


@pytest.mark.slow
def test_a_killed_run_leaves_its_file_to_the_next(room, db, tmp_path):
    wire, env = room
    os.mkfifo(tmp_path / "a.pdf")  # Reading it waits for ever.
    wire.call("library__save_file", title="A", url="https://files.example/a.pdf")
    command = [sys.executable, "-m", "flask", "--app", APP, "process"]
    with subprocess.Popen(command, env=environment(**env)) as run:
        eventually(lambda: db("SELECT 1 FROM flask_mcp_documents WHERE attempts = 1"))
        run.send_signal(signal.SIGKILL)
    (tmp_path / "a.pdf").unlink()
    (tmp_path / "a.pdf").write_bytes(pdf("At last."))
    assert json.loads(flask(APP, "process", env=env).stdout)["ready"] == 1


@pytest.mark.slow
def test_the_example_finds_text_a_pdf_and_speech_by_paraphrase(room, tmp_path):
    wire, env = room
    (tmp_path / "a.pdf").write_bytes(
        pdf("The tenant must pay the landlord on the first day of each month.")
    )
    (tmp_path / "b.wav").write_bytes(
        speech("The doctor said that you should drink more water and sleep longer.")
    )
    (tmp_path / "c.mp3").write_bytes(b"no sound at all")
    wire.call("library__save_text", title="One", text=NOTES[0]["text"])
    for title, name in (("Two", "a.pdf"), ("Three", "b.wav"), ("Four", "c.mp3")):
        wire.call("library__save_file", title=title, url=f"https://files.example/{name}")
    run = flask(APP, "process", env=env)
    assert run.stdout == '{"ready": 2, "failed": 1, "pending": 0}\n', run.stderr
    queries = {
        "One": "a dog ruins the couch",
        "Two": "when is the rent due",
        "Three": "medical advice about rest",
    }
    for title, query in queries.items():
        hit = wire.call("library__search", query=query).value["hits"][0]
        assert hit["title"] == title
        assert wire.as_user("bob").call("library__search", query=query).value == {"hits": []}
        assert wire.as_user("bob").call("library__read", document_id=hit["document_id"]).error
