"""Old Flask stacks, and their views as tools."""

import hashlib

import pytest
from flask import Flask, abort, g, redirect, request, session
from flask.views import MethodView
from flask_compress import Compress
from flask_cors import CORS
from flask_login import LoginManager, current_user, login_required, login_user
from flask_wtf import CSRFProtect
from pydantic import BaseModel
from werkzeug.middleware.proxy_fix import ProxyFix

from flask_mcp import User, current_context
from tests.support.processes import flask, gunicorn
from tests.support.wire import Wire


@pytest.fixture(params=["before", "after"])
def order(request):
    return request.param


@pytest.fixture
def app(order, mcp, db):
    """The usual extensions, set up before ours or after it."""
    app = Flask("old")
    app.config.update(SECRET_KEY="a key for tests", MCP_DATABASE_URL=db.url, COMPRESS_MIN_SIZE=1)
    app.config["MCP_ALLOWED_ORIGINS"] = ["https://app.example"]
    if order == "after":
        mcp.init_app(app)
    CSRFProtect(app), CORS(app), Compress(app)
    app.wsgi_app = ProxyFix(app.wsgi_app, x_proto=1, x_host=1, x_prefix=1)
    manager = LoginManager(app)
    manager.login_view = "front_door"
    manager.user_loader(User)
    app.add_url_rule("/enter", "front_door", lambda: str(login_user(User("cookie"), remember=True)))

    @app.before_request
    def demand_a_login():
        if request.endpoint != "front_door":
            session["visits"] = session.get("visits", 0) + 1
            if not current_user.is_authenticated or current_user.id == "expired":
                return redirect("/enter")
            if current_user.id == "banned":
                abort(403)
            g.tenant = f"of {current_user.id}"
        return None

    if order == "before":
        mcp.init_app(app)
    return app


@pytest.fixture
def wire(app):
    wire = Wire(app)
    wire.headers |= {
        "X-Forwarded-Proto": "https",
        "X-Forwarded-Host": "shop.example",
        "X-Forwarded-Prefix": "/shop",
    }
    return wire


@pytest.mark.parametrize("stream", [False, True])
def test_the_token_alone_decides_and_no_cookie_is_set(mcp, app, wire, stream):
    mcp.tool(
        lambda: f"{current_user.id} {g.tenant} {session.get('_user_id')}",
        name="who",
        description="T.",
        stream=stream,
    )
    cookies = app.test_client().get("/enter").headers.getlist("Set-Cookie")
    wire.headers |= {
        "Cookie": "; ".join(each.partition(";")[0] for each in cookies),
        "Origin": "https://app.example",
    }
    answer = wire.call("who")
    assert answer.value == "ann of ann None" and "Set-Cookie" not in answer.headers
    assert answer.headers.getlist("Access-Control-Allow-Origin") == ["https://app.example"]
    wire.headers["Authorization"] = None
    assert (wire.call("who").status, wire.send(method="OPTIONS").status) == (401, 204)


@pytest.mark.parametrize(("user", "status"), [("expired", 401), ("banned", 403)])
def test_a_refusal_by_the_apps_own_hook_is_json_rpc(wire, user, status):
    answer = wire.as_user(user).request("tools/list")
    assert (answer.status, answer.json["id"]) == (status, 1) and "Location" not in answer.headers


class Paging(BaseModel):
    page: int = 1
    tags: list[str] = []


class Change(BaseModel):
    name: str | None = None
    status: int = 200


@pytest.fixture
def views(mcp, app, wire):
    @app.get("/users/<name>/<any(a, b):kind>/<int:n>")
    @login_required
    def show(name, kind, n):
        """Show something.

        :param n: Which one.
        """
        seen = {"url": request.url, "user": mcp.authenticate().id, "tenant": g.tenant}
        return {**seen, "fresh": g.setdefault("name", name) == name}

    class Things(MethodView):
        def post(self):
            """Add a thing."""
            current_context.db.execute("INSERT INTO things VALUES (%s)", [request.json["name"]])
            current_context.db.commit()
            status = request.json["status"]
            if status == 599:
                raise RuntimeError("private")
            return {"why": "private" if status >= 500 else "because"}, status

        def patch(self):
            """Change a thing."""
            return request.json

    app.add_url_rule("/things", view_func=Things.as_view("things"))
    app.add_url_rule("/files/admin", "admin", lambda: "private")
    app.add_url_rule("/files/<path:name>", "file", lambda name: name)
    app.add_url_rule("/members", "members", lambda: redirect("/shop/enter?next=x"))
    mcp.expose("show", input=Paging)
    mcp.expose("things", name="add", method="POST", input=Change, atomic=True)
    mcp.expose("things", name="change", method="PATCH", input=Change)
    mcp.expose("file", description="Read a file.")
    mcp.expose("members", description="For members.")
    return wire


def test_a_view_describes_itself(views):
    tools = views.tools()
    assert list(tools) == ["show", "add", "change", "file", "members"]
    fields = tools["show"]["inputSchema"]["properties"]
    assert fields["n"] == {"type": "integer", "minimum": 0, "description": "Which one."}
    assert fields["kind"]["enum"] == ["a", "b"] and "page" in fields
    assert [tools[name]["description"] for name in ("show", "add")] == [
        "Show something.",
        "Add a thing.",
    ]
    assert tools["show"]["annotations"]["readOnlyHint"] and tools["add"]["annotations"] == {
        "readOnlyHint": False
    }


def test_a_view_runs_as_the_caller_at_the_callers_host(app, views):
    app.before_request(lambda: setattr(g, "name", "outer") if "mcp" in request.path else None)
    assert views.call("show", name="a b?#", kind="a", n=1, tags=["x&y", "z"]).value == {
        "url": "https://shop.example/shop/users/a%20b%3F%23/a/1?page=1&tags=x%26y&tags=z",
        "user": "ann",
        "tenant": "of ann",
        "fresh": True,
    }
    assert views.call("change", name=None).value == {"name": None}
    assert views.call("members").error["code"] == "UNAUTHORIZED"


def test_an_atomic_views_failure_rolls_back_and_csrf_still_guards_it_for_browsers(app, views, db):
    assert views.call("add", name="kept").value == {"why": "because"}
    conflict = views.call("add", name="a", status=409).error
    assert (conflict["code"], conflict["details"]) == ("CONFLICT", {"why": "because"})
    for status in (500, 599):
        error = views.call("add", name="b", status=status).error
        assert error["code"] == "INTERNAL_ERROR" and "private" not in str(error)
    assert db("SELECT * FROM things") == [("kept",)]
    browser = app.test_client()
    browser.get("/enter")
    assert b"CSRF" in browser.post("/things", json={}).data


def test_arguments_cannot_alter_the_path(views):
    assert views.call("file", name="a/b.txt").value == "a/b.txt"
    for name in ("admin", "../files/admin", "a/../admin", "", "/admin"):
        assert views.call("file", name=name).error["code"] == "INVALID_PARAMS", name
    assert views.call("show", name="x/a/1", kind="a", n=1).error["code"] == "INVALID_PARAMS"


def test_the_legacy_example(db):
    env = {
        "FLASK_SECRET_KEY": "a key for tests",
        "FLASK_SQLALCHEMY_DATABASE_URI": db.sqlalchemy_url,
    }
    flask("legacy", "shell", input="db.create_all()", env=env, check=True)
    for id, name in enumerate(("ann", "bob")):
        db(
            "INSERT INTO account VALUES (%s, %s)",
            id,
            hashlib.sha256(f"token-of-{name}".encode()).hexdigest(),
        )
    with gunicorn("legacy:app", **env) as server:
        ann = Wire(server.url)
        assert ann.call("open_ticket", subject="Help").value == {
            "redirected_to": "/tickets/1",
            "messages": ["Thank you."],
        }
        assert ann.as_user("bob").call("show_ticket", ticket_id=1).error["code"] == "FORBIDDEN"
        assert ann.call("close_tickets", ticket_ids=[1, 2]).error["code"] == "NOT_FOUND"
        assert ann.call("show_ticket", ticket_id=1).value == {
            "id": 1,
            "subject": "Help",
            "is_open": True,
        }
        assert ann.call("close_tickets", ticket_ids=[1]).value == "Closed."
        assert db("SELECT is_open FROM ticket") == [(False,)]
