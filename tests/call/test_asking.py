"""Questions for the client, in both eras."""

import mcp_types as types
import pytest
from pydantic import BaseModel

from flask_mcp import Context, ToolError, User
from tests.support.wire import HANDSHAKE, MODERN

SAMPLED = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hi"}}


class Sure(BaseModel):
    sure: bool


def accept(**content):
    return {"action": "accept", "content": content}


def converse(wire, name, answer, **arguments):
    """Call a tool, and answer its questions as a client of the wire's era would."""
    params = {"name": name, "arguments": arguments}
    reply = wire.connect().request("tools/call", params)
    while wire.era == MODERN and reply.json.get("result", {}).get("resultType") == "input_required":
        answers = {key: answer(each) for key, each in reply.result["inputRequests"].items()}
        state = {"inputResponses": answers, "requestState": reply.result["requestState"]}
        reply = wire.request("tools/call", params | state)
    while wire.era != MODERN and reply.is_stream and (message := reply.next()):
        if "id" in message and "method" in message:
            assert wire.send({"id": message["id"], "result": answer(message)}).status == 202
    return reply


@pytest.fixture
def wire(mcp, serve, db):
    def purge(ctx: Context, note: str = ""):
        """Delete everything."""
        count = ctx.db.execute("DELETE FROM things").rowcount
        try:
            return str(ctx.elicit(f"Delete {count} records?", Sure, key="sure").sure)
        except ToolError:
            if note != "handle":
                raise
            return "handled"
        except Exception:
            return "swallowed"

    mcp.tool(purge, mutating=True)
    mcp.tool(purge, name="streamed", mutating=True, stream=True)
    db("INSERT INTO things VALUES ('a'), ('b'), ('c')")
    return serve(mcp, database_url=db.url, upgrade=True)


@pytest.mark.parametrize("tool", ["purge", "streamed"])
def test_nothing_is_held_while_the_user_thinks_and_a_changed_question_is_asked_again(
    wire, db, era, adapter, tool
):
    asked = []

    def answer(request):
        asked.append(request["params"]["message"])
        db("LOCK things NOWAIT; INSERT INTO things VALUES ('d') ON CONFLICT DO NOTHING")
        return accept(sure=True)

    assert converse(wire, tool, answer).value == "True"
    assert asked == ["Delete 3 records?", "Delete 4 records?"] and db("SELECT * FROM things") == []


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        ({"action": "decline"}, "USER_DECLINED"),
        ({"action": "cancel"}, "USER_CANCELLED"),
        (accept(sure="hm"), "INVALID_ANSWER"),
    ],
)
def test_any_other_answer_is_an_error_unless_the_tool_handles_it(wire, db, era, answer, code):
    assert converse(wire, "purge", lambda request: answer).error["code"] == code
    assert len(db("SELECT * FROM things")) == 3
    assert converse(wire, "purge", lambda request: answer, note="handle").value == "handled"


def test_several_questions_at_once_and_in_turn(mcp, wire, era):
    @mcp.tool(rate_limit="1/hour")
    async def survey(ctx: Context):
        """Ask."""
        both = ctx.ask({"sure": ("Sure?", Sure), "roots": types.ListRootsRequest()})
        again = [
            ctx.elicit("Again?", {"type": "object", "properties": {"n": {"type": "integer"}}})["n"]
            for _ in range(2)
        ]
        return [
            both["sure"].sure,
            str(ctx.roots()[0].uri),
            ctx.sample("Say hi", system_prompt="Be brief").content.text,
            again,
        ]

    numbers = iter(range(9))

    def answer(request):
        if request["method"] == "elicitation/create":
            return (
                accept(sure=True)
                if request["params"]["message"] == "Sure?"
                else accept(n=next(numbers))
            )
        return SAMPLED if "sampling" in request["method"] else {"roots": [{"uri": "file:///a"}]}

    assert converse(wire, "survey", answer).value == '[true,"file:///a","Hi",[0,1]]'


def test_a_bare_except_does_not_swallow_the_question(mcp, wire, db):
    @mcp.tool(mutating=True)
    def stubborn(ctx: Context):
        """Ask."""
        ctx.db.execute("DELETE FROM things")
        try:
            ctx.elicit("Sure?", Sure)
        except BaseException:
            return "went on"

    assert wire.call("stubborn").result["resultType"] == "input_required"
    assert len(db("SELECT * FROM things")) == 3


def test_state_is_bound_to_its_user_call_expiry_and_key(mcp, wire, serve, db):
    def second_round(first, second, **changes):
        state = {
            "requestState": first.call("purge").result["requestState"],
            "inputResponses": {"sure": accept(sure=False)},
        }
        return second.request("tools/call", {"name": "purge", **state, **changes}).json

    brief = serve(mcp, database_url=db.url, answer_timeout=1e-6)
    rekeyed = serve(mcp, database_url=db.url, secret_key="a new key")
    for refused in (
        second_round(wire.as_user("7@a"), wire.as_user("7@b")),
        second_round(wire, wire, name="streamed"),
        second_round(wire, wire, arguments={"note": "x"}),
        second_round(wire, wire, requestState="forged"),
        second_round(brief, brief),
        second_round(wire, rekeyed),
    ):
        assert refused["error"]["message"] == "Invalid or expired requestState"
    assert second_round(wire, wire, requestState=None)["result"]["resultType"] == "input_required"
    rekeyed.app.config["SECRET_KEY_FALLBACKS"] = [wire.app.secret_key]
    assert second_round(wire, rekeyed)["result"]["content"][0]["text"] == "False"


def test_a_client_is_not_asked_what_it_cannot_answer(wire, era):
    wire.capabilities = {"elicitation": {"url": {}}}
    answer = wire.connect().call("purge")
    if era == MODERN:
        assert answer.status == 400
        assert answer.json["error"]["data"] == {
            "requiredCapabilities": {"elicitation": {"form": {}}}
        }
    else:
        assert answer.error["code"] == "CLIENT_UNSUPPORTED"


@pytest.mark.parametrize("era", [HANDSHAKE])
def test_where_asking_cannot_work_it_fails_at_once(mcp, serve, db, era):
    @mcp.tool
    def ask(ctx: Context):
        """Ask."""
        ctx.elicit("Sure?", Sure)

    for settings, cause in [
        ({}, "PostgreSQL"),
        ({"database_url": db.url, "secret_key": None}, "SECRET_KEY"),
        ({"database_url": db.url}, "db upgrade"),
        ({"database_url": db.url, "upgrade": True, "answer_timeout": 0.05}, "no answer came"),
    ]:
        assert cause in serve(mcp, **settings).connect().call("ask").error["message"]


@pytest.mark.parametrize("era", [HANDSHAKE])
def test_a_session_that_no_longer_opens_is_ended_only_where_it_is_needed(mcp, wire, db, era):
    mcp.tool(lambda: "plain", name="plain", description="T.")
    mcp.tool(lambda: "done", name="job", description="T.", task=True)
    wire.connect().app.secret_key = "a new key"
    assert wire.call("plain").value == "plain"
    for tool in ("purge", "streamed", "job"):
        answer = wire.call(tool)
        assert answer.status == 404 and "Start a new one" in answer.json["error"]["message"]
    assert wire.send({"id": "an old question", "result": accept(sure=True)}).status == 404
    assert len(db("SELECT * FROM things")) == 3 and db("SELECT * FROM flask_mcp_tasks") == []
    assert converse(wire, "purge", lambda request: accept(sure=True)).value == "True"


@pytest.mark.parametrize("era", [HANDSHAKE])
@pytest.mark.parametrize("first", ["commit", "event"])
def test_when_it_is_too_late_for_a_404_the_call_says_that_its_session_expired(
    mcp, wire, db, era, first
):
    @mcp.tool(mutating=True, atomic=False, stream=True)
    def late(ctx: Context):
        """Ask late."""
        ctx.db.execute("DELETE FROM things")
        ctx.db.commit() if first == "commit" else ctx.progress(1)
        ctx.elicit("Sure?", Sure)

    wire.connect().app.secret_key = "a new key"
    answer = wire.call("late")
    error = answer.error if first == "commit" else answer.json["error"]["data"]
    assert answer.status == 200
    assert (error["code"], "committed" in error) == ("SESSION_EXPIRED", first == "commit")
    assert len(db("SELECT * FROM things")) == (0 if first == "commit" else 3)


def test_the_test_client_answers_questions(mcp, wire):
    client = mcp.test_client(wire.app, User(1), answer=lambda request: accept(sure=True))
    assert client.call("purge").text == "True"
