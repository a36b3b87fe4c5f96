"""The server that the official conformance suite expects. It reads DATABASE_URL."""

import io
import os
import time
import wave
from typing import Annotated, Literal

from flask import Flask
from pydantic import BaseModel, Field, create_model

from flask_mcp import MCP, Context, ToolError, ToolResult

app = Flask(__name__)
app.config.update(SECRET_KEY="a key for tests", MCP_DATABASE_URL=os.environ["DATABASE_URL"])
app.config.update(MCP_TASK_WORKERS=8)  # The suite leaves tasks of a minute running.
mcp = MCP(app, name="conformance", version="1.0", public=True, subscriptions=True)

PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de"
    "0000000c49444154789c63f8cfc0000003010100c9fe92ef0000000049454e44ae426082"
)
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}


def embedded(uri, text, mime_type="text/plain"):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": mime_type, "text": text}}


def form(**fields):
    return create_model("Form", **{name: (kind, ...) for name, kind in fields.items()})


def ask_and_report(ctx, message, model):
    try:
        return f"action=accept, content={ctx.elicit(message, model)}"
    except ToolError as error:
        if not error.code.startswith("USER_"):
            raise
        return error.message


@mcp.tool
def test_simple_text():
    """Return text."""
    return "This is a simple text response for testing."


@mcp.tool
def test_image_content():
    """Return an image."""
    return ToolResult(content=[IMAGE])


@mcp.tool
def test_audio_content():
    """Return a moment of silence."""
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return ToolResult(content=[{"type": "audio", "data": file.getvalue(), "mimeType": "audio/wav"}])


@mcp.tool
def test_embedded_resource():
    """Return a resource."""
    return ToolResult(
        content=[embedded("test://embedded-resource", "This is an embedded resource content.")]
    )


@mcp.tool
def test_multiple_content_types():
    """Return text, an image and a resource."""
    data = embedded(
        "test://mixed-content-resource", '{"test":"data","value":123}', "application/json"
    )
    return ToolResult("Multiple content types test:", content=[IMAGE, data])


@mcp.tool(stream=True)
@mcp.tool(stream=True, name="test_logging_tool")
def test_tool_with_logging(ctx: Context):
    """Send three log messages."""
    for step in ("execution started", "processing data", "execution completed"):
        ctx.notify("info", f"Tool {step}")
        time.sleep(0.05)
    return "Logged."


@mcp.tool(stream=True)
def test_tool_with_progress(ctx: Context):
    """Report progress."""
    for done in (0, 50, 100):
        ctx.progress(done, 100)
        time.sleep(0.05)
    return "Finished."


@mcp.tool
def test_error_handling():
    """Fail."""
    raise ToolError("This tool intentionally returns an error for testing")


@mcp.tool
@mcp.tool(name="test_missing_capability")
def test_sampling(ctx: Context, prompt: str = "Say something."):
    """Ask the client's model."""
    return f"LLM response: {ctx.sample(prompt, max_tokens=100).content.text}"


@mcp.tool
@mcp.tool(name="test_streaming_elicitation", stream=True)
def test_elicitation(ctx: Context, message: str = "Who are you?"):
    """Ask the user."""
    return f"User response: {ask_and_report(ctx, message, form(username=str, email=str))}"


class Defaults(BaseModel):
    name: str = "John Doe"
    age: int = 30
    score: float = 95.5
    status: Literal["active", "inactive", "pending"] = "active"
    verified: bool = True


@mcp.tool
def test_elicitation_sep1034_defaults(ctx: Context):
    """Ask with a default for each type."""
    return f"Elicitation completed: {ask_and_report(ctx, 'Check these.', Defaults)}"


@mcp.tool
def test_elicitation_sep1330_enums(ctx: Context):
    """Ask with each kind of choice."""
    plain = {"type": "string", "enum": [f"option{n}" for n in (1, 2, 3)]}
    titled = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
    fields = {
        "untitledSingle": plain,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {
            "type": "string",
            "enum": ["opt1", "opt2", "opt3"],
            "enumNames": ["A", "B", "C"],
        },
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    report = ask_and_report(ctx, "Choose.", {"type": "object", "properties": fields})
    return f"Elicitation completed: {report}"


@mcp.tool
def test_input_required_result_elicitation(ctx: Context):
    """Greet the user by name."""
    answer = ctx.elicit("What is your name?", form(name=str), "user_name", upfront=True)
    return f"Hello, {answer.name}!"


@mcp.tool
def test_input_required_result_sampling(ctx: Context):
    """Ask the client's model."""
    return ctx.sample("What is the capital of France?", key="capital_question").content.text


@mcp.tool
def test_input_required_result_list_roots(ctx: Context):
    """List the client's roots."""
    return ", ".join(str(root.uri) for root in ctx.roots("client_roots"))


@mcp.tool
@mcp.tool(name="test_input_required_result_tampered_state")
def test_input_required_result_request_state(ctx: Context):
    """Ask a question whose answer counts only with the sealed state."""
    return f"state-ok: {ctx.elicit('Please confirm', form(ok=bool), 'confirm').ok}"


@mcp.tool
def test_input_required_result_multiple_inputs(ctx: Context):
    """Ask three things at once."""
    messages = [{"role": "user", "content": {"type": "text", "text": "Generate a greeting"}}]
    answers = ctx.ask(
        {
            "user_name": ("What is your name?", form(name=str)),
            "greeting": {
                "method": "sampling/createMessage",
                "params": {"messages": messages, "maxTokens": 50},
            },
            "client_roots": {"method": "roots/list"},
        }
    )
    return f"{answers['greeting'].content.text} {answers['user_name'].name}"


@mcp.tool
def test_input_required_result_multi_round(ctx: Context):
    """Ask two things in turn."""
    name = ctx.elicit("Step 1: What is your name?", form(name=str), "step1").name
    color = ctx.elicit("Step 2: What is your favorite color?", form(color=str), "step2").color
    return f"{name} likes {color}"


@mcp.tool
def test_input_required_result_capabilities(ctx: Context):
    """Ask the user, or else the model."""
    try:
        return ctx.elicit("What is your name?", form(name=str)).name
    except ToolError:
        return ctx.sample("Make up a name.").content.text


@mcp.tool
def test_trigger_tool_change():
    """Announce a change of the tools."""
    mcp.announce(tools=True)


@mcp.tool
def test_trigger_prompt_change():
    """Announce a change of the prompts."""
    mcp.announce(prompts=True)


@mcp.tool
def test_custom_header(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
    """Echo an argument that is also a header."""
    return region


TEXT = {"type": "string"}


@mcp.tool(
    input={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {
            "address": {
                "$anchor": "addressDef",
                "type": "object",
                "properties": {"street": TEXT, "city": TEXT},
            }
        },
        "properties": {
            **dict.fromkeys(("name", "phone", "email"), TEXT),
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {**TEXT, "enum": ["phone", "email"]},
        },
        "allOf": [{"anyOf": [{"required": [way]} for way in ("phone", "email")]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    }
)
def json_schema_2020_12_tool(**contact):
    """Tool with JSON Schema 2020-12 features"""
    return contact


@mcp.resource("test://static-text")
@mcp.resource("test://watched-resource", name="watched")
def static_text():
    """Some text."""
    return "This is the content of the static text resource."


@mcp.resource("test://static-binary", mime_type="image/png")
def static_binary():
    """One red pixel."""
    return PNG


@mcp.resource("test://template/{id}/data")
def template_data(id: str):
    """The data of an id."""
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


@mcp.prompt
def test_simple_prompt():
    """A prompt."""
    return "This is a simple prompt for testing."


@mcp.prompt
def test_prompt_with_arguments(arg1: str, arg2: str):
    """A prompt with arguments."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@mcp.prompt
def test_prompt_with_embedded_resource(resourceUri: str):
    """A prompt with a resource."""
    return [
        embedded(resourceUri, "Embedded resource content for testing."),
        "Please process the embedded resource above.",
    ]


@mcp.prompt
def test_prompt_with_image():
    """A prompt with an image."""
    return [IMAGE, "Please analyze the image above."]


@mcp.prompt
def test_input_required_result_prompt(ctx: Context):
    """A prompt that asks first."""
    return ctx.elicit(
        "What context should the prompt use?", form(context=str), "user_context"
    ).context


@mcp.completion
def complete(value: str):
    return [word for word in ("paris", "park", "party") if word.startswith(value)]


@mcp.tool
def greet(name: str):
    """Greet."""
    return f"Hello, {name}!"


@mcp.tool(task=True)
def slow_compute(ctx: Context, seconds: float = 0, label: str = ""):
    """Take a while."""
    for tenth in range(int(seconds * 10)):
        ctx.progress(tenth, seconds * 10, label)
        time.sleep(0.1)
    return f"Computed {label}."


@mcp.tool(task="required")
def failing_job():
    """Fail."""
    time.sleep(1)
    raise ToolError("The job failed.")


@mcp.tool(task=True)
def protocol_error_job():
    """Crash."""
    raise RuntimeError("The job crashed.")


@mcp.tool(task=True, mutating=True)
def confirm_delete(ctx: Context, filename: str):
    """Ask, and then say so."""
    return "Deleted." if ctx.elicit(f"Delete {filename}?", form(confirm=bool)).confirm else "Kept."


@mcp.tool(task=True)
def multi_input(ctx: Context):
    """Ask two things at once."""
    answers = ctx.ask({"name": ("Who?", form(name=str)), "sure": ("Sure?", form(confirm=bool))})
    return f"{answers['name'].name}: {answers['sure'].confirm}"


def users_name(ctx):
    return ctx.elicit("What is your name?", form(name=str), "user_name").name


@mcp.tool(task="required", before_task=users_name)
def test_tool_with_task(ctx: Context):
    """Ask before there is a task."""
    return f"Hello, {users_name(ctx)}!"


assert app.test_cli_runner().invoke(args="mcp db upgrade").exit_code == 0
