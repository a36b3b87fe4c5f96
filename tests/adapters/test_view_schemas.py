"""A view's schema comes from where the app has it."""

import base64
import enum

import apiflask
import flask_restx
import flask_smorest
import marshmallow as ma
import pytest
import wtforms
from flask import Blueprint, Flask, redirect, render_template_string, request
from flask.views import MethodView
from flask_smorest.fields import Upload
from flask_wtf import CSRFProtect, FlaskForm
from flask_wtf.file import FileField
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from werkzeug.datastructures import FileStorage
from wtforms import validators

from tests.support.wire import Wire


def b64(data):
    return base64.b64encode(data).decode()


class Pet(ma.Schema):
    id = ma.fields.Integer(dump_only=True)
    name = ma.fields.String(required=True, metadata={"description": "What it is called."})
    born = ma.fields.DateTime(allow_none=True)


class Filter(ma.Schema):
    kinds = ma.fields.List(ma.fields.String())
    limit = ma.fields.Integer(load_default=10)


def described(file):
    return {"name": file.filename, "type": file.mimetype, "data": b64(file.read())}


def with_smorest():
    app = Flask("host")
    app.config.update(API_TITLE="Pets", API_VERSION="1", OPENAPI_VERSION="3.0.3")
    pets = flask_smorest.Blueprint("pets", __name__, url_prefix="/v1")

    @pets.route("/pets/<int:id>", endpoint="pet")
    class One(MethodView):
        @pets.arguments(Filter, location="query")
        def get(self, query, id):
            """Show a pet."""
            return request.args.to_dict(flat=False)

        @pets.arguments(Pet)
        @pets.response(200, Pet)
        def put(self, pet, id):
            return {"id": id, "born": None, "name": pet["name"]}

    @pets.post("/photos")
    @pets.arguments(ma.Schema.from_dict({"photo": Upload(required=True)}), location="files")
    def upload(files):
        return described(files["photo"])

    flask_smorest.Api(app).register_blueprint(pets)
    return app


def with_apiflask():
    app, pets = apiflask.APIFlask("host"), apiflask.APIBlueprint("pets", __name__)

    class One(MethodView):
        @pets.input(Filter, location="query")
        def get(self, id, query_data):
            """Show a pet."""
            return request.args.to_dict(flat=False)

        @pets.input(Pet)
        @pets.output(Pet)
        def put(self, id, json_data):
            return {"id": id, "born": None, "name": json_data["name"]}

    @pets.post("/photos")
    @pets.input(ma.Schema.from_dict({"photo": apiflask.fields.File()}), location="files")
    def upload(files_data):
        return described(files_data["photo"])

    pets.add_url_rule("/pets/<int:id>", view_func=One.as_view("pet"))
    app.register_blueprint(pets, url_prefix="/v1")
    return app


def with_restx():
    app, pets, fields = Flask("host"), Blueprint("pets", __name__), flask_restx.fields
    api = flask_restx.Api(pets)
    name = fields.String(required=True, description="What it is called.")
    pet = api.model(
        "Pet", {"id": fields.Integer(readonly=True), "name": name, "born": fields.DateTime}
    )
    query = api.parser().add_argument("kinds", action="append", location="args")
    query.add_argument("limit", type=int, default=10, location="args")

    @api.route("/pets/<int:id>", endpoint="pet")
    class One(flask_restx.Resource):
        @api.expect(query)
        def get(self, id):
            """Show a pet."""
            return request.args.to_dict(flat=False)

        @api.expect(pet)
        @api.marshal_with(pet)
        def put(self, id):
            return {"id": id, "name": api.payload["name"]}

    @api.route("/photos", endpoint="upload")
    class Photos(flask_restx.Resource):
        @api.expect(api.parser().add_argument("photo", type=FileStorage, location="files"))
        def post(self):
            return described(request.files["photo"])

    app.register_blueprint(pets, url_prefix="/v1")
    return app


@pytest.mark.parametrize("build", [with_smorest, with_apiflask, with_restx])
@pytest.mark.parametrize("is_first_a_command", [False, True])
def test_a_framework_describes_its_views(mcp, build, is_first_a_command):
    mcp.init_app(app := build())
    mcp.expose_blueprint("pets", methods=["GET", "PUT", "POST"])
    if is_first_a_command:
        assert app.test_cli_runner().invoke(args="mcp check").exit_code == 0
    tools = (wire := Wire(app)).tools()
    assert sorted(tools) == ["pets_pet", "pets_pet_put", "pets_upload"]
    show, put = tools["pets_pet"], tools["pets_pet_put"]
    assert show["description"].rstrip(".") == "Show a pet"
    assert show["inputSchema"]["properties"]["limit"] == {"type": "integer", "default": 10}
    assert wire.call("pets_pet", id=1, kinds=["a", "b"]).value == {"kinds": ["a", "b"]}
    assert set(put["inputSchema"]["properties"]) == set(put["outputSchema"]["properties"])
    assert put["inputSchema"]["required"] == ["id", "name"]
    assert put["inputSchema"]["properties"]["name"]["description"] == "What it is called."
    answer = wire.call("pets_pet_put", id=1, name="Rex", born="2020-01-01T10:00:00")
    assert answer.value == {"id": 1, "name": "Rex", "born": None}
    assert wire.call("pets_pet_put", id=1).error["code"] == "INVALID_PARAMS"
    answer = wire.call("pets_upload", photo=b64(b"\x89\r\n"), photo_filename="a.png")
    assert answer.value == {"name": "a.png", "type": "image/png", "data": b64(b"\x89\r\n")}


def test_an_answer_that_departs_from_its_documentation_still_arrives(mcp):
    app = apiflask.APIFlask("host")
    answers = iter([{"name": 7}, [1], "words"])

    @app.post("/pets")
    @app.output(Pet)
    def add():
        return app.make_response(next(answers))

    @app.put("/pets")
    @app.input(Pet(many=True))
    @app.output(Pet(many=True))
    def replace(json_data):
        return json_data

    mcp.init_app(app)
    mcp.expose("add"), mcp.expose("replace")
    wire = Wire(app)
    assert [wire.call("add").value["answer"] for _ in "123"] == [{"name": 7}, [1], "words"]
    assert wire.call("replace", body=[{"name": "Rex"}]).value == {"result": [{"name": "Rex"}]}


@pytest.fixture
def app(mcp):
    app = Flask("host")
    app.secret_key = "a key for tests"
    CSRFProtect(app)
    mcp.init_app(app)
    return app


class Order(ma.Schema):
    count = ma.fields.Integer(required=True, data_key="qty", validate=ma.validate.Range(1, 9))
    size = ma.fields.Enum(enum.Enum("Size", "small large"))
    note = ma.fields.String(allow_none=True, validate=ma.validate.Length(max=5))
    pets = ma.fields.Nested(Pet, many=True)
    follows = ma.fields.Nested(lambda: Order())


@pytest.mark.parametrize("declared", [Order, Order()])
def test_input_takes_a_marshmallow_schema(mcp, app, declared):
    app.add_url_rule(
        "/", "order", lambda: Order().load(request.json) and request.json, methods=["POST"]
    )
    mcp.expose("order", input=declared)
    wire = Wire(app)
    fields = wire.tools()["order"]["inputSchema"]["properties"]
    assert fields["qty"] == {"type": "integer", "minimum": 1, "maximum": 9}
    assert list(fields["pets"]["items"]["properties"]) == ["name", "born"]
    sent = {
        "qty": 2,
        "size": "small",
        "note": None,
        "pets": [{"name": "Rex"}],
        "follows": {"qty": 1},
    }
    assert wire.call("order", **sent).value == sent
    for wrong in ({"qty": 0}, {"size": "huge"}, {"note": "too long"}, {"pets": [{}]}, {"count": 1}):
        assert wire.call("order", **sent | wrong).error["code"] == "INVALID_PARAMS", wrong


class Line(wtforms.Form):
    item = wtforms.StringField(validators=[validators.NoneOf(["gun"], "Not for sale.")])


class Checkout(FlaskForm):
    name = wtforms.StringField("Your name", [validators.DataRequired(), validators.Length(max=9)])
    size = wtforms.SelectField(choices=["1", "2"], coerce=int, default=1)
    shop = wtforms.SelectField(choices=lambda: [request.host], validators=[validators.Optional()])
    wrap = wtforms.BooleanField(default=True)
    day = wtforms.DateField(format="%d.%m.%Y", validators=[validators.Optional()])
    lines = wtforms.FieldList(wtforms.FormField(Line))
    card = FileField()
    pay = wtforms.SubmitField()

    def __init__(self, taken):
        super().__init__()
        self.taken = taken

    def validate_name(self, field):
        if field.data == self.taken:
            raise validators.ValidationError("That name is taken.")


@pytest.fixture
def checkout(mcp, app):
    @app.route("/checkout", methods=["GET", "POST"])
    def checkout():
        if (form := Checkout("root")).validate_on_submit():
            app.saved = form.data
            return redirect("/thanks")
        return render_template_string("<p>{{ form.name() }}</p>", form=form)

    mcp.expose("checkout", input=Checkout)
    return Wire(app)


def test_input_takes_a_form(app, checkout):
    schema = checkout.tools()["checkout"]["inputSchema"]
    assert " ".join(schema["properties"]) == "name size shop wrap day lines card card_filename"
    assert schema["required"] == ["name"] and schema["properties"]["size"]["enum"] == [1, 2]
    assert "%d.%m.%Y" in schema["properties"]["day"]["description"]
    assert checkout.call("checkout", name="Ann").value == {"redirected_to": "/thanks"}
    assert (app.saved["size"], app.saved["wrap"], app.saved["pay"]) == (1, True, True)
    lines, card = [{"item": "tea"}, {"item": "pot"}], {"card": b64(b"x"), "card_filename": "a.png"}
    assert checkout.call(
        "checkout", name="Ann", wrap=False, lines=lines, day="31.01.2024", **card
    ).value
    assert (app.saved["wrap"], app.saved["lines"], app.saved["day"].day) == (False, lines, 31)
    assert app.saved["card"].filename == "a.png"


def test_a_form_that_failed_names_its_fields(checkout):
    error = checkout.call("checkout", name="root", lines=[{"item": "tea"}, {"item": "gun"}]).error
    assert error["code"] == "INVALID_PARAMS" and error["details"]["fields"] == [
        {"field": "name", "problem": "That name is taken."},
        {"field": "lines.1.item", "problem": "Not for sale."},
    ]
    assert "base64" in checkout.call("checkout", name="Ann", card="*").error["message"]


def test_input_takes_a_json_schema(mcp, app):
    app.add_url_rule("/<int:id>", "change", lambda id: request.json, methods=["PUT", "PATCH"])
    fields = {"tag": {"$ref": "#/$defs/tag"}, "count": {"type": "integer", "default": 1}}
    schema = {"type": "object", "properties": fields, "$defs": {"tag": {"enum": ["a"]}}}
    for method in ("PUT", "PATCH"):
        mcp.expose("change", name=method, method=method, input=schema)
    wire = Wire(app)
    assert wire.call("PUT", id=1, tag="a").value == {"tag": "a", "count": 1}
    assert wire.call("PATCH", id=1, tag="a").value == {"tag": "a"}
    assert wire.call("PUT", id=1, tag="b").error["code"] == "INVALID_PARAMS"


def test_files_and_text_arrive_as_they_were_sent(mcp, app):
    class Album(BaseModel):
        title: str
        photos: list[bytes]

    @app.post("/")
    def upload():
        photos = [described(each)["data"] for each in request.files.getlist("photos")]
        return {"title": request.form["title"], "photos": photos, "parts": len(request.form)}

    mcp.expose("upload", input=Album, form=True)
    wire = Wire(app)

    @given(st.text(), st.lists(st.binary().map(b64), max_size=3), st.text('a"\r\n;\\=é'))
    def check(title, photos, name):
        answer = wire.call("upload", title=title, photos=photos, photos_filename=[name])
        assert answer.value == {"title": title, "photos": photos, "parts": 1}

    check()


def test_a_load_only_field_stays_out_of_the_logged_arguments(mcp, app, log):
    fields = {"name": ma.fields.String(), "password": ma.fields.String(load_only=True)}
    app.add_url_rule("/", "join", lambda: request.json, methods=["POST"])
    mcp.expose("join", input=ma.Schema.from_dict(fields), log_arguments=True)
    assert Wire(app).call("join", **(sent := {"name": "ann", "password": "open"})).value == sent
    (logged,) = [each.arguments for each in log.records if hasattr(each, "arguments")]
    assert logged == {"name": "ann", "password": "[redacted]"}
