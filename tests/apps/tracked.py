"""An app under Sentry. Run as a script, it calls its tools and prints what Sentry was sent."""

import json
import sys

import sentry_sdk
from flask import Flask
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from flask_mcp import MCP, ToolError
from tests.support.wire import ERAS, Wire

events, spans = [], InMemorySpanExporter()


class InMemory(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            events.append(event["exception"]["values"][-1]["type"])


def create_app():
    app = Flask(__name__)
    mcp = MCP(app, public=True)

    def divide(by: int) -> float:
        """Divide."""
        if by < 0:
            raise ToolError("No.")
        return 6 / by

    async def divide_later(by: int) -> float:
        """Divide."""
        return divide(by)

    mcp.tool(divide)
    mcp.tool(divide, name="divide_aloud", stream=True)
    mcp.tool(divide_later)
    return app


def what_happens(wire, name):
    events.clear()
    spans.clear()
    return {
        "value": wire.call(name, by=2).value,
        "errors": [wire.call(name, by=by).error["code"] for by in (-1, 0)],
        "unknown": wire.call("nope").json["error"]["code"],
        "events": list(events),
        "spans": sum(each.name == f"tools/call {name}" for each in spans.get_finished_spans()),
    }


if __name__ == "__main__":
    sentry_sdk.init("http://key@127.0.0.1/1", transport=InMemory, traces_sample_rate=1)
    if "provider" in sys.argv:
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(spans))
        trace.set_tracer_provider(provider)
    app, names = create_app(), ("divide", "divide_aloud", "divide_later")
    print(json.dumps([what_happens(Wire(app, era, None), name) for era in ERAS for name in names]))
