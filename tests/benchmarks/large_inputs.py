"""Apps, documents and tables of any size, for the benchmark of scale."""

import time

from flask import Blueprint, Flask, request
from flask.views import MethodView
from flask_smorest import Api
from flask_smorest import Blueprint as DocumentedBlueprint
from marshmallow import Schema, fields, validate

VIEWS_OF_A_BLUEPRINT = 4
DAY = 86400
ROW = {"id": 1, "name": "item"}


def plain_app(views):
    app = Flask("plain")
    for n in range(views // VIEWS_OF_A_BLUEPRINT):
        blueprint = Blueprint(f"kind{n}", __name__, url_prefix=f"/kind{n}")
        blueprint.get("/", endpoint="all")(lambda: [ROW])
        blueprint.post("/", endpoint="add")(lambda: request.json)
        blueprint.get("/<int:id>", endpoint="one")(lambda id: ROW)
        blueprint.put("/<int:id>", endpoint="change")(lambda id: request.json)
        app.register_blueprint(blueprint)
    return app


class Owner(Schema):
    id = fields.Integer()
    email = fields.Email()


class Page(Schema):
    search = fields.String()
    page = fields.Integer(load_default=1, validate=validate.Range(min=1))


def smorest_app(views):
    app = Flask("smorest")
    app.config.update(API_TITLE="Large", API_VERSION="1", OPENAPI_VERSION="3.0.3")
    api = Api(app)
    for n in range(views // VIEWS_OF_A_BLUEPRINT):
        api.register_blueprint(_documented_blueprint(n))
    return app


def _documented_blueprint(n):
    blueprint = DocumentedBlueprint(f"kind{n}", __name__, url_prefix=f"/kind{n}")
    notes = {f"note{n}_{i}": fields.String(validate=validate.Length(max=99)) for i in range(8)}
    usual = {"id": fields.Integer(dump_only=True), "name": fields.String(required=True)}
    item = type(f"Item{n}", (Schema,), {**usual, **notes, "owner": fields.Nested(Owner)})

    @blueprint.route("/", endpoint="all")
    class All(MethodView):
        @blueprint.arguments(Page, location="query")
        @blueprint.response(200, item(many=True))
        def get(self, page):
            return [ROW]

        @blueprint.arguments(item)
        @blueprint.response(201, item)
        def post(self, given):
            return given

    @blueprint.route("/<int:id>", endpoint="one")
    class One(MethodView):
        @blueprint.response(200, item)
        def get(self, id):
            return ROW

        @blueprint.arguments(item)
        @blueprint.response(200, item)
        def put(self, given, id):
            return given

    return blueprint


def document(operations):
    """About 3 kB of JSON for each operation. Its schemas refer to each other, in circles too."""
    kinds, paths, schemas = operations // 4, {}, {}
    for n in range(kinds):
        related = {f"related{i}": _reference((n * 7 + i) % kinds) for i in range(n % 3)}
        own = {f"field{i}": _described(f"Field {i} of kind {n}", i) for i in range(30)}
        schemas[f"Kind{n}"] = {"type": "object", "properties": own | related}
        search = [_parameter(f"filter{i}", "query", i) for i in range(8)]
        paths[f"/kind{n}"] = {
            "get": _operation(f"list{n}", n) | {"parameters": search},
            "post": _operation(f"add{n}", n) | {"requestBody": _body(n)},
        }
        paths[f"/kind{n}/{{id}}"] = {
            "parameters": [_parameter("id", "path", 0)],
            "get": _operation(f"get{n}", n),
            "put": _operation(f"change{n}", n) | {"requestBody": _body(n)},
        }
    return {"openapi": "3.0.3", "paths": paths, "components": {"schemas": schemas}}


def _described(subject, n):
    kind = ("string", "integer", "boolean", "number")[n % 4]
    return {"type": kind, "nullable": n % 5 == 1, "description": f"{subject}, in words. " * 5}


def _parameter(name, place, n):
    return {"name": name, "in": place, "schema": _described(name, n)}


def _reference(n):
    return {"$ref": f"#/components/schemas/Kind{n}"}


def _body(n):
    return {"description": "One.", "content": {"application/json": {"schema": _reference(n)}}}


def _operation(name, n):
    return {"operationId": name, "summary": f"Do {name}.", "responses": {"200": _body(n)}}


def store_calls(db, server, count):
    """Over 20 days. The rare toolkit, tool, user and tenant have the first 50, and these failed."""
    first, gap = time.time() - 20 * DAY, 20 * DAY / count
    db(
        f"""{_numbers(count)} INSERT INTO flask_mcp_calls SELECT
        (n + 1000000000) || '0123456789abcdef', {first} + n * {gap}, '{server}',
        CASE WHEN n <= 50 THEN 'rare' ELSE 'app' END, 'tool',
        CASE WHEN n <= 50 THEN 'rare__tool' ELSE 'tool' || (n % 40) END,
        CASE WHEN n <= 50 THEN 'rare' ELSE 'tenant' || (n % 100) END,
        CASE WHEN n <= 50 THEN 'rare' ELSE 'user' || (n % 5000) END,
        CASE WHEN n <= 50 THEN 'TOOL_ERROR' ELSE 'ok' END, (n % 9973 * 7919 % 9973) / 100.0,
        'http', '', n, '{{"order":' || n || ',"note":"as soon as possible"}}',
        CASE WHEN n % 4 = 0 THEN '[{{"level":"INFO","message":"paid","fields":{{"left":2}}}}]'
        ELSE '[]' END FROM numbers"""
    )
    db("ANALYZE")


def store_logins(db, server, count):
    """Each with a client of its own, as registration makes them, and two tokens."""
    now, numbers = time.time(), _numbers(count)
    db(
        f"{numbers} INSERT INTO flask_mcp_oauth_clients SELECT '{server}', 'client' || n, "
        f"'registration', 'An agent', '[]', NULL, 0, NULL, {now} - n, {now + DAY} FROM numbers"
    )
    db(
        f"{numbers} INSERT INTO flask_mcp_oauth_grants SELECT 'grant' || n, '{server}', NULL, "
        f"'client' || n, 'An agent', 'read', 0, {now} - n, {now}, {now + DAY}, 'user' || n, '', "
        "NULL, 0 FROM numbers"
    )
    for kind in ("access", "refresh"):
        db(
            f"{numbers} INSERT INTO flask_mcp_oauth_tokens SELECT '{kind}' || n, 'grant' || n, "
            f"'read', NULL, NULL, NULL, {now + DAY} FROM numbers"
        )
    db("ANALYZE")


def _numbers(count):
    more = f"SELECT n + 1 FROM numbers WHERE n < {count}"
    return f"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL {more})"
