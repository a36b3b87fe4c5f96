"""An exposed view does what it does over HTTP, and the agent learns what that was."""

import base64
import itertools
import json
from decimal import Decimal

import pytest
import sqlalchemy as sa
from flask import (
    Blueprint,
    Flask,
    Response,
    abort,
    flash,
    g,
    redirect,
    render_template_string,
    request,
    send_file,
    stream_with_context,
)
from flask_sqlalchemy import SQLAlchemy
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr
from werkzeug.routing import BaseConverter

from flask_mcp import MCP, current_context
from tests.support.wire import Wire

DATABASES = pytest.mark.parametrize("driver", ["psycopg2", "sqlite"])


@pytest.fixture
def app(mcp):
    app = Flask("host")
    app.secret_key = "a key for tests"
    mcp.init_app(app)
    return app


@pytest.fixture
def call(mcp, app):
    """Expose a function as the app's one view, and call it."""

    def call(view, rule="/view", method="GET", options=(), /, **arguments):
        app.add_url_rule(rule, "view", view, methods=[method])
        mcp.expose("view", **dict(options))
        return Wire(app).call("view", **arguments)

    return call


def echo(**variables):
    return {
        "path": variables,
        "query": request.args.to_dict(flat=False),
        "json": request.get_json(silent=True),
        "form": request.form.to_dict(flat=False),
    }


@pytest.fixture
def site(store):
    """Its hook notes each visit of a user, whom the token loader found in the same session."""
    app = Flask("site")
    app.config["SQLALCHEMY_DATABASE_URI"] = store.url_for("psycopg2").replace(
        "postgresql://", "postgresql+psycopg2://"
    )
    db = app.db = SQLAlchemy(app)

    class Member(db.Model):
        id = db.Column(db.Integer, primary_key=True)
        last_seen = db.Column(db.String(99))

    app.add = lambda name: db.session.execute(
        sa.text("INSERT INTO things VALUES (:n)"), {"n": name}
    )
    app.mcp = MCP(app)
    app.mcp.token_loader(lambda token: db.session.get(Member, 1))
    app.mcp.user_loader(lambda id, tenant: db.session.get(Member, id))

    @app.before_request
    def note_the_visit():
        g.mcp_user.last_seen = request.path
        db.session.commit()

    app.after_request(lambda response: response.headers.set("X-User", g.mcp_user.id) or response)
    with app.app_context():
        db.create_all()
        store("INSERT INTO member VALUES (1, NULL)")
        engine = db.engine
    yield app
    engine.dispose()


def things(store):
    return sorted(name for (name,) in store("SELECT name FROM things"))


@DATABASES
@pytest.mark.parametrize("status", [200, 404])
def test_hooks_may_write_on_a_get(site, store, status):
    pages = Blueprint("pages", __name__)
    pages.add_url_rule(
        "/page", "page", lambda: {"id": g.mcp_user.id} if status == 200 else abort(404)
    )
    pages.before_request(lambda: site.add("before") and None)
    pages.after_request(lambda response: site.add("after") and response)
    pages.teardown_request(lambda error: site.add("teardown") and site.db.session.commit())
    site.register_blueprint(pages)
    site.mcp.expose("pages.page")
    answer = Wire(site).call("pages_page")
    assert answer.value == {"id": 1} if status == 200 else "committed" not in answer.error
    assert things(store) == ["after", "before", "teardown"] and answer.headers["X-User"] == "1"
    assert store("SELECT last_seen FROM member") == [("/page",)]


@DATABASES
@pytest.mark.parametrize("how", ["commit", "left to a hook", "stream", "second connection"])
def test_the_body_of_a_get_may_not_write_unless_it_is_mutating(site, store, log, how):
    @site.get("/count")
    def count():
        if how == "stream":
            return stream_with_context(site.add("x") and "ok" for _ in "1")
        if how == "second connection":
            with site.db.engine.begin() as other:
                other.execute(sa.text("INSERT INTO things VALUES ('x')"))
        else:
            g.mcp_user.last_seen = "x"
        if how == "commit":
            site.db.session.commit()
        return "ok"

    def written():
        return store("SELECT name FROM things UNION SELECT last_seen FROM member").count(("x",))

    site.after_request(lambda response: site.db.session.commit() or response)
    site.mcp.expose("count")
    site.mcp.expose("count", name="counting", mutating=True)
    error = Wire(site).call("count").error
    assert (error["code"], "committed" in error, written()) == ("INTERNAL_ERROR", False, 0)
    assert "mutating=True" in log.text
    assert Wire(site).call("counting").value == "ok" and written() == 1


def test_what_a_hook_sets_holds_in_the_view_and_after_it(site):
    def tenant():
        return site.db.session.scalar(sa.text("SELECT current_setting('app.tenant', true)"))

    seen, pages = [], Blueprint("pages", __name__)
    pages.before_request(
        lambda: site.db.session.execute(sa.text("SET LOCAL app.tenant = 'a'")) and None
    )
    pages.after_request(lambda response: seen.append(tenant()) or response)

    @pages.get("/page")
    def page():
        current_context.on_commit(lambda: seen.append("called back"))
        return tenant()

    site.register_blueprint(pages)
    site.mcp.expose_blueprint("pages")
    assert Wire(site).call("pages_page").value == "a" and seen == ["a", "called back"]


@DATABASES
@pytest.mark.parametrize("options", [{}, {"atomic": True}, {"idempotency_key": "key"}])
def test_commits_are_real_unless_the_tool_is_atomic(site, store, options):
    @site.post("/try")
    def attempt():
        site.add("failed attempt")
        site.db.session.commit()
        abort(403)

    site.add_url_rule("/no", "refuse", lambda: abort(403), methods=["POST"])
    site.mcp.expose("attempt", **options)
    site.mcp.expose("refuse")
    site.test_cli_runner().invoke(args="mcp db upgrade")
    key = {"key": "5f0c1c0e-3b1d-4f0e-9a53-0d2f6a7b8c9d"} if "idempotency_key" in options else {}
    error = Wire(site).call("attempt", **key).error
    assert (error["code"], "committed" in error) == ("FORBIDDEN", not options)
    assert things(store) == ([] if options else ["failed attempt"])
    assert "committed" not in Wire(site).call("refuse").error


def test_a_view_may_run_as_a_task(site, store):
    @site.post("/<name>")
    def add(name):
        site.add(name), site.db.session.commit()
        return request.url

    site.add_url_rule("/", "home", lambda: "home")
    site.mcp.expose("add", task=True), site.mcp.expose("home", task=True)
    site.test_cli_runner().invoke(args="mcp db upgrade")
    client = site.mcp.test_client(site, token="any")
    assert client.call("add", name="a").text == "https://localhost/a" and things(store) == ["a"]
    assert client.call("home").text == "home"


def test_a_view_that_wants_the_token_says_why_it_cannot_be_a_task(site, log):
    site.add_url_rule("/", "me", lambda: request.headers.get("Authorization") or abort(401))
    site.mcp.expose("me"), site.mcp.expose("me", name="later", task=True)
    site.test_cli_runner().invoke(args="mcp db upgrade")
    client = site.mcp.test_client(site, token="any")
    assert not client.call("me").error
    assert "which a task does not keep" in client.call("later").error["message"]
    assert any("g.mcp_user" in str(vars(each)) for each in log.records)


@pytest.mark.parametrize("category", ["danger", "error", "alert alert-danger", "Error"])
def test_a_flashed_error_is_an_error(call, category):
    error = call(lambda: flash("Not allowed", category) or redirect("/"), "/view", "POST").error
    assert (error["code"], error["message"]) == ("REFUSED", "Not allowed")


@pytest.mark.parametrize("driver", ["sqlite"])
@pytest.mark.parametrize("atomic", [False, True])
def test_a_warning_and_a_redirect_are_a_refusal_if_nothing_was_saved(site, atomic):
    @site.post("/<int:saves>")
    def post(saves):
        if saves:
            site.add("post"), site.db.session.commit()
        flash("Slow down.", "warning")
        return redirect("/")

    site.secret_key = "a key for tests"
    site.mcp.expose("post", atomic=atomic)
    assert Wire(site).call("post", saves=0).error["message"] == "Slow down."
    assert Wire(site).call("post", saves=1).value["messages"] == ["Slow down."]


def test_an_app_names_its_own_error_categories(call):
    options = {"error_categories": ["warning"]}
    assert (
        call(lambda: flash("No", "warning") or "", "/view", "POST", options).error["message"]
        == "No"
    )


@pytest.mark.parametrize(
    ("response", "texts"),
    [
        (lambda: redirect("/next"), ['{"redirected_to":"/next","messages":["Saved"]}']),
        (lambda: {"a": 1}, ['{"a":1}', "Saved"]),
        (lambda: ("", 204), ["Saved"]),
        (lambda: "<p>Page</p>", ["Saved\n\nPage"]),
        (lambda: render_template_string("<p>{{ get_flashed_messages()[0] }}</p>"), ["Saved"]),
    ],
)
def test_other_flashes_come_with_the_result(call, response, texts):
    result = call(lambda: flash("Saved") or response()).result
    assert [block["text"] for block in result["content"]] == texts and not result["isError"]


def test_a_hooks_banner_is_no_refusal_but_its_redirect_is(app, call):
    @app.before_request
    def banner():
        flash("Your trial ends soon.", "danger")
        return redirect("/pay") if request.path == "/view/2" else None

    assert call(lambda n: "ok", "/view/<int:n>", n=1).value == "Your trial ends soon.\n\nok"
    assert Wire(app).call("view", n=2).error["code"] == "REFUSED"


def test_a_redirect_to_a_user_called_login_is_no_refusal(app, call):
    app.add_url_rule("/user/<name>", "user", lambda name: name)
    assert call(lambda: redirect("/user/login")).value == {"redirected_to": "/user/login"}


@pytest.mark.parametrize(
    "view",
    [
        lambda: abort(400, "Order in pairs."),
        lambda: ("Order in pairs.", 400),
        lambda: ("<html><style>p {}</style><p>Order in pairs.</p></html>", 400),
        lambda: ({"error": {"message": "Order in pairs."}}, 400),
        lambda: flash("Order in pairs.") or abort(400),
    ],
)
@pytest.mark.parametrize("has_a_page", [False, True])
def test_a_4xx_keeps_its_reason(app, call, view, has_a_page):
    if has_a_page:
        app.register_error_handler(400, lambda error: ("<h1>Oops</h1>", 400))
    error = call(view).error
    assert (error["code"], error["message"]) == ("BAD_REQUEST", "Order in pairs.")


def test_a_crash_is_logged_as_itself_though_the_app_has_a_page_for_it(app, call, log):
    app.register_error_handler(Exception, lambda error: (repr(error), 500))
    error = call(lambda: 1 / 0).error
    assert "Zero" not in str(error) and "ZeroDivisionError" in log.text


def test_json_that_a_view_dumps_itself_is_not_taken_for_a_page(call):
    post = {"body": '<p>See <a href="/tea">this</a>.</p>'}
    assert json.loads(call(lambda: json.dumps(post)).text) == post


PAGE = """<!doctype html><title>Shop</title><script>track()</script><nav>Menu</nav><main>
<h1>Tea &amp; more</h1><a href="/tea?page=2">Next</a><img alt="A pot" src="data:,AA">
<input type=hidden name=csrf_token value=private><input name=city value=Oslo></main>"""


@pytest.mark.parametrize(
    ("response", "value"),
    [
        (PAGE, "# Tea & more\n\n[Next](/tea?page=2)A pot\n Oslo"),
        ("a < b_c *\n  d", "a < b_c *\n  d"),
        ("<div>" * 3000 + "deep</div>", "deep"),
        (("", 201, {"Location": "/things/7"}), {"location": "/things/7"}),
        ({"mean": float("nan"), "name": "Müller"}, {"mean": None, "name": "Müller"}),
        (Response(b'{\n "a": [1,\n 2]}', mimetype="application/json"), {"a": [1, 2]}),
        (Response(b"{oops", mimetype="application/json"), "{oops"),
        (Response("é".encode("latin-1"), content_type="text/csv; charset=latin-1"), "é"),
    ],
    ids=itertools.count(),
)
def test_an_answer_becomes_what_a_model_can_read(call, response, value):
    assert call(lambda: response).value == value


def test_a_file_is_sent_whole(call, tmp_path):
    (tmp_path / "a.pdf").write_bytes(b"%PDF\xff")
    (block,) = call(lambda: send_file(tmp_path / "a.pdf")).result["content"]
    assert base64.b64decode(block["resource"]["blob"]) == b"%PDF\xff"


@pytest.mark.parametrize(
    ("chunk", "code"), [("", "TIMEOUT"), ("x" * 2**22, "RESULT_TOO_LARGE")], ids="ab"
)
def test_a_stream_without_end_is_stopped(call, chunk, code):
    closed = []

    def endless():
        try:
            yield from itertools.repeat(chunk)
        finally:
            closed.append(True)

    assert call(endless, "/view", "GET", {"timeout": 30 if chunk else 0.1}).error["code"] == code
    assert closed


class Address(BaseModel):
    street: str | None = None
    city: str | None = None
    country: str = "NO"


class Profile(BaseModel):
    id: int | None = None
    password: SecretStr | None = None
    address: Address | None = None
    is_public: bool | None = Field(None, alias="public")


@pytest.mark.parametrize(
    ("method", "sent", "added"),
    [
        ("POST", {"password": "hunter2", "public": False}, {}),
        ("PATCH", {"address": {"city": "Oslo"}}, {}),
        ("PUT", {"address": {"city": "Oslo"}}, {"address": {"city": "Oslo", "country": "NO"}}),
        ("DELETE", {"password": "hunter2"}, {}),
    ],
)
def test_the_view_gets_what_was_sent(call, method, sent, added):
    seen = call(echo, "/view/<int:id>", method, {"input": Profile}, id=7, **sent).value
    assert (seen["path"], seen["json"]) == ({"id": 7}, {"id": 7, **sent, **added})
    assert seen["query"] == ({"password": ["hunter2"]} if method == "DELETE" else {})


@pytest.mark.parametrize(("method", "added"), [("PATCH", {}), ("PUT", {"street": None})])
def test_a_patch_does_not_clear_a_field_that_has_no_default(call, method, added):
    class Place(BaseModel):
        street: str | None
        city: str | None

    seen = call(echo, "/view", method, {"input": Place}, city="Oslo").value
    assert seen["json"] == {"city": "Oslo", **added}


class Anything(BaseModel, extra="allow"):
    note: str = ""


@pytest.mark.parametrize("declared", [Anything, {"type": "object"}])
@pytest.mark.parametrize("from_n8n", [False, True])
def test_an_open_schema_takes_the_names_that_n8n_uses(call, declared, from_n8n):
    extras = {"toolCallId": "1"} if from_n8n else {}
    seen = call(echo, "/view", "PATCH", {"input": declared}, action="close", **extras).value
    assert seen["json"] == ({} if from_n8n else {"action": "close"})


class Payment(BaseModel):
    amount: Decimal


@pytest.mark.parametrize("amount", [12, 19.99, 0.1 + 0.2, "19.90"])
def test_a_decimal_is_a_number_if_it_was_sent_as_one(call, amount):
    seen = call(echo, "/view", "POST", {"input": Payment}, amount=amount).value
    assert seen["json"] == {"amount": amount}


@pytest.mark.parametrize("form", [False, True])
def test_a_decimal_keeps_its_digits(mcp, app, form):
    app.add_url_rule("/", "pay", lambda: (request.form or request.json)["amount"], methods=["POST"])
    mcp.expose("pay", input=Payment, form=form)
    wire, digits = Wire(app), "1234567890123456.78"
    message, headers = wire.message("tools/call", {"name": "pay", "arguments": {"amount": "?"}})
    body = json.dumps({"jsonrpc": "2.0", **message}).replace('"?"', digits)
    assert wire.send(body, headers).text == digits


@pytest.mark.parametrize(("value", "form"), [(True, {"public": ["true"]}), (False, {}), ("no", {})])
def test_a_box_that_is_not_ticked_is_left_out(call, value, form):
    options = {"input": Profile, "form": True}
    assert call(echo, "/view", "POST", options, public=value).value["form"] == form


@pytest.mark.parametrize(
    "declared", [list[Address], {"type": "array", "items": {"type": "object"}}]
)
def test_a_body_may_be_a_list(call, declared):
    body = [{"city": "Oslo"}, {}]
    assert call(echo, "/view", "PATCH", {"input": declared}, body=body).value["json"] == body


@pytest.mark.parametrize("declared", [None, Profile])
def test_variables_may_have_any_name(call, declared):
    values = {"_id": "a", "json": "b", "model_config": "c", "sent": "d", "ctx": "e"}
    rule = "".join(f"/<{name}>" for name in values)
    assert call(echo, rule, "GET", {"input": declared}, **values).value["path"] == values


def test_a_variable_that_one_route_does_without_is_optional(mcp, app):
    for rule in ("/topic/<int:id>", "/topic/<int:id>-<slug>"):
        app.add_url_rule(rule, "topic", echo)
    app.add_url_rule("/pages/", "pages", echo, defaults={"n": 1})
    app.add_url_rule("/pages/<int(fixed_digits=3):n>", "pages", echo)
    mcp.expose("topic"), mcp.expose("pages")
    wire = Wire(app)
    assert [each["inputSchema"].get("required") for each in wire.tools().values()] == [["id"], None]
    for sent in ({"id": 1}, {"id": 1, "slug": "a-b"}):
        assert wire.call("topic", **sent).value["path"] == sent
    assert [wire.call("pages", **n).value["path"]["n"] for n in ({}, {"n": 1}, {"n": 2})] == [
        1,
        1,
        2,
    ]


def test_an_apps_own_converter_reads_the_text(app, call):
    class Tags(BaseConverter):
        def to_python(self, value):
            return value.split("+")

        def to_url(self, value):
            return "+".join(value)

    app.url_map.converters["tags"] = Tags
    assert call(echo, "/<tags:tags>", tags="tea+pot").value["path"] == {"tags": ["tea", "pot"]}


def test_any_text_arrives_as_it_is_or_is_refused(app, call):
    call(echo, "/view/<name>/<path:rest>", "GET", {"input": {"type": "object"}}, name="a", rest="b")
    wire = Wire(app)

    @given(st.text(), st.text("/.a%?\n"), st.text())
    def check(name, rest, q):
        seen = json.loads(wire.call("view", name=name, rest=rest, q=q).text)
        if seen.get("code") != "INVALID_PARAMS":
            assert (seen["path"], seen["query"]) == ({"name": name, "rest": rest}, {"q": [q]})

    check()


def test_a_view_on_a_subdomain(mcp):
    app = Flask("host", subdomain_matching=True)
    app.config["SERVER_NAME"] = "localhost"
    app.add_url_rule("/", "api", lambda: request.host, subdomain="api")
    app.add_url_rule("/", "shop", lambda shop: request.host, subdomain="<shop>")
    mcp.init_app(app)
    app.register_blueprint(mcp.blueprint, name="of_a_shop", subdomain="<shop>")
    mcp.expose("api"), mcp.expose("shop")
    wire = Wire(app)
    assert wire.call("api").value == "api.localhost"
    assert wire.call("shop", shop="tea").value == "tea.localhost"
    assert wire.call("shop", shop="a.example/").error["code"] == "INVALID_PARAMS"
    wire.headers["Host"] = "tea.localhost"
    assert wire.call("shop", shop="tea").value == "tea.localhost"
    assert wire.call("shop", shop="rival").error["code"] == "INVALID_PARAMS"


@pytest.fixture
def api(app):
    api, admin = Blueprint("api", __name__, static_folder="."), Blueprint("admin", __name__)
    api.add_url_rule("/things", "things", echo, methods=["GET", "POST"])
    api.add_url_rule("/things/<int:id>", "remove", echo, methods=["DELETE"])
    admin.add_url_rule("/users", "users", echo)
    api.register_blueprint(admin, url_prefix="/admin")
    app.register_blueprint(api, url_prefix="/api")


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, "things admin_users"),
        ({"methods": ["get", "POST", "DELETE"]}, "things things_post remove admin_users"),
        ({"methods": ["POST"]}, "things_post"),
        ({"exclude": ["admin.*"]}, "things"),
        ({"include": "api.admin.*"}, "admin_users"),
    ],
)
def test_a_blueprint_gives_its_get_views_and_others_when_asked(mcp, app, api, options, names):
    mcp.expose_blueprint("api", **options)
    assert list(Wire(app).tools()) == [f"api_{name}" for name in names.split()]
    assert app.test_cli_runner().invoke(args="mcp check").exit_code == 0


def test_a_single_view_keeps_its_own_options_and_the_command_shows_routes(mcp, app, api):
    mcp.expose_blueprint("api", scopes=["read"])
    mcp.expose("api.things", method="GET", name="find", input=Address)
    lines = app.test_cli_runner().invoke(args="mcp tools").output.splitlines()
    assert [line.split()[:4] for line in lines] == [
        ["Tool", "Access", "Route", "Arguments"],
        ["find", "reads", "GET", "/api/things"],
        ["api_admin_users", "reads", "GET", "/api/admin/users"],
    ]
    assert Wire(app).call("api_admin_users").status == 403


def test_a_blueprint_does_not_take_over_a_view_whose_own_declaration_failed(mcp, app, api):
    mcp.expose_blueprint("api")
    mcp.expose("api.things", scopes=["admin"])  # It lacks method=.
    assert list(Wire(app).tools()) == ["api_admin_users"]


def test_a_blueprint_leaves_a_name_to_the_tool_that_has_it(mcp, app, api):
    mcp.expose_blueprint("api", include=["things"])
    mcp.expose("api.things", form=True)
    assert list(Wire(app).tools()) == ["api_things", "api_things_get"]


def test_names_are_valid_and_unique_whatever_the_order_of_the_views():
    def routes_by_name(endpoints):
        app, api = Flask("host"), Blueprint("api", __name__)
        for endpoint in endpoints:
            api.add_url_rule(f"/{endpoint}", endpoint, echo)
        app.register_blueprint(api)
        (mcp := MCP(app, public=True)).expose_blueprint("api")
        return {each["name"]: each["description"] for each in mcp.test_client(app).tools()}

    endpoints = ["a b", "a_b", "größe", "grüße", "x" * 70, "x" * 71]
    assert len(names := routes_by_name(endpoints)) == 6 and names == routes_by_name(endpoints[::-1])


@pytest.mark.parametrize(
    ("expose", "reason"),
    [
        (lambda mcp: mcp.expose("nope"), "flask routes"),
        (lambda mcp: mcp.expose("api.things"), "method="),
        (lambda mcp: mcp.expose("api.remove", input=7), "pydantic model"),
        (lambda mcp: mcp.expose("api.remove", input={"type": "thing"}), "JSON Schema"),
        (lambda mcp: mcp.expose("api.remove", name="api_admin_users"), "already"),
        (lambda mcp: mcp.expose("api.remove", timeout=-1), "timeout="),
        (lambda mcp: mcp.expose_blueprint("nope"), "not registered"),
        (lambda mcp: mcp.expose_blueprint("api.admin", exclude=["usres"]), "matches nothing"),
    ],
)
def test_a_view_that_cannot_be_exposed_says_why_and_harms_no_other(
    mcp, app, api, log, expose, reason
):
    mcp.expose("api.admin.users")
    expose(mcp)
    assert list(Wire(app).tools()) == ["api_admin_users"] and reason in log.text
    check = app.test_cli_runner().invoke(args="mcp check")
    assert check.exit_code == 1 and reason in check.output
