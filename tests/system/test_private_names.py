"""Another library's private names can change in any release, so each has one module for them."""

import ast
from pathlib import Path

import flask_mcp

PACKAGE = Path(flask_mcp.__file__).parent
# Where they may be used, and whose they are there.
ALLOWED = {
    "adapters/compat.py": "Flask, werkzeug and Flask-Login",
    "adapters/views/frameworks.py": "the API frameworks",
    "concurrency/census.py": "CPython's count of its threads",
    "definitions/schemas/core_schemas.py": "pydantic",
    "sdk.py": "the MCP SDK",
    "services/database/drivers/": "the driver of each module",
    "services/database/orms/django.py": "Django",
    "services/database/orms/sqlalchemy": "SQLAlchemy",
}
DOCUMENTED = {
    "_asdict",
    "_replace",
    "_fields",
    "_mapping",
    "_thread",
    "_getframe",
    "_current_frames",
}
BY_NAME = ("getattr", "setattr", "hasattr", "delattr")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_on_self(node):
    return getattr(node.value, "id", None) in ("self", "cls")


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_on_self(node) and type(node.ctx) is ast.Store:
            yield node.attr
        elif isinstance(node, ast.ClassDef):
            for member in node.body:
                targets = getattr(member, "targets", None) or [getattr(member, "target", member)]
                yield from (getattr(each, "id", getattr(each, "name", "")) for each in targets)


def used_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) in BY_NAME:
            yield str(getattr(node.args[1], "value", ""))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for each in node.names:
                yield from f"{getattr(node, 'module', '')}.{each.name}".split(".")


def foreign_names(source, shared=()):
    """The private names that a module uses, but that none of its own classes has."""
    tree = ast.parse(source)
    known = {*defined_in(tree), *shared, *DOCUMENTED}
    return {name for name in used_in(tree) if is_private(name)} - known


def test_each_way_to_use_a_private_name_is_noticed():
    source = "from a._b import _c\nx._d = getattr(x, '_e')\nself._f()\nself._own = y._own"
    assert foreign_names(source) == {"_b", "_c", "_d", "_e", "_f"}


def test_private_names_of_other_libraries_stay_in_their_modules():
    sources = {p.relative_to(PACKAGE).as_posix(): p.read_text() for p in PACKAGE.rglob("*.py")}
    ours = {name for source in sources.values() for name in defined_in(ast.parse(source))}
    found = {
        path: names
        for path, source in sources.items()
        if not path.startswith(tuple(ALLOWED)) and (names := foreign_names(source, ours))
    }
    assert len(sources) > 50 and found == {}
