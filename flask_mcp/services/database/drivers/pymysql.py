"""MariaDB and MySQL, through PyMySQL. It is plain Python, so gevent needs no help with it."""

import copy
import re
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql
from pymysql.constants import CLIENT, SERVER_STATUS

from flask_mcp.services.database import statements
from flask_mcp.services.database.drivers.base import Driver, Failure, shut_down
from flask_mcp.services.database.rules import Rules
from flask_mcp.services.database.statements import FLAGS, Effect
from flask_mcp.services.deadline import Deadline

_FAILURES: dict[int, Failure] = {
    **dict.fromkeys((1020, 1205, 1213), "conflict"),
    **dict.fromkeys((1317, 1969, 3024), "timeout"),
    **dict.fromkeys((0, 1040, 1053, 1927, 2002, 2003, 2006, 2013), "outage"),
    1792: "read only",
    1146: "no table",
    1568: "late isolation",
}
# The server runs what is in a comment that starts with `/*!` or `/*M!`.
_COMMENT_OR_QUOTED = re.compile(
    r"""(--(?=\s|\Z)[^\n]*|\#[^\n]*|/\*(?!M?!).*?(?:\*/|\Z)|/\*M?!\d*|\*/)"""
    r"""|'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|`[^`]*`?""",
    FLAGS,
)
_READS = re.compile(
    r"[\s(]*(?:SELECT|WITH|VALUES|SHOW|DESC|DESCRIBE|EXPLAIN|SAVEPOINT|RELEASE|ROLLBACK)\b", FLAGS
)
_EXECUTABLE_COMMENT = re.compile(r"/\*M?!", FLAGS)
_COMMITS_BY_ITSELF = re.compile(
    r"(?:\A|;)\s*((?:CREATE(?:\s+OR\s+REPLACE)?+|DROP)\b(?!\s+TEMPORARY)|START|BEGIN|XA"
    r"|ALTER|RENAME|TRUNCATE|LOCK|UNLOCK|GRANT|REVOKE|FLUSH|OPTIMIZE|REPAIR|(?:ANALYZE|CHECK)\s+TABLE"
    r"|SET\b[^;]*\bautocommit)\b",
    FLAGS,
)
_CHANGES_THE_SESSION = re.compile(
    r"\A\s*(?:SET|USE|PREPARE)\b|\b(?:TEMPORARY|GET_LOCK)\b|:=|INTO\s*@", FLAGS
)


class PyMySQL(Driver):
    database = "mysql"
    can_defer_commits = True
    refused = frozenset({"autocommit", "begin", "connect", "ping", "query"})

    def __init__(self, connection: Any, deadline: Deadline, *, is_ours: bool = False) -> None:
        super().__init__(connection, deadline, is_ours=is_ours)
        self._is_mariadb = "MariaDB" in connection.server_version
        self._limit: float | None = None
        self._knows_status = False

    @classmethod
    def connect(cls, url: str, seconds: float) -> Any:
        parts = urlsplit(url)
        options: dict[str, Any] = dict(parse_qsl(parts.query))
        return pymysql.connect(
            host=parts.hostname,
            port=parts.port or 3306,
            user=unquote(parts.username or ""),
            password=unquote(parts.password or ""),
            database=unquote(parts.path[1:]),
            **{"connect_timeout": seconds, **options},
        )

    @staticmethod
    def failure_of(error: BaseException) -> Failure | None:
        return _FAILURES.get(error.args[0]) if error.args and type(error.args[0]) is int else None

    def begin(self, rules: Rules, savepoint: str | None, *, autocommit: bool = False) -> bool:
        self._set_limit()
        if savepoint is not None:
            # An open transaction cannot be made read-only. It is kept from writing by what
            # `effect_of` lets through, and by the rollback that ends every read-only call.
            self.execute(f"SAVEPOINT {savepoint}")
            return True
        if rules.isolation:
            self.execute(f"SET TRANSACTION ISOLATION LEVEL {rules.isolation}")
        self.execute("START TRANSACTION" + " READ ONLY" * rules.read_only)
        return False

    def finish(self, *, keep_open: bool) -> None:
        try:
            if not keep_open and self.is_open():
                self.rollback()
            if self._limit is not None:
                self.execute(
                    f"SET @@{self._limit_name} = @flask_mcp_limit, @flask_mcp_limit = NULL"
                )
        except pymysql.Error:
            self.is_spoiled = True

    def is_open(self) -> bool:
        if not self._knows_status and not self.is_lost():
            # PyMySQL reads the server's status from neither rows nor errors.
            with suppress(pymysql.Error):
                self.execute("DO 0")
            self._knows_status = True
        is_open = self.connection.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS
        return bool(is_open) or self.is_lost()

    def is_lost(self) -> bool:
        return not self.connection.open

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> Any:
        cursor = self.connection.cursor(pymysql.cursors.Cursor)
        cursor.execute(sql, parameters)
        return cursor

    def effect_of(self, cursor: Any, query: Any, parameters: Any, rules: Rules) -> Effect:
        sql = query.decode("latin-1") if isinstance(query, bytes | bytearray) else query
        effect = statements.effect_of(sql, _bare, rules.read_only)
        if effect.control is None:
            bare = _bare(sql)
            if rules.read_only:
                self._check_reads(cursor.mogrify(query, parameters) if parameters else sql)
            elif rules.atomic and (found := _COMMITS_BY_ITSELF.search(bare)):
                raise RuntimeError(
                    f"This SQL was not run, as its {found[1].split()[0].upper()} would commit the "
                    "call's transaction. Declare the tool with atomic=False."
                )
            self.is_spoiled |= bool(_CHANGES_THE_SESSION.search(bare))
        return effect

    def statement(self, run: Callable[[], Any]) -> Any:
        limit = self._limit or 0
        if limit - self.deadline.check() > min(1, limit / 10):
            self._set_limit()
        try:
            return run()
        except pymysql.Error:
            self._knows_status = False  # A deadlock rolls the whole transaction back.
            raise

    def interrupt(self) -> None:
        with suppress(pymysql.Error, OSError), closing(self._another()) as other:
            other.cursor().execute("KILL QUERY %s", [self.connection.thread_id()])

    def cut(self) -> None:
        shut_down(lambda: self.connection._sock.fileno())

    @property
    def _limit_name(self) -> str:
        return "max_statement_time" if self._is_mariadb else "max_execution_time"

    def _set_limit(self) -> None:
        keep = f"@flask_mcp_limit = @@{self._limit_name}, " * (self._limit is None)
        self._limit = self.deadline.check()
        value = f"{self._limit + 0.001:.3f}" if self._is_mariadb else int(self._limit * 1000) + 1
        self.execute(f"SET {keep}@@{self._limit_name} = {value}")

    def _check_reads(self, sql: str) -> None:
        takes_scripts = self.connection.client_flag & CLIENT.MULTI_STATEMENTS
        is_script = takes_scripts and ";" in sql.rstrip("; \t\r\n")
        bare = _bare(sql)
        is_disguised = _EXECUTABLE_COMMENT.search(sql) or statements.effect_of(sql, _bare, True)[0]
        if (
            is_script
            or is_disguised
            or not _READS.match(bare)
            or re.search(r"\bINTO\b", bare, re.I)
        ):
            raise statements.not_read_only()

    def _another(self) -> Any:
        other = copy.copy(self.connection)
        other._sock = other._rfile = other._result = None
        other.connect()
        return other


def _bare(sql: str) -> str:
    return _COMMENT_OR_QUOTED.sub(lambda found: " " if found[1] else " ? ", sql)
