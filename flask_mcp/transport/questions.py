"""Carry a call's questions to its client and the answers back, across workers.

A 2026 client repeats the call with the answers and our sealed state. A 2025 client gets the
questions on the call's stream, and posts each answer to whichever worker takes it.
"""

import secrets
from collections.abc import Generator
from time import monotonic
from typing import Any

from mcp_types import INVALID_PARAMS

from flask_mcp import sdk
from flask_mcp.call.asking import InputNeeded, cannot_ask
from flask_mcp.call.invocation import Answer
from flask_mcp.definitions.errors import Cancelled
from flask_mcp.definitions.values.encoding import encode
from flask_mcp.transport import replies
from flask_mcp.transport.channel import Channel
from flask_mcp.transport.client import HTTPClient
from flask_mcp.transport.exchange import ConversationLost, Exchange

Params = dict[str, Any]


def input_required(exchange: Exchange, needed: InputNeeded) -> Params:
    asked = {key: question.fingerprint for key, question in needed.questions.items()}
    state, redactor = [asked, needed.answers], exchange.requester.redactor
    seconds = exchange.runtime.settings.answer_timeout
    return {
        "resultType": "input_required",
        "inputRequests": {key: each.shown(redactor) for key, each in needed.questions.items()},
        "requestState": exchange.seals.seal(state, _this_call(exchange), seconds),
    }


def answers_in(exchange: Exchange) -> dict[str, Answer]:
    """The answers of earlier rounds, and those that came with this one."""
    params = exchange.params
    state: Any = [{}, {}]
    if params.get("requestState") is not None:
        state = exchange.seals.open(params["requestState"], _this_call(exchange))
    if state is None:
        raise sdk.MCPError(INVALID_PARAMS, "Invalid or expired requestState")
    asked, earlier = state
    new = {
        key: (asked.get(key), each) for key, each in (params.get("inputResponses") or {}).items()
    }
    return new | {key: tuple(answer) for key, answer in earlier.items()}


def ask_on_stream(
    exchange: Exchange, client: HTTPClient, needed: InputNeeded
) -> Generator[bytes, None, None]:
    """Send the questions to a 2025 client, and wait until `client.answers` has its answers."""
    settings, mailbox = exchange.runtime.settings, exchange.runtime.mailbox()
    gives_up_at = monotonic() + settings.answer_timeout
    topic = secrets.token_hex(16)
    # The id is sealed, so an answer is known to be this user's before it touches the database.
    waiting = {
        exchange.seals.seal(topic, _this_conversation(exchange), settings.answer_timeout): key
        for key in needed.questions
    }
    answers: dict[str, Answer] = dict(needed.answers)
    inbox: Channel[Params] = Channel()
    if client.cancellation is not None:
        client.cancellation.on_request(inbox.close)
    with mailbox.receiving(topic, lambda message: inbox.put(message, 0)):
        if not mailbox.is_working():
            raise cannot_ask("the mailbox is not available. Run `flask mcp db upgrade`")
        for id, key in list(waiting.items()):
            request = needed.questions[key].shown(exchange.requester.redactor)
            yield replies.frame(encode({"jsonrpc": "2.0", "id": id, **request}))
        while waiting:
            if (left := gives_up_at - monotonic()) <= 0:
                raise cannot_ask("no answer came in time", "NO_ANSWER")
            messages = inbox.take(min(left, settings.heartbeat))
            if inbox.is_closed:
                raise Cancelled
            for message in (each for each in messages if each["id"] in waiting):
                if not isinstance(message.get("result"), dict):
                    raise cannot_ask("the client answered with an error", "NO_ANSWER")
                key = waiting.pop(message["id"])
                answers[key] = (needed.questions[key].fingerprint, message["result"])
            if not messages:
                yield replies.HEARTBEAT
    client.answers = answers


def forward_answer(exchange: Exchange) -> None:
    """Pass a 2025 client's answer to the worker that is waiting for it."""
    topic = exchange.seals.open(str(exchange.request_id), _this_conversation(exchange))
    if topic is None:
        if exchange.has_lost_its_conversation():
            raise ConversationLost
        raise replies.Refusal(400, "This answers no open question of this session.")
    exchange.runtime.mailbox().send(topic, exchange.message)


def _this_call(exchange: Exchange) -> list[Any]:
    params = exchange.params
    target = params.get("uri" if exchange.method == "resources/read" else "name")
    return [
        "call",
        *exchange.requester.caller.identity,
        exchange.method,
        target,
        params.get("arguments") or {},
    ]


def _this_conversation(exchange: Exchange) -> list[Any]:
    return ["question", exchange.topic()]
