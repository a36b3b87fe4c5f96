"""`flask mcp logs`"""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

import click

from flask_mcp.call.commands import LONG_ENOUGH, with_database
from flask_mcp.call.runtime import Runtime
from flask_mcp.features.call_log import table, text
from flask_mcp.features.call_log.table import Query, Row

_USUAL_LIMIT = 100
_CALLS_A_WRITE = 500  # Each write is flushed.
_POLL = 0.5
_LATE = 30  # seconds by which a record may reach the table after its call has finished
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DAYS = {"today": 0, "yesterday": 1}


def _moment(context: click.Context, option: click.Parameter, given: str | None) -> float | None:
    if given is None:
        return None
    if ago := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", word := given.strip().lower()):
        return time.time() - float(ago[1]) * _UNITS[ago[2]]
    if word in _DAYS:
        midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0)
        return (midnight - timedelta(days=_DAYS[word])).timestamp()
    try:
        return datetime.fromisoformat(word.upper()).timestamp()
    except ValueError:
        raise click.BadParameter("write 15m, 2h, 7d, today, yesterday or an ISO date.") from None


@click.command()
@click.argument("toolkit", required=False)
@click.option("--user", metavar="ID")
@click.option("--tenant", metavar="ID")
@click.option("--tool", metavar="NAME")
@click.option("--since", metavar="TIME", callback=_moment, help="15m, 2h, 7d, yesterday or a date.")
@click.option("--until", metavar="TIME", callback=_moment)
@click.option("--errors", is_flag=True, help="Only the calls that failed or were refused.")
@click.option("-n", "--limit", type=click.IntRange(0), help="Only the last so many. 0 is all.")
@click.option("-f", "--follow", is_flag=True, help="Go on to print new calls.")
@click.option("--summary", is_flag=True, help="Figures for each tool, in place of the calls.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
@with_database
def logs(
    runtime: Runtime, limit: int | None, follow: bool, summary: bool, as_json: bool, **filters: Any
) -> None:
    """Show the stored calls. The app's own toolkit is `app`."""
    if summary and follow:
        raise click.UsageError("Pass either --summary or --follow.")
    feature: Any = runtime.features["call_log"]
    feature.batches().flush()
    if not runtime.settings.call_log:
        click.echo("MCP_CALL_LOG is off, so no new calls are stored.", err=True)
    query = Query(runtime, **filters)
    if summary:
        _summarise(query, as_json)
        return
    if limit is None:
        limit = 0 if as_json and not follow else _USUAL_LIMIT
    rows = _followed(query, limit) if follow else _stored(query, limit, tell=not as_json)
    shown = map(text.as_json if as_json else text.as_lines, rows)
    while some := list(islice(shown, 1 if follow else _CALLS_A_WRITE)):
        click.echo("\n".join(some))


def _stored(query: Query, limit: int, *, tell: bool = False) -> Iterator[Row]:
    with query.runtime.database.own_transaction(read_only=True, seconds=LONG_ENOUGH) as db:
        if not limit:
            yield from table.every(db, query)
            return
        rows = table.last(db, query, limit + 1)
    if tell and len(rows) > limit:
        click.echo(f"These are the last {limit}. --limit 0 shows all.", err=True)
    yield from rows[-limit:]


def _followed(query: Query, limit: int) -> Iterator[Row]:
    """Records arrive out of order, so each look goes a while back, and skips what it has seen."""

    def lately() -> Iterable[Row]:
        return _stored(replace(query, since=max(query.since or 0, time.time() - _LATE)), 0)

    seen = {(row.id, row.outcome) for row in lately()}
    for row in _stored(query, limit):
        seen.add((row.id, row.outcome))
        yield row
    while True:
        time.sleep(_POLL)
        rows = list(lately())
        yield from (row for row in rows if (row.id, row.outcome) not in seen)
        seen = {(row.id, row.outcome) for row in rows}


def _summarise(query: Query, as_json: bool) -> None:
    with query.runtime.database.own_transaction(read_only=True, seconds=LONG_ENOUGH) as db:
        figures = table.figures(db, query)
        start, end, counts = table.over_time(db, query, text.CHART_WIDTH)
    if as_json:
        for each in figures:
            click.echo(text.figures_as_json(each, counts.get(each.name, [])))
    elif figures:
        text.print_summary(figures, counts, start, end)
    else:
        click.echo("There are no such calls.")
