"""Keep Alembic's autogenerate from dropping the library's tables, which are in no app's models."""

from functools import cache
from typing import Any

_PREFIX = "flask_mcp_"


def setup(plugin: Any) -> None:
    """Alembic 1.18 and later call this, even if the app's `env.py` never imports us."""
    plugin.add_autogenerate_comparator(_leave_our_tables, "schema", **_last())


@cache
def register() -> None:
    """For an older Alembic, or an `env.py` that chooses its plugins."""
    from alembic.autogenerate import comparators

    comparators.dispatch_for("schema", **_last())(_leave_our_tables)


def _last() -> dict[str, Any]:
    from alembic import util

    priorities = getattr(util, "DispatchPriority", None)  # Without these, they run in order.
    return {"priority": priorities.LAST} if priorities else {}


def _leave_our_tables(context: Any, upgrade: Any, schemas: Any) -> None:
    upgrade.ops[:] = [
        each for each in upgrade.ops if not str(getattr(each, "table_name", "")).startswith(_PREFIX)
    ]
