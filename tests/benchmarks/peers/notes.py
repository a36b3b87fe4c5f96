"""An ordinary app: a token that is looked up through the ORM, a GET of twenty rows, and a POST."""

import logging
import os
from datetime import datetime
from functools import wraps

from flask import Flask, abort, request
from flask_login import LoginManager, UserMixin, current_user, login_required
from flask_sqlalchemy import SQLAlchemy
from pydantic import BaseModel

TOKEN = "a-token-of-the-usual-length-0123456789"

app = Flask(__name__)
url = os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg2:")
app.config.update(SQLALCHEMY_DATABASE_URI=url, SECRET_KEY="a key for benchmarks")
db, login = SQLAlchemy(app), LoginManager(app)


class Author(UserMixin, db.Model):
    id = db.Column(db.Integer, primary_key=True)
    token = db.Column(db.Text, unique=True)


class Note(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    author_id = db.Column(db.ForeignKey(Author.id), index=True)
    title = db.Column(db.Text)
    text = db.Column(db.Text)
    written = db.Column(db.DateTime, default=datetime(2026, 1, 1))

    def to_dict(self):
        written = self.written.isoformat()
        return {"id": self.id, "title": self.title, "text": self.text, "written": written}


class NewNote(BaseModel):
    title: str


def author_with(token):
    return db.session.scalar(db.select(Author).filter_by(token=token))


def first_notes(author):
    return db.select(Note).filter_by(author_id=author.id).order_by(Note.id).limit(20)


def page_of(notes):
    return {"notes": [note.to_dict() for note in notes]}


def new_note(author, title):
    db.session.add(note := Note(author_id=author.id, title=title, text=""))
    db.session.commit()
    return {"title": note.title}


def token_required(view):
    """As many apps have it. It can't know that the token was looked up for the call already."""

    @wraps(view)
    def guarded():
        return view(author_with(request.authorization.token) or abort(401))

    return guarded


login.request_loader(lambda request: author_with(request.authorization.token))
login.user_loader(lambda id: db.session.get(Author, int(id)))


@app.get("/notes")
@login_required
def list_notes():
    return page_of(db.session.scalars(first_notes(current_user)))


@app.get("/guarded")
@token_required
def list_guarded(author):
    return page_of(db.session.scalars(first_notes(author)))


@app.post("/notes")
@login_required
def add_note():
    return new_note(current_user, request.json["title"])


def fill():
    with app.app_context():
        db.create_all()
        db.session.add(Author(id=1, token=TOKEN))
        db.session.flush()
        db.session.add_all(Note(author_id=1, title=f"note {n}", text="a" * 80) for n in range(20))
        db.session.commit()


def bare():
    """The least that can answer a call: no view, no checks, and queries that overlap."""
    import msgspec

    from flask_mcp.services.database.drivers.psycopg2_waits import install_wait_callback

    install_wait_callback(app.logger)

    @app.post("/mcp")
    def answer():
        message, author = request.get_json(), author_with(request.authorization.token)
        if message["params"]["name"] == "add_note":
            value = new_note(author, **message["params"]["arguments"])
        else:
            value = page_of(db.session.scalars(first_notes(author)))
        text = {"type": "text", "text": msgspec.json.encode(value).decode()}
        result = {"content": [text], "structuredContent": value}
        reply = msgspec.json.encode({"jsonrpc": "2.0", "id": message["id"], "result": result})
        return reply, {"Content-Type": "application/json"}

    return app


def exposed():
    from flask_mcp import MCP

    logging.basicConfig(level=logging.WARNING)
    mcp = MCP(app)
    mcp.token_loader(author_with)
    mcp.expose("list_notes")
    mcp.expose("list_guarded")
    mcp.expose("add_note", input=NewNote)
    return app


def with_login_and_log():
    from flask_mcp import MCP, Context, OAuthServer

    logging.basicConfig(level=logging.WARNING)
    app.config["MCP_CALL_LOG"] = True
    login.login_view = "/login"
    mcp = MCP(app, oauth=OAuthServer())

    @mcp.tool
    def list_notes(ctx: Context):
        """List the user's notes."""
        return page_of(db.session.scalars(first_notes(ctx.user)))

    return app
