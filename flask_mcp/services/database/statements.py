"""What a tool's SQL would do to its transaction, found before it runs."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

FLAGS = re.IGNORECASE | re.DOTALL
_LONGEST_REMEMBERED = 8192

_MAY_BE_CONTROL = re.compile(
    r";\s*(?:--|/\*|#|COMMIT|END|ROLLBACK|ABORT|BEGIN|START|PREP|SET\s+TRANS)", FLAGS
)
# The END of a PostgreSQL routine or of a SQLite trigger is no COMMIT.
_BODY = re.compile(r"\b(?:BEGIN\s+ATOMIC|TRIGGER\s[^;]*\sBEGIN)\s.*?(?:;\s*END\b|\Z)", FLAGS)
_ALONE = re.compile(
    r"\s*(?:(?:(?P<commit>COMMIT|END)|(?P<rollback>ROLLBACK|ABORT)"
    r"|(?P<begin>BEGIN(?:\s+(?:IMMEDIATE|DEFERRED|EXCLUSIVE))?|START))(?:\s+(?:WORK|TRANSACTION))?"
    r"|SET\s+TRANSACTION\s+ISOLATION\s+LEVEL\s+"
    r"(?P<isolation>SERIALIZABLE|REPEATABLE\s+READ|READ\s+COMMITTED))[\s;]*",
    FLAGS,
)
_ENDING = re.compile(
    r";\s*(COMMIT|END|ABORT|PREPARE\s+TRANSACTION|ROLLBACK(?!\s+(?:(?:WORK|TRANSACTION)\s+)?TO\b))\b",
    FLAGS,
)
_HARMLESS = re.compile(
    r"[\s(]*(?:SELECT(?!\s+(?:\*\s+FROM\s+)?(?!(?:count|sum|min|max|avg|set_config)\b)[\w.]+\()"
    r"|SHOW|SET|SAVEPOINT|RELEASE|ROLLBACK|VALUES|DESCRIBE|PRAGMA)\b[^;]*;?\s*",
    FLAGS,
)

Lexer = Callable[[str], str]
"""Gives SQL without its comments, and with a `?` for all that is quoted."""


class Effect(NamedTuple):
    control: str | None = None
    """`begin`, `commit`, `rollback` or an isolation level, if the statement is that alone."""
    may_write: bool = True
    """A guess from the first words. No guarantee rests on it."""


def effect_of(sql: str, lexer: Lexer, read_only: bool) -> Effect:
    """Raises for a script that would end the transaction among its other statements."""
    find = _remembered if len(sql) <= _LONGEST_REMEMBERED else _effect_of
    return find(sql, lexer, read_only)


def may_write(sql: str) -> bool:
    return not _HARMLESS.fullmatch(sql)


def may_be_control(sql: str) -> bool:
    return bool(_MAY_BE_CONTROL.search(f";{sql}"))


def refusal(word: str) -> RuntimeError:
    return RuntimeError(
        f"This SQL was not run, as its {word.upper()} would end the call's transaction. "
        "Leave that out, or send a plain COMMIT or ROLLBACK as a statement of its own."
    )


def not_read_only() -> RuntimeError:
    return RuntimeError(
        "This SQL was not run, as it does more than read. "
        "Declare a tool that writes with mutating=True."
    )


def _effect_of(sql: str, lexer: Lexer, read_only: bool) -> Effect:
    if may_be_control(sql):
        bare = lexer(sql)
        if alone := _ALONE.fullmatch(bare):
            level = " ".join((alone["isolation"] or "").lower().split())
            return Effect(level or alone.lastgroup, may_write=False)
        # A read-only tool can define no routine, so there the same words are just names.
        if ending := _ENDING.search(";" + (bare if read_only else _BODY.sub(" ", bare))):
            raise refusal(ending[1])
    return Effect(None, may_write(sql))


_remembered = lru_cache(maxsize=1024)(_effect_of)
