"""Compile functions into prompts, and into the completion of their arguments."""

from collections.abc import Iterable, Iterator
from typing import Any

from mcp_types import GetPromptResult, PromptMessage

from flask_mcp.definitions.operations import Function, Operation, checked_name
from flask_mcp.definitions.powers import Powers
from flask_mcp.definitions.schemas.arguments import Arguments, TextArguments
from flask_mcp.definitions.schemas.signatures import Signature
from flask_mcp.definitions.tools import CommonOptions, common_fields, labels
from flask_mcp.definitions.values.encoding import encode
from flask_mcp.definitions.values.results import Scrub, block_for

COMPLETION_PARAMETERS = ("ref", "argument", "value", "arguments")
_MAX_COMPLETIONS = 100  # the protocol's limit


def compile_prompt(function: Function, powers: Powers, options: CommonOptions) -> Operation:
    signature = Signature(function)
    name = checked_name(options.get("name") or signature.name, powers)
    arguments = TextArguments(signature)
    listed = [
        {"name": argument, "required": argument in arguments.schema.get("required", ())}
        | ({"description": field["description"]} if "description" in field else {})
        for argument, field in arguments.schema["properties"].items()
    ]
    return Operation(
        kind="prompt",
        name=name,
        arguments=arguments,
        encoder=_encode_messages,
        listing={"name": name, **labels(signature, options), "arguments": listed},
        **common_fields(function, signature, powers, options, CommonOptions),
    )


def compile_completion(function: Function, powers: Powers) -> Operation:
    signature = Signature(function)
    if signature.parameters.keys() - set(COMPLETION_PARAMETERS):
        raise signature.unusable(f"a completion takes any of: {', '.join(COMPLETION_PARAMETERS)}")
    return Operation(
        kind="completion",
        name=powers.id,
        arguments=Arguments(signature),
        encoder=_encode_completions,
        **common_fields(function, signature, powers, {}, CommonOptions),
    )


def _encode_messages(value: Any, scrub: Scrub, params: dict[str, Any], /) -> bytes:
    if isinstance(value, GetPromptResult):
        value = value.messages
    messages = [message for each in _several(value) for message in _messages(each)]
    return scrub(encode({"messages": messages}))


def _messages(given: Any) -> list[dict[str, Any]]:
    """A message holds one block, so a role with several blocks gives several messages."""
    role, content = "user", given
    if isinstance(given, PromptMessage):
        role, content = given.role, given.content
    elif isinstance(given, dict) and given.keys() >= {"role", "content"}:
        role, content = given["role"], given["content"]
    if role not in ("user", "assistant"):
        raise ValueError(f"A prompt message's role is 'user' or 'assistant', not {role!r}.")
    if content is None:
        raise TypeError("A prompt's message is None. Return text, or a list of messages.")
    return [{"role": role, "content": block_for(each)} for each in _several(content)]


def _several(value: Any) -> Iterable[Any]:
    return value if isinstance(value, list | tuple | Iterator) else [value]


def _encode_completions(found: Iterable[Any] | None, scrub: Scrub, params: Any, /) -> bytes:
    values = [found] if isinstance(found, str) else [str(value) for value in found or ()]
    page, total = values[:_MAX_COMPLETIONS], len(values)
    completion = {"values": page, "total": total, "hasMore": total > len(page)}
    return scrub(encode({"completion": completion}))
