"""What a tool can leave in a PostgreSQL session, and how the next user is spared it."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from flask_mcp.services.database.statements import FLAGS

Query = Callable[..., list[Any]]

# For a session that is ours alone. It commits apart, as a rollback would undo it.
# psycopg2 needs ISO dates.
RESET = (
    "BEGIN READ WRITE; SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; "
    "SET DateStyle TO ISO; CLOSE ALL; UNLISTEN *; DEALLOCATE ALL; DISCARD TEMP; "
    "DISCARD SEQUENCES; SELECT pg_advisory_unlock_all(); COMMIT"
)
CHOSEN = ("role", "search_path", "statement_timeout", "idle_in_transaction_session_timeout")
"""The settings that we, or `on_begin`, are most likely to choose for a transaction."""
ROLE_AND_PATH = "SELECT current_setting('role'), current_setting('search_path')"

# For each thing that outlives a transaction, the statement that ends it.
_OBJECTS = """
    SELECT format('DEALLOCATE %I', name) FROM pg_prepared_statements WHERE from_sql
    UNION ALL SELECT format('CLOSE %I', name) FROM pg_cursors WHERE is_holdable
    UNION ALL SELECT format('UNLISTEN %I', name) FROM pg_listening_channels() name
    UNION ALL SELECT format('DROP %s IF EXISTS pg_temp.%I CASCADE',
        CASE relkind WHEN 'r' THEN 'TABLE' WHEN 'v' THEN 'VIEW' ELSE 'SEQUENCE' END, relname)
        FROM pg_class WHERE relnamespace = pg_my_temp_schema() AND relkind IN ('r', 'v', 'S')
    UNION ALL SELECT 'SELECT pg_advisory_unlock_all()'
        FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""
_MAKES_AN_OBJECT = re.compile(
    r"advisory_lock|\b(?:PREPARE|LISTEN|(?:CREATE|REPLACE|INTO)\s+(?:\w+\s+)?TEMP(?:ORARY)?|WITH\s+HOLD)\b",
    FLAGS,
)
_SETS = re.compile(
    r"(?:\A|;)\s*(?:RESET|SET(?:\s+(?P<local>LOCAL)|\s+SESSION(?!\s+(?:AUTH|CHAR)))?)\s+"
    r"(?P<name>SESSION\s+\w+|TIME\s+ZONE|[\w.]+)"
    r"|set_config\s*\(\s*'(?P<argument>[\w.]+)'(?:[^;]{0,200}?,\s*(?P<is_local>true|false)\s*\))?",
    FLAGS,
)
_SPELLINGS = {
    "session authorization": ["session_authorization"],
    "session characteristics": ["default_transaction_read_only", "default_transaction_isolation"],
    "time zone": ["timezone"],
    "schema": ["search_path"],
    "names": ["client_encoding"],
    "transaction": [],
    "constraints": [],
    "all": ["search_path"],
}
_VALUE = "SELECT current_setting(%s, true)"


class Leftovers:
    """For a session that is the app's or a pooler's, where a reset would take theirs as well.

    It costs nothing until a statement looks as if it might leave something.
    """

    are_possible = False
    were_committed = False
    distrusts_values = False
    """Whether a setting may have a local value that we did not see being set."""

    def __init__(self) -> None:
        self._objects: set[Any] | None = None
        self._values: dict[str, str | None] = {}
        self._local: set[str] = set()

    def notice(self, sql: str, query: Query) -> None:
        makes_an_object, settings = (_remembered if len(sql) < 8192 else _traces)(sql)
        if makes_an_object and self._objects is None:
            self._objects, self.are_possible = set(query(_OBJECTS)), True
        for name, is_local in settings:
            if is_local and name not in self._values:
                self._local.add(name)
            elif name not in self._values:
                self._values[name], self.are_possible = query(_VALUE, [name])[0][0], True

    def clear(self, query: Query) -> bool:
        """Says whether the session is now known to be as it was."""
        is_exact = True
        for name, before in self._values.items() if self.were_committed else ():
            if query(_VALUE, [name])[0][0] != before:
                is_known = not (self.distrusts_values or name in self._local)
                query("SELECT set_config(%s, %s, false)", (name, before if is_known else None))
                is_exact &= is_known
        if self._objects is not None:
            for (statement,) in set(query(_OBJECTS)) - self._objects:
                query(statement)
        return is_exact


def _traces(sql: str) -> tuple[bool, list[tuple[str, bool]]]:
    settings = []
    for found in _SETS.finditer(sql):
        spelt = " ".join((found["name"] or found["argument"]).lower().split())
        is_local = bool(found["local"]) or (found["is_local"] or "").lower() == "true"
        settings += [(name, is_local) for name in _SPELLINGS.get(spelt, [spelt])]
    return bool(_MAKES_AN_OBJECT.search(sql)), settings


_remembered = lru_cache(maxsize=1024)(_traces)
