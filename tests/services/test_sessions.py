"""A SQLAlchemy session as the tool's transaction."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from flask import Flask, g
from flask_sqlalchemy import SQLAlchemy
from pydantic import create_model
from sqlalchemy import orm

from flask_mcp import MCP, Context, ToolError
from tests.support.wire import Wire
from tests.support.workbench import upgrade

Base = orm.declarative_base()


class Person(Base):
    __tablename__ = "people"
    id = sa.Column(sa.Text, primary_key=True)
    notes = orm.relationship("Note")


class Note(Base):
    __tablename__ = "notes"
    id = sa.Column(sa.Integer, primary_key=True)
    owner = sa.Column(sa.ForeignKey("people.id"))
    text = sa.Column(sa.Text, unique=True)


def build(db, kind, pool_size=1):
    """A pool of one connection also shows that no call holds two."""
    app, pool = Flask("x"), {"pool_size": pool_size, "max_overflow": 0, "pool_timeout": 5}
    if kind == "flask-sqlalchemy":
        app.config.update(SQLALCHEMY_DATABASE_URI=db.sqlalchemy_url, SQLALCHEMY_ENGINE_OPTIONS=pool)
        session = SQLAlchemy(app).session
    else:
        session = orm.scoped_session(orm.sessionmaker(sa.create_engine(db.sqlalchemy_url, **pool)))
        app.teardown_appcontext(lambda error: session.remove())
    with app.app_context():
        Base.metadata.create_all(session.get_bind())
    db("INSERT INTO people VALUES ('ann'), ('bob')")
    mcp, names = MCP(app, session=session), map(str, range(99))
    mcp.token_loader(lambda token: session.get(Person, token.removeprefix("token-of-")))

    def run(body, user="ann", mutating=True, **options):
        def tool(ctx: Context, key: str = "1"):
            return body(ctx)

        mcp.tool(tool, name=(name := next(names)), description="T.", mutating=mutating, **options)
        return Wire(app).as_user(user).call(name)

    return SimpleNamespace(mcp=mcp, flask=app, session=session, run=run)


@pytest.fixture(params=["flask-sqlalchemy", "plain"])
def kind(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def stream(request):
    return request.param


def texts(db):
    return sorted(text for (text,) in db("SELECT text FROM notes"))


def test_halfway_commits_are_undone_and_listeners_wait_for_the_real_one(db, kind, stream):
    app, heard = build(db, kind), []
    session = app.session
    sa.event.listen(session, "after_commit", lambda _: heard.append(texts(db)))

    def body(ctx, fail):
        session.add(Note(text="a"))
        session.commit()
        session.remove()
        with session.begin():
            session.add(Note(text="b"))
        ctx.db.execute("INSERT INTO notes (text) SELECT 'saw ' || count(*) FROM notes")
        session.add(last := Note(text="c"))
        if fail:
            raise ToolError("No.")
        return last

    assert app.run(lambda ctx: body(ctx, True), stream=stream).error["message"] == "No."
    assert texts(db) == heard == []
    output = create_model("Saved", id=(int, ...))
    assert app.run(lambda ctx: body(ctx, False), stream=stream, output=output).value["id"]
    assert heard == [texts(db)] * 3 == [["a", "b", "c", "saw 2"]] * 3


def test_a_caught_integrity_error_keeps_what_was_committed(db, kind):
    app = build(db, kind)

    def body(ctx):
        for text in "aab":
            try:
                app.session.add(Note(text=text))
                app.session.commit()
            except sa.exc.IntegrityError:
                app.session.rollback()
        with pytest.raises(sa.exc.IntegrityError), app.session.begin_nested():
            app.session.add(Note(text="b"))

    assert app.run(body).value == "null" and texts(db) == ["a", "b"]


def test_a_read_only_tool_cannot_write_through_the_session(db, kind, stream, log):
    app = build(db, kind)
    assert app.run(lambda ctx: app.session.add(Note(text="a")), mutating=False, stream=stream).error
    assert "mutating=True" in log.text and texts(db) == []


def test_nothing_that_the_loader_saw_gets_past_row_level_security(db, kind, stream):
    app, kept = build(db, kind), []
    db(
        """INSERT INTO notes VALUES (1, 'ann', 'mine'), (2, 'bob', 'private');
        ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON notes USING (owner = current_setting('app.user'));
        GRANT ALL ON notes, people TO pg_monitor"""
    )
    upgrade(db.url)

    @app.mcp.token_loader
    def load_too_much(token):
        kept.append(app.session.get(Note, 2))
        return app.session.get(Person, "ann")

    @app.mcp.on_begin
    def become(connection, user):
        connection.execute(
            "SELECT set_config('app.user', %s, true); SET LOCAL ROLE pg_monitor", [user.id]
        )

    def body(ctx):
        app.session.commit()
        return [app.session.get(Note, 2), [note.text for note in app.session.query(Note)]]

    assert app.run(body, stream=stream, idempotency_key="key").value == '[null,["mine"]]'


def test_overlapping_users_each_see_their_own_lazy_attributes(db, kind, stream):
    app, both = build(db, kind, pool_size=2), threading.Barrier(2)
    db("INSERT INTO notes VALUES (1, 'ann', 'of ann'), (2, 'bob', 'of bob')")

    def read(user):
        return app.run(
            lambda ctx: both.wait(30) * "" + ctx.user.notes[0].text, user, stream=stream
        ).value

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(read, ["ann", "bob"])) == ["of ann", "of bob"]


def test_an_exposed_view_leaves_the_user_usable_for_the_outer_request(db, kind):
    app = build(db, kind)

    @app.flask.post("/notes")
    def add_note():
        """Add a note."""
        app.session.add(Note(text="committed", owner=g.mcp_user.id))
        app.session.commit()
        app.session.add(Note(text="left for teardown to drop"))
        return "", 204

    app.flask.after_request(
        lambda response: response.headers.add("X-User", g.mcp_user.id) or response
    )
    app.mcp.expose("add_note")
    answer = Wire(app.flask).call("add_note")
    assert (answer.value, answer.headers["X-User"], texts(db)) == ("Done.", "ann", ["committed"])
