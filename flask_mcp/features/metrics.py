"""Counts and durations for OpenTelemetry, under its conventions for MCP."""

import sys
from typing import Any

from flask_mcp.call.feature import Feature
from flask_mcp.call.records import Ending
from flask_mcp.definitions.operations import METHODS

_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
_NAME_ATTRIBUTES = {"tool": "gen_ai.tool.name", "prompt": "gen_ai.prompt.name"}


class Metrics(Feature):
    name = "metrics"
    _durations: Any = None

    def is_listening(self, ending: Ending) -> bool:
        # Whoever sets a provider has imported this. We need not, which saves the others the time.
        return self._durations is not None or (
            "opentelemetry.metrics" in sys.modules and self._find_a_provider()
        )

    def call_finished(self, ending: Ending) -> None:
        record = ending.record
        attributes = {"mcp.method.name": METHODS[ending.invocation.kind]}
        if ending.protocol_version is not None:
            attributes["mcp.protocol.version"] = ending.protocol_version
        if record.kind == "tool":
            attributes["gen_ai.operation.name"] = "execute_tool"
        # A name that the client made up would be a new series each time.
        if record.toolkit is not None and record.kind in _NAME_ATTRIBUTES:
            attributes[_NAME_ATTRIBUTES[record.kind]] = record.name
        if record.is_error:
            attributes["error.type"] = _error_type(ending)
            attributes["flask_mcp.outcome"] = record.outcome
        self._durations.record(record.duration_ms / 1000, attributes)

    def _find_a_provider(self) -> bool:
        from opentelemetry import metrics

        provider = metrics.get_meter_provider()
        if type(provider).__module__.startswith(metrics.__name__):  # the API's own placeholder
            return False
        self._durations = provider.get_meter("flask_mcp").create_histogram(
            "mcp.server.operation.duration",
            "s",
            "The time from the admission of a call to its outcome.",
            explicit_bucket_boundaries_advisory=_BUCKETS,
        )
        return True


def _error_type(ending: Ending) -> str:
    outcome = ending.outcome
    if outcome.label == "refused" and outcome.error is not None:
        return str(outcome.error.details["code"])
    return "tool_error" if ending.invocation.kind == "tool" else outcome.label
