"""Malformed requests for OAuth, tasks and exposed views.

Each starts from a live code, token, form or task, so that it gets past the first check.
"""

import uuid
from datetime import date
from decimal import Decimal
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

import marshmallow
import wtforms
from flask import request
from pydantic import BaseModel

from flask_mcp import Context
from tests.faults.spoiling import as_form, as_json, spoil, spoiled, spoiled_message
from tests.support.oauth import CALLBACK, VERIFIER, Agent, Person, hidden_fields, make_site
from tests.support.tasks import TaskWire
from tests.support.wire import ERAS, Wire

ORIGIN = "https://localhost"
ISSUER = f"{ORIGIN}/mcp"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
DISCOVERY = [
    *(
        f"/.well-known/oauth-{name}{below}"
        for name in ("authorization-server", "protected-resource")
        for below in ("", "/mcp")
    ),
    *("/mcp/.well-known/openid-configuration", "/mcp/oauth/keys", "/mcp/oauth/style.css"),
]


class Thing(BaseModel):
    name: str
    price: Decimal = Decimal(1)
    tags: list[str] = []
    day: date | None = None
    size: Literal["small", "large"] = "small"


class Upload(BaseModel):
    name: str
    photo: bytes


class ThingSchema(marshmallow.Schema):
    name = marshmallow.fields.String(required=True)
    price = marshmallow.fields.Decimal()
    tags = marshmallow.fields.List(marshmallow.fields.String())


class ThingForm(wtforms.Form):
    name = wtforms.StringField(validators=[wtforms.validators.DataRequired()])
    count = wtforms.IntegerField()
    is_new = wtforms.BooleanField()


THING = {"name": "tea", "price": "1.5", "tags": ["a"]}
# Each view's route, how it is exposed, and sound arguments for it.
VIEWS = {
    "find": ("GET /things/<int:id>", {"input": Thing}, THING | {"id": 1, "day": "2020-02-02"}),
    "walk": ("GET /in/<word>/<path:rest>", {}, {"word": "a", "rest": "b/c"}),
    "weigh": (
        "GET /at/<float:x>/<uuid:id>/<any(a,b):which>",
        {},
        {"x": 1.5, "id": str(uuid.UUID(int=1)), "which": "a"},
    ),
    "add": ("POST /things", {"input": Thing}, THING),
    "add_many": ("PUT /things", {"input": list[Thing]}, {"body": [THING]}),
    "change": ("PATCH /things/<name>", {"input": ThingSchema}, THING),
    "fill_in": ("POST /form", {"input": ThingForm}, {"name": "a", "count": 1, "is_new": True}),
    "upload": (
        "POST /photo",
        {"input": Upload, "form": True},
        {"name": "a", "photo": "AAAA", "photo_filename": "a.png"},
    ),
    "drop": (
        "DELETE /things",
        {"input": {"type": "object", "properties": {"any": {}}}},
        {"any": {"a": [1]}},
    ),
    "add_later": ("POST /later/<word>", {"input": Thing, "task": True}, THING | {"word": "a"}),
}


def echo(**path):
    """Say what was sent."""
    files = [each.filename for each in request.files.values()]
    return {"sent": repr((path, request.args, request.form, files, request.get_json(silent=True)))}


def add_views(app):
    for name, (route, _, _) in VIEWS.items():
        method, rule = route.split()
        app.add_url_rule(rule, name, echo, methods=[method])


def add_tools(mcp):
    for name, (_, options, _) in VIEWS.items():
        mcp.expose(name, **options)

    @mcp.tool(task=True, mutating=True, idempotency_key="key")
    def job(ctx: Context, key: str, thing: Thing):
        """Echo."""
        ctx.progress(1, 2, thing.name)
        return thing

    @mcp.tool(task=True)
    def asks(ctx: Context):
        """Ask."""
        return str(
            ctx.elicit("Well?", {"type": "object", "properties": {"a": {"type": "string"}}}, "k")
        )


class Visits:
    def __init__(self, app):
        self.ann = Person(app, base_url=ORIGIN)
        self.public = Agent(app, base_url=ORIGIN)
        self.secretive = Agent(
            app, base_url=ORIGIN, token_endpoint_auth_method="client_secret_post"
        )
        self.cookie = {"Cookie": f"session={self.ann.get_cookie('session').value}"}
        bob = Person(app, "bob", ORIGIN)  # Nothing here revokes his grant.
        self.bearer = {"Authorization": f"Bearer {self.public.log_in(bob)['access_token']}"}
        self.tasks = TaskWire(
            lambda environ, start: app(environ | {"wsgi.url_scheme": "https"}, start)
        )
        self.tasks.headers |= self.bearer

    def discovery(self, chance):
        return spoiled(chance, "GET", ORIGIN + chance.choice(DISCOVERY), {}, {"a": "b"}, as_form)

    def register(self, chance):
        fields = {
            "client_name": "An agent",
            "redirect_uris": [CALLBACK, "http://localhost:1/back"],
            "token_endpoint_auth_method": "none",
            "grant_types": ["authorization_code"],
            "scope": "read",
        }
        headers = {"Content-Type": "application/json"}
        environ = spoiled(chance, "POST", f"{ISSUER}/oauth/register", headers, fields, as_json)
        return environ | {"REMOTE_ADDR": f"2001:db8:{chance.randrange(9999)}::1"}  # for the limit

    def authorize(self, chance):
        fields = dict(parse_qsl(urlsplit(self.public.url(scope="read", resource=ISSUER)).query))
        cookie = chance.choice([self.cookie] * 5 + [{}])
        return spoiled(chance, "GET", f"{ISSUER}/oauth/authorize", cookie, fields, as_form)

    def consent(self, chance):
        """Also of an odd request, if that gets as far as the form."""
        odd = {"state": "s", "scope": "read write", "code_challenge_method": "S256"}
        spoil(odd, chance)
        url = f"{self.public.url(**dict.fromkeys(odd))}&{as_form(odd).decode()}"
        fields = hidden_fields(self.ann.get(url)) | {"allow": "1", "read_only": "on"}
        return self._submit(chance, url, fields)

    def agents(self, chance):
        url = "/mcp/oauth/agents"
        if chance.random() < 0.2:
            return spoiled(chance, "GET", ORIGIN + url, self.cookie, {"a": "b"}, as_form)
        page = self.ann.get(url)
        newest = page.text.rpartition('name="revoke" value="')[2].partition('"')[0]
        wish = chance.choice(
            [{"revoke": newest}, {"name": "A script", "days": "30", "create": "1"}]
        )
        return self._submit(chance, url, hidden_fields(page) | wish)

    def token(self, chance):
        agent = chance.choice([self.public, self.secretive])
        fields = {"grant_type": "authorization_code", "code": agent.code(self.ann)}
        fields |= {"code_verifier": VERIFIER, "redirect_uri": CALLBACK, "resource": ISSUER}
        return self._post(chance, agent, "token", fields)

    def refresh(self, chance):
        agent = chance.choice([self.public, self.secretive])
        fields = {"refresh_token": agent.log_in(self.ann)["refresh_token"], "scope": "read"}
        return self._post(chance, agent, "token", fields | {"grant_type": "refresh_token"})

    def revoke(self, chance):
        agent = chance.choice([self.public, self.secretive])
        kind = chance.choice(["access_token", "refresh_token"])
        fields = {"token": agent.log_in(self.ann)[kind], "token_type_hint": kind}
        return self._post(chance, agent, "revoke", fields)

    def start_task(self, chance):
        arguments = {"key": str(chance.random()), "thing": THING}
        return self._call(chance, "job", arguments, self.tasks)

    def about_task(self, chance):
        id = self.tasks.at_rest(self.tasks.start("asks"))["taskId"]
        verb = chance.choice(["get", "update", "update", "cancel", None])
        if verb is None:
            return self._call(chance, "get_task_result", {"task_id": id})
        params = {"taskId": id}
        if verb == "update":
            (key,) = self.tasks.about(id).result["inputRequests"]
            params["inputResponses"] = {key: {"action": "accept", "content": {"a": "b"}}}
        return spoiled_message(chance, ISSUER, self.tasks, f"tasks/{verb}", params)

    def view(self, chance):
        name = chance.choice(list(VIEWS))
        return self._call(chance, name, VIEWS[name][2])

    def _call(self, chance, name, arguments, *other_wires):
        wire = chance.choice([*(Wire(None, era) for era in ERAS), *other_wires])
        wire.headers |= self.bearer
        return spoiled_message(
            chance, ISSUER, wire, "tools/call", {"name": name, "arguments": arguments}
        )

    def _submit(self, chance, url, fields):
        return spoiled(chance, "POST", ORIGIN + url, FORM | self.cookie, fields, as_form)

    def _post(self, chance, agent, endpoint, fields):
        fields = fields | {"client_id": agent.id, "client_secret": agent.secret or ""}
        return spoiled(chance, "POST", f"{ISSUER}/oauth/{endpoint}", FORM, fields, as_form)


def to_a_site(database_url):
    """The app, and the kinds of request for it."""
    config = {"MCP_CALL_LOG": True, "MCP_MAX_OPEN_TASKS": 10**6, "MCP_ANSWER_TIMEOUT": 0.05}
    app = make_site(database_url, config, add_views)
    add_tools(app.mcp)
    assert app.run_command("db", "upgrade").exit_code == app.run_command("check").exit_code == 0
    visits = Visits(app)
    kinds = [getattr(visits, name) for name in vars(Visits) if not name.startswith("_")]
    return app, [*kinds, *[visits.view] * 4]
