"""Compile a function and its options into a tool."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, TypedDict, get_args

from mcp_types import ToolAnnotations
from pydantic import ValidationError

from flask_mcp import sdk
from flask_mcp.definitions import ui
from flask_mcp.definitions.metadata import Icons, Meta, checked_icons, checked_meta
from flask_mcp.definitions.operations import (
    Function,
    Operation,
    Visible,
    checked_description,
    checked_name,
)
from flask_mcp.definitions.powers import Powers
from flask_mcp.definitions.rates import parse_rate
from flask_mcp.definitions.schemas.arguments import Arguments
from flask_mcp.definitions.schemas.signatures import Signature
from flask_mcp.definitions.users import scope_set
from flask_mcp.definitions.values.encoding import encode
from flask_mcp.definitions.values.results import ToolEncoder

Isolation = Literal["read committed", "repeatable read", "serializable"]

_ASK_FOR_A_UUID = (
    "Generate a fresh random UUID for each new request. "
    "Send the same one again only to retry that same request."
)


class CommonOptions(TypedDict, total=False):
    """The options of a prompt, which tools and resources take too.

    Args:
        name: What clients call it by, in place of the function's name. A tool's or a prompt's has
            1 to 64 letters, digits, `_` or `-`.
        title: A name to show to people.
        description: What the model reads, in place of the docstring.
        timeout: The deadline in seconds, in place of `MCP_TIMEOUT`.
        scopes: The scopes that a caller must have.
        visible: A function of the user. Those for whom it is false can neither see nor call this.
        log_arguments: Whether the record of each call keeps its arguments.
        meta: The `_meta` of its entry in the list, for the client's program.
        icons: The URL of an icon, or a list of icons.
    """

    name: str | None
    title: str | None
    description: str | None
    timeout: float | None
    scopes: Collection[str] | None
    visible: Visible | None
    log_arguments: bool
    meta: Meta | None
    icons: Icons | None


class ToolOptions(CommonOptions, total=False):
    """The options of a tool, beside the `CommonOptions`.

    Args:
        input: A model or a JSON Schema for the arguments. The function takes them as one
            parameter, or field by field.
        output: A type or a JSON Schema for the result, in place of the return annotation.
        ui: A template's name or a resource's URI: the page that shows the result.
        annotations: Hints for clients, such as `{"destructiveHint": True}`. Each wins over the one
            that the library derives.
        mutating: Whether the tool may write. If not, its transaction is read-only.
        atomic: If true, `commit()` waits for the end of the call. If false, it commits at once.
            The default is true, except for an exposed view with no key and no task.
        isolation: The isolation level of the call's transaction.
        task: Run in the background. With `"required"`, only for clients that know tasks.
        before_task: A function of `ctx` that asks the user before the task is stored.
        always_on: List the tool first, and keep it listed past the server's `max_tools`.
        stream: Let the tool send progress and log messages while it runs.
        rate_limit: How often each user may call it, as in `"100/hour;2/second"`.
        idempotency_key: The name of the argument that tells a retry from a new request.
        max_result_size: The most bytes that a result may have, in place of `MCP_MAX_RESULT_SIZE`.
    """

    input: Any
    output: Any
    ui: str | None
    annotations: ToolAnnotations | Mapping[str, Any] | None
    mutating: bool | None
    atomic: bool | None
    isolation: Isolation | None
    task: bool | Literal["required"]
    before_task: Function | None
    always_on: bool
    stream: bool
    rate_limit: str | None
    idempotency_key: str | None
    max_result_size: int | None


def compile_tool(function: Function, powers: Powers, options: ToolOptions) -> Operation:
    signature = Signature(function)
    common = common_fields(function, signature, powers, options, ToolOptions)
    name = checked_name(options.get("name") or signature.name, powers)
    arguments = Arguments(signature, options.get("input"))
    encoder = ToolEncoder(signature, options.get("output"))
    annotations = _annotations(options, powers)
    names_headers = b'"x-mcp-header"' in encode(arguments.schema)  # far quicker than a walk
    if names_headers and (problem := sdk.problem_with_header_parameters(arguments.schema)):
        raise signature.unusable(problem)
    if key := options.get("idempotency_key"):
        _describe_key(key, signature, arguments, read_only=annotations["readOnlyHint"])
        if options.get("atomic") is False:
            raise signature.unusable(
                "a key is stored with all the tool's writes. Drop atomic=False"
            )
    task = _task(signature, options)
    if rate := options.get("rate_limit"):
        parse_rate(rate)
    listing = {
        "name": name,
        **labels(signature, options),
        "inputSchema": arguments.schema,
        "outputSchema": encoder.output and encoder.output.schema,
        "annotations": annotations,
    }
    return Operation(
        kind="tool",
        name=name,
        arguments=arguments,
        encoder=encoder,
        listing=listing,
        ui=ui.link(options.get("ui"), listing, signature, powers),
        read_only=annotations["readOnlyHint"],
        atomic=options.get("atomic") is not False,
        demands_atomic=options.get("atomic") is True,
        isolation=_isolation(signature, options.get("isolation")),
        always_on=options.get("always_on", False),
        stream=options.get("stream", False) and not task,
        task=task,
        before_task=options.get("before_task"),
        max_result_size=options.get("max_result_size"),
        rate_limit=rate,
        idempotency_key=key,
        aliases=_aliases(options.get("input")) if key else {},
        has_header_parameters=names_headers and bool(sdk.x_mcp_header_map(arguments.schema)),
        **common,
    )


def common_fields(
    function: Function, signature: Signature, powers: Powers, options: CommonOptions, known: type
) -> dict[str, Any]:
    """The fields of an `Operation` that every kind fills in the same way."""
    names = known.__annotations__
    if unknown := options.keys() - names.keys():
        raise TypeError(f"Unknown option {min(unknown)}=. The options are: {', '.join(names)}.")
    return {
        "function": function,
        "signature": signature,
        "powers": powers,
        "timeout": options.get("timeout"),
        "scopes": scope_set(options.get("scopes")),
        "visible": options.get("visible"),
        "log_arguments": options.get("log_arguments", False),
    }


def labels(signature: Signature, options: CommonOptions) -> dict[str, Any]:
    description = checked_description(options.get("description"), signature)
    icons, meta = checked_icons(options.get("icons")), checked_meta(options.get("meta"))
    return {
        "title": options.get("title"),
        "description": description,
        "icons": icons,
        "_meta": meta,
    }


def _annotations(options: ToolOptions, powers: Powers) -> dict[str, Any]:
    try:
        given = ToolAnnotations.model_validate(options.get("annotations") or {}, extra="forbid")
    except ValidationError as error:
        known = ", ".join(str(field.alias) for field in ToolAnnotations.model_fields.values())
        raise ValueError(f"Bad annotation {error.errors()[0]['loc'][0]!r}. Use: {known}.") from None
    explicit = given.model_dump(by_alias=True, exclude_none=True)
    mutating = options.get("mutating")
    writes = "knowledge:ingest" in powers.permits if mutating is None else mutating
    if explicit.get("readOnlyHint", not writes):
        return {"readOnlyHint": True, "destructiveHint": False, "openWorldHint": False, **explicit}
    return {"readOnlyHint": False, **explicit}


def _task(signature: Signature, options: ToolOptions) -> Any:
    task = options.get("task", False)
    if task not in (False, True, "required"):
        raise signature.unusable('task= must be True or "required"')
    if task and options.get("atomic") is False:
        raise signature.unusable("a task commits with its result. Drop atomic=False")
    if options.get("before_task") and not task:
        raise signature.unusable("before_task= is for a task. Add task=True")
    return task


def _aliases(declared: Any) -> dict[str, str]:
    fields = getattr(declared, "model_fields", {}).items()
    return {n: f.validation_alias for n, f in fields if isinstance(f.validation_alias, str)}


def _isolation(signature: Signature, given: str | None) -> str | None:
    if given is None:
        return None
    level, known = " ".join(str(given).lower().replace("_", " ").split()), get_args(Isolation)
    if level not in known:
        raise signature.unusable(f"isolation= must be one of: {', '.join(known)}")
    return level


def _describe_key(key: str, signature: Signature, arguments: Arguments, *, read_only: bool) -> None:
    field = arguments.schema.get("properties", {}).get(key)
    if field is None:
        raise signature.unusable(f"idempotency_key= names no argument. Add `{key}: str`")
    if read_only:
        raise signature.unusable("idempotency_key= is for tools that write. Add mutating=True")
    field["description"] = f"{field.get('description', '')} {_ASK_FOR_A_UUID}".strip()
