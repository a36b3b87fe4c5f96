"""Change notifications."""

import pytest

from flask_mcp import MCP, Context, ToolError
from flask_mcp.transport.channel import CAPACITY
from tests.support.users import load_user
from tests.support.wire import HANDSHAKE, MODERN

URIS = ["box://ann", "box://bob", "box://all"]


@pytest.fixture
def mcp():
    mcp = MCP(subscriptions=True)
    mcp.token_loader(load_user)

    @mcp.resource("box://{owner}")
    def box(ctx: Context, owner: str):
        """A box that only its owner may read."""
        return "letters" if owner in (ctx.user_id, "all") else None

    @mcp.tool
    def change(uri: str, fail: bool = False, tenant: str | None = None):
        """Change."""
        mcp.announce(uri, tenant=tenant)
        if fail:
            raise ToolError("No.")

    return mcp


@pytest.fixture(params=["postgresql", "no database"])
def wire(request, mcp, serve, db):
    database = {"database_url": db.url, "upgrade": True} if request.param == "postgresql" else {}
    return serve(mcp, heartbeat=0.02, **database)


def listen(wire, uris=URIS):
    if wire.era == MODERN:
        wanted = {"resourceSubscriptions": uris, "toolsListChanged": True}
        stream = wire.request("subscriptions/listen", {"notifications": wanted})
        assert stream.next()["method"] == "notifications/subscriptions/acknowledged"
        return stream
    wire.connect()
    for uri in uris:
        assert wire.request("resources/subscribe", {"uri": uri}).result == {}
    return wire.send(method="GET")


def test_a_change_is_told_only_if_it_commits_and_only_to_its_readers(wire, era, adapter):
    with listen(wire) as stream:
        wire.call("change", uri="box://ann", fail=True)
        wire.call("change", uri="box://ann", tenant="another")
        wire.call("change", uri="box://bob")
        wire.call("change", uri="box://all")
        assert stream.next()["params"]["uri"] == "box://all"
        wire.as_user("bob").call("change", uri="box://ann")
        assert stream.next()["params"]["uri"] == "box://ann"


def test_a_list_change_can_be_announced_outside_a_call(mcp, wire, era):
    with listen(wire) as stream, wire.app.app_context():
        mcp.announce(tools=True)
        assert stream.next()["method"] == "notifications/tools/list_changed"


@pytest.mark.parametrize("era", [HANDSHAKE])
def test_a_2025_subscription_changes_while_its_stream_is_open(wire, era):
    with listen(wire, ["box://ann"]) as stream:
        wire.request("resources/unsubscribe", {"uri": "box://ann"})
        wire.request("resources/subscribe", {"uri": "box://all"})
        wire.call("change", uri="box://ann"), wire.call("change", uri="box://all")
        assert stream.next()["params"] == {"uri": "box://all"}


def assert_ends_as_its_era_says(stream, era, why):
    """In 2026 with a cancellation and then the result of the request. Before, it just closes."""
    last = [each for each in stream.messages if "subscriptions/ack" not in each.get("method", "")]
    if era != MODERN:
        assert last == []
        return
    *_, cancelled, response = last
    assert cancelled["method"] == "notifications/cancelled" and why in cancelled["params"]["reason"]
    assert cancelled["params"]["requestId"] == response["id"] == 1
    meta = {"io.modelcontextprotocol/subscriptionId": 1}
    assert response["result"] == {"resultType": "complete", "_meta": meta}


def test_a_listener_that_falls_behind_is_told_so(mcp, serve):
    wire = serve(mcp)
    with listen(wire) as stream:
        with wire.app.app_context():
            for _ in range(CAPACITY + 1):
                mcp.announce(tools=True)
        assert_ends_as_its_era_says(stream, MODERN, "missed changes")


def test_a_listener_ends_when_its_token_does(mcp, wire, era):
    with listen(wire) as stream:
        mcp.token_loader(lambda token: load_user(token) if "bob" in token else None)
        wire.as_user("bob").call("change", uri="box://all")
        assert_ends_as_its_era_says(stream, era, "token")


def test_listeners_are_limited_and_share_one_connection(mcp, serve, db):
    wire = serve(mcp, database_url=db.url, upgrade=True, max_listeners=2)
    with listen(wire), listen(wire):
        assert wire.request("subscriptions/listen", {"notifications": {}}).status == 503
        assert len(db.backends("query LIKE '%FROM flask_mcp_mailbox%'")) == 1
    listen(wire).close()
