"""A Flask-Login app to which people connect an agent by logging in.

flask --app journal add-user ann@example.com
flask --app journal mcp db upgrade
flask --app journal run
"""

import os

import click
from flask import Flask, redirect, render_template_string, request, url_for
from flask_login import LoginManager, UserMixin, current_user, login_required, login_user
from flask_sqlalchemy import SQLAlchemy
from flask_wtf import CSRFProtect
from werkzeug.security import check_password_hash, generate_password_hash

from flask_mcp import MCP, OAuthServer

app = Flask(__name__)
app.config["SECRET_KEY"] = os.environ["SECRET_KEY"]
app.config["SQLALCHEMY_DATABASE_URI"] = os.environ.get("DATABASE_URL", "sqlite:///journal.db")
db = SQLAlchemy(app)
CSRFProtect(app)
logins = LoginManager(app)
logins.login_view = "login"

LOGIN_PAGE = """<!doctype html><title>Log in</title>
<form method="post">
  <input type="hidden" name="csrf_token" value="{{ csrf_token() }}">
  <label>Email <input name="email"></label>
  <label>Password <input name="password" type="password"></label>
  <button name="login">Log in</button>
</form>"""


class Writer(UserMixin, db.Model):
    id = db.Column(db.Integer, primary_key=True)
    email = db.Column(db.Text, unique=True, nullable=False)
    password_hash = db.Column(db.Text, nullable=False)
    scopes = ("entries:write",)


class Entry(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    writer_id = db.Column(db.ForeignKey(Writer.id), nullable=False)
    text = db.Column(db.Text, nullable=False)


@logins.user_loader
def load_writer(writer_id: str) -> Writer | None:
    return db.session.get(Writer, int(writer_id))


@app.route("/login", methods=["GET", "POST"])
def login():
    writer = db.session.scalar(db.select(Writer).filter_by(email=request.form.get("email")))
    if writer is None or not check_password_hash(writer.password_hash, request.form["password"]):
        return render_template_string(LOGIN_PAGE)
    login_user(writer)
    back_to = request.args.get("next", "")  # Only to our own pages, never to another site.
    return redirect(back_to if back_to.startswith(f"{request.root_path}/mcp/") else url_for("home"))


@app.get("/")
@login_required
def home():
    return redirect(url_for("mcp_Journal.agents"))


@app.cli.command()
@click.argument("email")
@click.password_option()
def add_user(email: str, password: str) -> None:
    db.create_all()
    db.session.add(Writer(email=email, password_hash=generate_password_hash(password)))
    db.session.commit()


oauth = OAuthServer(scopes={"entries:write": "Write new entries"})
mcp = MCP(app, name="Journal", oauth=oauth)


@mcp.tool
def read_entries() -> list[str]:
    """Read the user's journal."""
    mine = db.select(Entry.text).filter_by(writer_id=current_user.id).order_by(Entry.id)
    return list(db.session.scalars(mine))


@mcp.tool(mutating=True, scopes=["entries:write"])
def write_entry(text: str) -> str:
    """Add an entry to the user's journal."""
    db.session.add(Entry(writer_id=current_user.id, text=text))
    return "Written."
