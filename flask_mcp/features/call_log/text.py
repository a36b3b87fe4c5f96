"""Stored calls, for a terminal and for programs. Much of their text is a client's own."""

import json
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import click

from flask_mcp.call.commands import print_table
from flask_mcp.call.logs import printable
from flask_mcp.call.records import NOT_ERRORS
from flask_mcp.definitions.values.encoding import decode
from flask_mcp.features.call_log.table import Figures, Row

CHART_WIDTH = 24
_BARS = "·▁▂▃▄▅▆▇█"


def as_json(row: Row) -> str:
    """With the field names of the log line. It is ASCII, so it has nothing for a terminal."""
    return json.dumps(
        {
            "timestamp": datetime.fromtimestamp(row.finished_at, UTC).isoformat(),
            "tool": row.name,
            "kind": row.kind,
            "toolkit": row.toolkit or None,
            "user": row.user_id or None,
            "tenant": row.tenant or None,
            "outcome": row.outcome,
            "duration_ms": row.duration_ms,
            "origin": row.origin,
            "session_id": row.session_id or None,
            "request_id": decode(row.request_id),
            "arguments": decode(row.arguments),
            "lines": decode(row.lines),
        }
    )


def as_lines(row: Row) -> str:
    outcome = click.style(_word(row.outcome), fg=None if row.outcome in NOT_ERRORS else "red")
    who = {"user": row.user_id, "tenant": row.tenant, "origin": row.origin * (row.origin != "http")}
    parts = [_local(row.finished_at), _word(row.name), outcome, f"{row.duration_ms:.0f} ms"]
    lines = ["  ".join([*parts, *(f"{name}={_word(text)}" for name, text in who.items() if text)])]
    if row.arguments != "null":
        lines.append(printable(f"arguments: {row.arguments}"))
    for line in decode(row.lines):
        fields = [f"{name}={value!r}" for name, value in line.get("fields", {}).items()]
        lines.append(printable(" ".join([line["level"], line["message"], *fields])))
    return "\n    ".join(lines)


def figures_as_json(figures: Figures, counts: Sequence[int]) -> str:
    name, calls, errors, median, p95 = figures
    shown: dict[str, Any] = {"tool": name, "count": calls, "error_rate": errors / calls}
    return json.dumps(shown | {"median_ms": median, "p95_ms": p95, "over_time": counts})


def print_summary(
    figures: Sequence[Figures], counts: dict[str, list[int]], start: float, end: float
) -> None:
    rows = [
        (
            _word(each.name),
            f"{each.calls:,}",
            f"{each.errors / each.calls:.1%}",
            f"{each.median_ms:.1f} ms",
            f"{each.p95_ms:.1f} ms",
            _chart(counts.get(each.name, [0])),
        )
        for each in figures
    ]
    print_table(("Tool", "Calls", "Errors", "Median", "95th", "Over time"), rows)
    click.echo(f"From {_local(start)} to {_local(end)}.")


def _chart(counts: Sequence[int]) -> str:
    top = max(counts) or 1
    return "".join(_BARS[math.ceil(count / top * (len(_BARS) - 1))] for count in counts)


def _local(moment: float) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M:%S")


def _word(text: str) -> str:
    """Quoted, if it could pass for several of a line's parts."""
    return text if text.isprintable() and " " not in text else printable(repr(text))
