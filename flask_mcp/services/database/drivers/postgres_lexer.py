"""Find the comments and quotes of SQL exactly where PostgreSQL does.

A read-only tool may be running an agent's own script, so near enough will not do.
"""

import re

_LETTER = r"A-Za-z_\x80-\U0010ffff"
# Two strings with only a line break between them are one, and its first part decides on escapes.
_CONTINUED = r"'(?:[ \t\f\v]|--[^\r\n]*+)*+[\r\n](?:[ \t\f\v\r\n]|--[^\r\n]*+)*+'"
_TOKEN = re.compile(
    rf"""(?P<comment>--[^\r\n]*|/\*)
    |(?P<quoted>[Ee]'(?:[^'\\]|\\.|''|{_CONTINUED})*+'?|'[^']*'?|"[^"]*"?
        |(?P<tag>\$(?:[{_LETTER}][{_LETTER}0-9]*+)?\$).*?(?:(?P=tag)|\Z))
    |[{_LETTER}][{_LETTER}0-9$]*""",
    re.DOTALL | re.VERBOSE,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")


def bare(sql: str) -> str:
    pieces, kept_from, position = [], 0, 0
    while token := _TOKEN.search(sql, position):
        position = _end_of_comment(sql, token.end()) if token[0] == "/*" else token.end()
        if token["comment"] or token["quoted"]:
            pieces += [sql[kept_from : token.start()], " " if token["comment"] else " ? "]
            kept_from = position
    return "".join(pieces) + sql[kept_from:]


def _end_of_comment(sql: str, start: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(sql)
