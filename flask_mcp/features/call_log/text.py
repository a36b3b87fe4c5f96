"""Stored calls, for a terminal and for programs. Much of their text is a client's own."""

import json
import math
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import click
from msgspec import Raw

from flask_mcp.call.commands import print_table
from flask_mcp.call.logs import printable
from flask_mcp.call.records import NOT_ERRORS
from flask_mcp.definitions.values.encoding import decode, encode
from flask_mcp.features.call_log.table import Figures, Row

CHART_WIDTH = 24
_BARS = "·▁▂▃▄▅▆▇█"


def as_json(row: Row) -> str:
    """With the field names of the log line. It is ASCII, so it has nothing for a terminal."""
    fields = {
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
        "request_id": Raw(row.request_id),
        "arguments": Raw(row.arguments),
        "lines": Raw(row.lines),
    }
    line = encode(fields).decode()
    if line.isascii() and line.isprintable():
        return line
    return json.dumps(decode(line), separators=(",", ":"))


def as_lines(row: Row) -> str:
    text = f"{_local(row.finished_at)}  {_what(row.name, row.outcome)}  {row.duration_ms:.0f} ms"
    if row.user_id:
        text += f"  user={_word(row.user_id)}"
    if row.tenant:
        text += f"  tenant={_word(row.tenant)}"
    if row.origin != "http":
        text += f"  origin={_word(row.origin)}"
    if row.arguments != "null":
        text += f"\n    arguments: {printable(row.arguments)}"
    for line in decode(row.lines):
        fields = [f"{name}={value!r}" for name, value in line.get("fields", {}).items()]
        text += f"\n    {printable(' '.join([line['level'], line['message'], *fields]))}"
    return text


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


@lru_cache(maxsize=4096)
def _what(name: str, outcome: str) -> str:
    colour = None if outcome in NOT_ERRORS else "red"
    return f"{_word(name)}  {click.style(_word(outcome), fg=colour)}"


def _local(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def _word(text: str) -> str:
    """Quoted, if it could pass for several of a line's parts."""
    return text if text.isprintable() and " " not in text else printable(repr(text))
