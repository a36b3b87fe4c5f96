"""Find, before it runs, the SQL that would end a call's transaction."""

import re

_FLAGS = re.IGNORECASE | re.DOTALL
_MAY_BE_CONTROL = re.compile(r";\s*(?:--|/\*|COMMIT|END|ROLLBACK|ABORT|BEGIN|START|PREP)", _FLAGS)
_COMMENT_OR_QUOTED = re.compile(
    r"""--[^\r\n]*|/\*(?:/\*.*?(?:\*/|\Z)|.)*?(?:\*/|\Z)|"[^"]*"|'[^']*'"""
    r"|(?<![\w$])(?:E'(?:[^'\\]|\\.|'')*+'?|(\$(?!\d)\w*\$).*?(?:\1|\Z))",
    _FLAGS,
)
# The END of a PostgreSQL routine or of a SQLite trigger is no COMMIT.
_BODY = re.compile(r"\b(?:BEGIN\s+ATOMIC|TRIGGER\s[^;]*\sBEGIN)\s.*?(?:;\s*END\b|\Z)", _FLAGS)
_ALONE = re.compile(
    r"\s*(?:(?P<commit>COMMIT|END)|(?P<rollback>ROLLBACK|ABORT)|BEGIN(?:\s+IMMEDIATE)?|START)"
    r"(?:\s+(?:WORK|TRANSACTION))?[\s;]*",
    _FLAGS,
)
_ENDING = re.compile(
    r";\s*(COMMIT|END|ABORT|PREPARE\s+TRANSACTION|ROLLBACK(?!\s+(?:\w+\s+)?TO\b))\b", _FLAGS
)


def transaction_control(sql: str) -> str | None:
    """`begin`, `commit` or `rollback`, if `sql` is that alone. Raises if it ends one otherwise."""
    if not _MAY_BE_CONTROL.search(f";{sql}"):
        return None
    bare = _BODY.sub(" ", _COMMENT_OR_QUOTED.sub(" ", sql))
    if alone := _ALONE.fullmatch(bare):
        return alone.lastgroup or "begin"
    if ending := _ENDING.search(f";{bare}"):
        raise RuntimeError(
            f"This SQL was not run, as its {ending[1].upper()} would end the call's transaction. "
            "Leave that out, or send a plain COMMIT or ROLLBACK as a statement of its own."
        )
    return None
