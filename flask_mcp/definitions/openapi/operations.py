"""What a document says of one operation: its words, its inputs and its answer."""

from collections.abc import Callable
from typing import Any

from flask_mcp.definitions.openapi import schemas
from flask_mcp.definitions.openapi.documents import Document, Node
from flask_mcp.definitions.openapi.inputs import (
    FORM,
    JSON,
    MULTIPART,
    Field,
    Inputs,
    Style,
    is_json,
)
from flask_mcp.definitions.schemas.json_schemas import Schema

_STYLES: dict[str, Style] = {
    "csv": ",",
    "ssv": " ",
    "tsv": "\t",
    "pipes": "|",
    "multi": "spread",
    "form": ",",
    "spaceDelimited": " ",
    "pipeDelimited": "|",
}
_PLACES = {each.lower(): each for each in ("path", "query", "header", "cookie", "body", "formData")}
# These say who calls, or how the message is framed. Neither is for an agent to choose.
_NOT_ARGUMENTS = {
    *("accept", "accept-encoding", "authorization", "proxy-authorization", "cookie", "host"),
    *("connection", "content-encoding", "content-length", "content-type", "transfer-encoding"),
}


class Documented:
    takes_a_list = False
    """Whether its body is known to be a list, whatever the document says."""

    def __init__(self, document: Document, operation: Node) -> None:
        self._document = document
        self._operation = operation

    @property
    def description(self) -> str:
        summary, text = (
            str(self._operation.get(k) or "").strip() for k in ("summary", "description")
        )
        return text if text.startswith(summary) else f"{summary}\n\n{text}".strip()

    def parameters(self, *places: str) -> list[Field]:
        return [
            self._field(each)
            for each in self._parameters()
            if each["in"] in places
            and not (each["in"] == "header" and each["name"].lower() in _NOT_ARGUMENTS)
        ]

    def add_to(self, inputs: Inputs, is_wanted: Callable[[Field], bool]) -> None:
        """All but the path's variables, which the caller knows best."""
        for each in filter(is_wanted, self.parameters("query", "header")):
            inputs.add(each)
        if self._document.is_swagger:
            self._add_swagger_body(inputs)
        elif body := self._document.resolve(self._operation.get("requestBody")):
            self._add_body(inputs, body)

    def answer(self) -> Schema | None:
        """The schema of its JSON, if it has just one way to succeed."""
        responses = (self._operation.get("responses") or {}).items()
        successes = [self._document.resolve(v) for k, v in responses if str(k).startswith("2")]
        if len(successes) != 1:
            return None
        content = successes[0].get("content") or {JSON: successes[0]}
        schema = next((v.get("schema") for k, v in content.items() if is_json(_bare(k))), None)
        return schemas.convert(self._document, schema, is_input=False) or None

    def _parameters(self) -> list[Node]:
        listed = [self._operation.get(key) or () for key in ("shared parameters", "parameters")]
        resolved = [_placed(self._document.resolve(each)) for some in listed for each in some]
        return list({(each["in"], each.get("name")): each for each in resolved}.values())

    def _field(self, parameter: Node) -> Field:
        content: Node = next(iter((parameter.get("content") or {}).values()), {})
        given = parameter.get("schema") or content.get("schema") or {**parameter, "required": None}
        schema = schemas.convert(self._document, given)
        if text := parameter.get("description"):
            schema["description"] = str(text).strip()
        if parameter.get("allowReserved") or parameter.get("x-multi-segment"):
            schema["format"] = "path"
        place: Any = "body" if parameter["in"] == "formData" else parameter["in"]
        style = "json" if "content" in parameter else self._style(parameter)
        return Field(
            str(parameter["name"]), place, schema, parameter.get("required") is True, style
        )

    def _style(self, node: Node) -> Style:
        if self._document.is_swagger:
            return _STYLES.get(node.get("collectionFormat", "csv"), ",")
        if (style := node.get("style", "form")) == "deepObject":
            return "brackets"
        return "spread" if node.get("explode", style == "form") else _STYLES.get(style, ",")

    def _add_body(self, inputs: Inputs, body: Node) -> None:
        content = {_bare(kind): each or {} for kind, each in (body.get("content") or {}).items()}
        if not content:
            return
        kind = min(content, key=lambda each: (not is_json(each), each not in (FORM, MULTIPART)))
        schema = schemas.convert(self._document, content[kind].get("schema"))
        if self.takes_a_list and schema.get("type") != "array":
            schema = {"type": "array", "items": schema}
        encodings = (content[kind].get("encoding") or {}).values()
        is_deep = any(each.get("style") == "deepObject" for each in encodings)
        _add(inputs, kind, schema, "brackets" if is_deep else "json", body.get("required"))

    def _add_swagger_body(self, inputs: Inputs) -> None:
        consumes = self._operation.get("consumes") or self._document.root.get("consumes") or [JSON]
        kinds = [_bare(each) for each in consumes]
        if fields := self.parameters("formData"):
            has_files = any(schemas.is_file(each.schema) for each in fields)
            inputs.media_type = MULTIPART if has_files or kinds == [MULTIPART] else FORM
            for each in fields:
                inputs.add(each)
        elif body := next((each for each in self._parameters() if each["in"] == "body"), None):
            schema = schemas.convert(self._document, body.get("schema"))
            _add(
                inputs, next(filter(is_json, kinds), kinds[0]), schema, "json", body.get("required")
            )


def _placed(parameter: Node) -> Node:
    if (place := _PLACES.get(str(parameter.get("in")).lower())) is None:
        raise ValueError(f"A parameter is in {parameter.get('in')!r}, which is no known place.")
    return {**parameter, "in": place}


def _add(inputs: Inputs, kind: str, schema: Schema, style: Style, required: Any) -> None:
    if "*" in kind:
        is_data = schemas.is_file(schema) or not kind.startswith(("*", "application"))
        kind = "application/octet-stream" if is_data else JSON
    if kind == FORM and any(map(schemas.is_file, schema.get("properties", {}).values())):
        kind = MULTIPART
    if not (is_json(kind) or kind in (FORM, MULTIPART) or schemas.is_file(schema)):
        is_text = kind.startswith("text/") or kind.endswith(("xml", "yaml", "ndjson", "sdp"))
        schema = {"type": "string", "description": f"As {kind}."} if is_text else schemas.FILE
    # Many documents never say `required`, though their API reads the body of every request.
    inputs.media_type, inputs.needs_a_body = kind, required is not False
    inputs.add_body(schema, style, is_required=inputs.needs_a_body)


def _bare(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()
