"""Another service's API as a toolkit."""

import base64
import json
import tracemalloc

import httpx2
import pytest
import yaml
from flask import Flask, redirect, request
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from flask_mcp import MCP, Toolkit, User
from flask_mcp.definitions.openapi import yaml_files
from tests.support.processes import serving

ALL = ["GET", "POST", "PUT", "PATCH", "DELETE"]
TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}


def spec(paths, version="3.0.3", **more):
    return {"swagger" if version == "2.0" else "openapi": version, "paths": paths, **more}


def body(schema, kind="application/json"):
    return {"requestBody": {"content": {kind: {"schema": schema}}}}


def client_of(document, handler=None, **options):
    """A client of the toolkit, and the requests that reach the API."""
    app, seen = Flask("beside"), []
    options = {"base_url": "https://api.example", "methods": ALL, **options}
    (mcp := MCP(app)).register_toolkit(Toolkit.from_openapi("api", document, **options))
    handler = handler or (lambda request: seen.append(request) or httpx2.Response(204))
    return mcp.test_client(app, User(1), transport=httpx2.MockTransport(handler)), seen


@pytest.fixture(scope="module")
def old_app():
    app = Flask("old")

    @app.route("/v1/pets/<name>", methods=ALL)
    def pet(name):
        answers = {
            "gone": ({"message": "It ran away."}, 404),
            "broken": ("private", 500),
            "private": redirect("/login?next=/"),
            "moved": redirect("/v2/pets", 308),
            "paged": ([1], {"X-Total-Count": "90"}),
        }
        seen = {"name": name, "body": request.get_json(silent=True), "query": request.args}
        return answers.get(name) or seen | {"login": request.headers["Authorization"][::-1]}

    with serving(app) as origin:
        yield origin


def pets(version):
    is_swagger, name = version == "2.0", {"name": "name", "in": "path", "required": True}
    reference = {"$ref": f"#/{'definitions' if is_swagger else 'components/schemas'}/Pet"}
    nullable = {"2.0": {"x-nullable": True}, "3.0.3": {"nullable": True}}.get(version)
    age = {"type": "integer", **nullable} if nullable else {"type": ["integer", "null"]}
    fields = {
        "id": {"readOnly": True},
        "name": TEXT,
        "age": age | {"default": 1},
        "mother": reference,
    }
    schemas = {"Pet": {"allOf": [{"properties": fields}, {"required": ["id", "name"]}]}}
    put = {"parameters": [{"in": "body", "schema": reference}]} if is_swagger else body(reference)
    item = {
        "parameters": [name | (TEXT if is_swagger else {"schema": TEXT})],
        "get": {"operationId": "pets/show", "summary": "Show a pet.", "tags": ["public"]},
        "put": put,
    }
    rest = {"components": {"schemas": schemas}, "servers": [{"url": "https://unused.example/v1"}]}
    rest = {"definitions": schemas, "basePath": "/v1"} if is_swagger else rest
    return spec({"/pets/{name}": item, "/pets/admin": {"get": {}}}, version, **rest)


@pytest.fixture(params=["2.0", "3.0.3", "3.1.0"])
def wire(request, mcp, serve, old_app):
    toolkit = Toolkit.from_openapi(
        "old",
        pets(request.param),
        base_url=old_app,
        methods=["GET", "PUT"],
        exclude=["/pets/admin"],
        internal_egress=[old_app],
        headers={"Authorization": "Token {API_KEY}"},
    )
    mcp.register_toolkit(toolkit)
    mcp.secret_loader(lambda toolkit, name, user: None if user.id == "eve" else f"key-of-{user.id}")
    return serve(mcp)


def test_each_version_gives_the_same_tools(wire):
    tools = wire.tools()
    assert list(tools) == ["old__pets_show", "old__put_pets_name"]
    show, put = tools.values()
    assert show["description"] == "Show a pet." and show["annotations"]["readOnlyHint"]
    assert put["annotations"]["destructiveHint"] and put["inputSchema"]["required"] == ["name"]
    assert list(put["inputSchema"]["properties"]) == ["name", "body_name", "age", "mother"]
    assert put["inputSchema"]["properties"]["age"] == {"type": "integer", "default": 1}
    assert wire.call("old__put_pets_name", name="a").value["body"] == {"name": "a"}
    renamed = wire.call("old__put_pets_name", name="a b?", body_name="c", age=None).value
    assert (renamed["name"], renamed["body"]) == ("a b?", {"name": "c", "age": None})
    assert "PUT /pets/{name}" in wire.cli("tools").output


def test_a_request_carries_the_users_secret_and_never_their_token(wire):
    for user in ("ann", "bob"):
        seen = wire.as_user(user).call("old__pets_show", name="Rex").value
        assert seen["login"][::-1] == f"Token key-of-{user}"
    assert "API_KEY" in wire.as_user("eve").call("old__pets_show", name="Rex").error["message"]


def test_the_agent_learns_what_the_api_answered(wire):
    names = ("gone", "broken", "private", "moved")
    errors = [wire.call("old__pets_show", name=name).error for name in names]
    assert [(each["code"], each["retryable"]) for each in errors] == [
        ("NOT_FOUND", False),
        ("UPSTREAM_ERROR", True),
        ("UNAUTHORIZED", False),
        ("UPSTREAM_ERROR", False),
    ]
    assert errors[0]["message"] == "It ran away." and "private" not in str(errors[1])
    assert not wire.call("old__put_pets_name", name="broken").error["retryable"]
    blocks = wire.call("old__pets_show", name="paged").result["content"]
    assert [each["text"] for each in blocks] == ["[1]", "x-total-count: 90"]


def test_an_argument_cannot_lead_to_another_operation():
    client, seen = client_of(pets("3.0.3"), include=["public"])
    for name in ("admin", "..", ".", "", "a/b", "a\\b", "..;"):
        assert client.call("api__pets_show", name=name).error["code"] == "INVALID_PARAMS", name

    @given(st.text())
    def check(name):
        if not client.call("api__pets_show", name=name).is_error:
            url = seen.pop().url
            assert (url.host, url.path, url.query) == ("api.example", f"/v1/pets/{name}", b"")

    check()


@pytest.mark.parametrize(
    ("version", "parameter", "value", "query"),
    [
        ("3.0.3", {"schema": TEXTS}, ["a", "b&"], "q=a&q=b%26"),
        ("3.0.3", {"schema": TEXTS, "explode": False}, ["a", "b"], "q=a%2Cb"),
        ("3.0.3", {"schema": TEXTS, "style": "pipeDelimited"}, ["a", "b"], "q=a%7Cb"),
        ("3.0.3", {"schema": {}, "style": "deepObject"}, {"a": [1]}, "q%5Ba%5D%5B0%5D=1"),
        ("3.0.3", {"schema": {"type": "object"}}, {"a": False}, "a=false"),
        ("3.0.3", {"content": {"application/json": {}}}, {"a": 1}, "q=%7B%22a%22%3A1%7D"),
        ("2.0", TEXT | {"in": "Query"}, "a", "q=a"),
        ("2.0", TEXTS, ["a", "b"], "q=a%2Cb"),
        ("2.0", TEXTS | {"collectionFormat": "multi"}, ["a", "b"], "q=a&q=b"),
    ],
)
def test_a_query_is_written_in_its_style(version, parameter, value, query):
    get = {"parameters": [{"name": "q", "in": "query", **parameter}]}
    client, seen = client_of(spec({"/a": {"get": get}}, version))
    assert (
        client.call("api__get_a", q=value).text == "Done." and seen[0].url.query.decode() == query
    )


@pytest.mark.parametrize(
    ("kind", "schema", "arguments", "sent"),
    [
        ("application/json", TEXTS, {"body": ["a"]}, b'["a"]'),
        ("application/merge-patch+json", {"type": "object"}, {"body": {"a": 1}}, b'{"a":1}'),
        ("application/x-www-form-urlencoded", {"properties": {"a": {}}}, {"a": False}, b"a=false"),
        ("text/plain", TEXT, {"body": "é"}, "é".encode()),
        ("image/png", None, {"body": base64.b64encode(b"\xff").decode()}, b"\xff"),
    ],
)
def test_a_body_is_written_in_its_media_type(kind, schema, arguments, sent):
    client, seen = client_of(spec({"/a": {"post": body(schema, kind)}}))
    client.call("api__post_a", **arguments)
    assert (seen[0].headers["content-type"], seen[0].content) == (kind, sent)


def test_an_agent_sets_no_credential_and_no_second_header():
    names = ["Authorization", "X-Key", "X-Tenant", "Host", "X-Note"]
    parameters = [{"name": name, "in": "header", "schema": TEXT} for name in names]
    parameters += [{"name": name, "in": "query", "schema": TEXT} for name in ("v", "$top")]
    schemes = {"securitySchemes": {"key": {"type": "apiKey", "name": "x-key", "in": "header"}}}
    document = spec({"/a": {"get": {"parameters": parameters}}}, components=schemes)
    client, seen = client_of(document, headers={"x-tenant": "acme"}, params={"v": "2"})
    assert list(client.tools()[0]["inputSchema"]["properties"]) == ["X-Note", "top"]
    assert client.call("api__get_a", **{"X-Note": "a\r\nB: c"}).error["code"] == "INVALID_PARAMS"
    client.call("api__get_a", top="1")
    assert (seen[0].url.query, seen[0].headers["x-tenant"]) == (b"%24top=1&v=2", "acme")


YAML = """\
openapi: 3.0.0
x-shared: &shared {in: query, name: on}
paths:
  /a:
    get:
      summary: Größe
      parameters:
        - <<: *shared
          schema: {type: string, enum: [no, 2024-01-31, 1, 010, 12:30]}
      responses: {200: {}}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("is_json", [False, True])
def test_a_file_is_read_as_people_save_it(tmp_path, encoding, is_json):
    text = json.dumps(
        yaml.load(YAML.replace("<<: *shared", "in: query\n          name: on"), yaml.BaseLoader),
        ensure_ascii=False,
        indent="\t",
    )
    (file := tmp_path / "SPEC.TXT").write_text(text if is_json else YAML, encoding, newline="\r\n")
    (tool,) = client_of(file)[0].tools()
    assert tool["description"] == "Größe"
    assert tool["inputSchema"]["properties"]["on"]["enum"] == [
        "no",
        "2024-01-31",
        "1",
        "010",
        "12:30",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[~, null, '', True, 'true', -7, 1.5, '1', !!str 1, !!int '2', !!float 3, a b, {a: }]",
        "a: |\n  1\nb: >-\n  true\n",
        "[&a {x: 1, z: 1}, &b {x: 2, w: 2}, {z: 0, <<: [*a, *b], w: 0}, {'<<': *a}]",
        "{&key a: &value 1, b: *value, c: *key, d: &list [1], e: *list}",
    ],
)
def test_yaml_is_read_as_pyyaml_reads_it_where_its_versions_agree(text):
    assert json.dumps(yaml_files.parse(text), sort_keys=True) == json.dumps(
        yaml.safe_load(text), sort_keys=True
    )


@pytest.mark.parametrize(
    "text",
    [
        "a: *none",
        "a: {<<: 1}",
        "a: 1\n---\nb: 2",
        "a: !include other.yaml",
        "a: !!python/object/apply:int [1]",
        "a: [",
        pytest.param("a: " + "[" * 5000, id="too deep"),
    ],
)
def test_bad_yaml_is_refused_with_the_name_of_its_file(tmp_path, text):
    (file := tmp_path / "api.yaml").write_text(f"openapi: 3.0.0\n{text}")
    with pytest.raises(ValueError, match=r"api\.yaml: (Neither JSON nor YAML|maximum recursion)"):
        client_of(file)


@pytest.mark.parametrize(
    ("document", "options", "reason"),
    [
        (spec({"/a": {"post": body({"$ref": "https://a.example/b#/c"})}}), {}, "outside"),
        (spec({"/a": {"$ref": "other.yaml"}}), {}, "outside"),
        ("https://api.example/openapi.json", {}, "path of a file"),
        ({"paths": {}}, {}, "not OpenAPI"),
        (spec({}), {}, "no tools"),
        (pets("2.0"), {"base_url": "http://old.example"}, "internal_egress"),
        (pets("2.0"), {"egress": ["other.example"]}, "may not reach"),
        (pets("2.0"), {"exclude": ["/pest/*"]}, "matches nothing"),
    ],
)
def test_a_mistake_is_named_at_once(document, options, reason):
    with pytest.raises(ValueError, match=reason):
        client_of(document, **options)


def test_a_broken_operation_harms_no_other(log):
    paths = {"/a": {"get": {}, "put": body({"$ref": "#/nowhere"}), "post": {"parameters": [7]}}}
    assert [each["name"] for each in client_of(spec(paths))[0].tools()] == ["api__get_a"]
    assert "leads nowhere" in log.text and "'POST /a'" in log.text


def test_schemas_that_all_hold_each_other_stay_small():
    fields = {f"f{n}": {"$ref": f"#/components/schemas/f{n}"} for n in range(30)}
    schemas = {name: {"properties": fields} for name in fields}
    document = spec({"/a": {"post": body(fields["f0"])}}, components={"schemas": schemas})
    client, seen = client_of(document)
    assert len(json.dumps(client.tools())) < 50_000
    client.call("api__post_a", **(deep := {"f1": {"f2": {"f3": {"f4": {}}}}}))
    assert json.loads(seen[0].content) == deep


def test_a_schema_that_many_operations_share_is_kept_once():
    def kept(operations):
        inner = {"properties": {f"f{n}": {"type": "string"} for n in range(500)}}
        post = body({"$ref": "#/components/schemas/Root"})
        schemas = {"Root": {"properties": {"inner": inner}}}
        paths = {f"/{n}": {"post": post} for n in range(operations)}
        tracemalloc.start()
        try:
            client, _ = client_of(spec(paths, components={"schemas": schemas}))
            return tracemalloc.get_traced_memory()[0], client
        finally:
            tracemalloc.stop()

    kept(1)
    assert kept(20)[0] < 4 * kept(1)[0]


def test_what_one_operation_adds_to_a_shared_schema_reaches_no_other():
    base, name = {"$ref": "#/components/schemas/Base"}, {"$ref": "#/components/schemas/Name"}
    schemas = {"Name": {"type": "string"}, "Base": {"properties": {"name": name}}}
    stricter = {"properties": {"name": name}, "allOf": [{"properties": {"name": {"minLength": 3}}}]}
    described = {"in": "query", "name": "q", "schema": name, "description": "Words."}
    paths = {
        "/a": {"post": body(base), "put": body(stricter), "patch": body(base)},
        "/b": {"get": {"parameters": [described]}, "put": body({"properties": {"name": name}})},
    }
    client, _ = client_of(spec(paths, components={"schemas": schemas}))
    assert [each["inputSchema"]["properties"] for each in client.tools()] == [
        {"name": TEXT},
        {"name": TEXT | {"minLength": 3}},
        {"name": TEXT},
        {"q": TEXT | {"description": "Words."}},
        {"name": TEXT},
    ]


def test_a_documents_passwords_stay_out_of_the_logged_arguments(log):
    fields = {"a": TEXT | {"format": "password"}, "b": TEXT | {"writeOnly": True}, "c": TEXT}
    document = spec({"/a": {"post": body({"properties": fields})}})
    client, seen = client_of(document, options={"log_arguments": True})
    client.call("api__post_a", **(sent := {"a": "one", "b": "two", "c": "three"}))
    assert json.loads(seen[0].content) == sent
    (logged,) = [each.arguments for each in log.records if hasattr(each, "arguments")]
    assert logged == {"a": "[redacted]", "b": "[redacted]", "c": "three"}


LEAVES = st.fixed_dictionaries(
    {},
    optional={
        "type": st.sampled_from(["string", "integer", "array", "object", "file", "Int", ["null"]]),
        "nullable": st.booleans(),
        "required": st.booleans() | st.lists(st.sampled_from("ab")),
        "enum": st.lists(st.none() | st.integers() | st.text(max_size=2), max_size=2),
        "minimum": st.floats() | st.text(max_size=1),
        "exclusiveMinimum": st.booleans() | st.integers(),
        "$ref": st.just("#/components/schemas/Root/properties/b"),
    },
)


def holding(inner):
    parts = {key: st.lists(inner, max_size=2) for key in ("allOf", "oneOf")}
    parts |= {"items": inner, "properties": st.dictionaries(st.sampled_from("ab"), inner)}
    return st.tuples(LEAVES, st.fixed_dictionaries({}, optional=parts)).map(lambda p: p[0] | p[1])


@settings(max_examples=40)
@given(st.recursive(LEAVES, holding, max_leaves=6))
def test_any_schema_is_published_as_a_valid_one(schema):
    root = {"properties": {"a": schema, "b": {"items": schema}}}
    document = spec({"/a": {"post": body(root)}}, components={"schemas": {"Root": root}})
    Draft202012Validator.check_schema(client_of(document)[0].tools()[0]["inputSchema"])
