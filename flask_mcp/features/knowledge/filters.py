"""Which of an owner's documents a search or a list is about."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from flask_mcp.definitions.schemas.arguments import invalid, problems_in
from flask_mcp.features.knowledge.documents import Label, Moment, Owner, Status

M = TypeVar("M", bound=BaseModel)

MAX_LIMIT = 100
DATE = "coalesce(d.published_at, d.updated_at)"

_CONDITIONS = {
    "source": "d.source = %s",
    "author": "lower(d.author) = lower(%s)",
    "status": "d.status = %s",
    "since": f"{DATE} >= %s",
    "before": f"{DATE} < %s",
}
# Letter case matters only if some feed has exactly that key or name.
_IN_THE_FEED = """d.feed_id IN (
    SELECT id FROM flask_mcp_feeds WHERE (tenant, user_id) = (%s, %s)
    AND source = coalesce(%s, source) AND lower(%s) IN (lower(key), lower(name))
    ORDER BY %s IN (key, name) DESC FETCH FIRST ROW WITH TIES)"""


class Filters(BaseModel):
    """An agent often sends an empty string for what it means to leave out."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    source: Label = None
    author: Label = None
    feed: Label = None
    status: Annotated[Status | None, BeforeValidator(lambda status: status or None)] = None
    since: Moment = None
    before: Moment = None

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def where(self, owner: Owner) -> tuple[str, tuple[Any, ...]]:
        """The condition on `flask_mcp_documents d`, and its values."""
        given = self.given
        feed = given.pop("feed", None)
        conditions = ["(d.tenant, d.user_id) = (%s, %s)", *map(_CONDITIONS.__getitem__, given)]
        values = (*owner, *given.values())
        if feed is not None:
            conditions.append(_IN_THE_FEED)
            values += (*owner, self.source, feed, feed)
        return " AND ".join(conditions), values


def parsed(model: type[M], **arguments: Any) -> M:
    """A tool passes on what the agent sent, so a bad value is the agent's to hear of."""
    try:
        return model(**arguments)
    except ValidationError as error:
        raise invalid("arguments", problems_in(error)) from None


def check_limit(limit: int) -> None:
    if not 0 < limit <= MAX_LIMIT:
        raise invalid("arguments", [(("limit",), f"Give a number from 1 to {MAX_LIMIT}")])
