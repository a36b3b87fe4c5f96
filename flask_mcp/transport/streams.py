"""Calls whose answer is a stream: those that report progress, and those that ask a 2025 client."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial

from mcp_types import INTERNAL_ERROR

from flask_mcp import concurrency
from flask_mcp.call.asking import InputNeeded
from flask_mcp.call.invocation import Outcome
from flask_mcp.definitions.errors import Cancelled, ToolError, envelope
from flask_mcp.services.deadline import Cancellation
from flask_mcp.transport import endings, questions, replies
from flask_mcp.transport.channel import Channel
from flask_mcp.transport.client import LEVELS, HTTPClient
from flask_mcp.transport.exchange import Exchange
from flask_mcp.transport.replies import Events, Refusal, Reply

Attempt = Callable[[bool], Reply]
"""Is told whether it must pass through the app's hooks anew."""


def converse(
    exchange: Exchange, client: HTTPClient, attempt: Attempt, asked: InputNeeded | None = None
) -> Events:
    """Run attempts at a call, with its questions in between, until one gives a reply.

    A streaming tool starts with no question, and runs beside this generator. A plain tool comes
    here with the question of its first attempt, and runs in place again.
    """
    client.is_on_a_stream = exchange.accepts.stream
    exchange.runtime.mailbox()  # It is made in the app's context.
    return _converse(exchange, client, attempt, asked, exchange.requester.visit.capture())


def _converse(
    exchange: Exchange,
    client: HTTPClient,
    attempt: Attempt,
    asked: InputNeeded | None,
    left_by_hooks: list[object],
) -> Events:
    runs_beside = asked is None
    # An after_request hook that has ended the transaction has taken the tenant's settings with it.
    is_anew = not runs_beside or not exchange.requester.visit.can_be_handed_over(left_by_hooks)
    if is_anew:
        exchange.passage.end()
    try:
        with _cancellable(exchange, client) as cancellation:
            while True:
                if asked is not None:
                    yield from questions.ask_on_stream(exchange, client, asked)
                run = partial(attempt, is_anew)
                try:
                    reply = (
                        (yield from _beside(exchange, client, run, cancellation))
                        if runs_beside
                        else run()
                    )
                    break
                except InputNeeded as needed:
                    asked, is_anew = needed, True
                    exchange.passage.end()
    except Cancelled:
        endings.end(exchange, Outcome("cancelled"))
        return  # A cancelled request gets no response.
    except ToolError as error:
        endings.end(exchange, Outcome(error.code, error=error))
        reply = _failed(exchange, error)
    except GeneratorExit:  # The client hung up on a question.
        endings.end(exchange, Outcome("cancelled"))
        raise
    exchange.passage.end()
    yield reply


def forward_cancellation(exchange: Exchange) -> None:
    """Pass a 2025 client's `notifications/cancelled` to the worker that runs the call."""
    request_id = exchange.params.get("requestId")
    if exchange.conversation_id is None or type(request_id) not in (int, str):
        return
    mailbox, topic = exchange.runtime.mailbox(), exchange.topic("cancel", request_id)
    try:
        mailbox.send(topic, None)
    except Exception as error:  # A notification has no answer in which to say so.
        exchange.requester.logger.warning("A cancellation was not passed on: %s", error)


def _beside(
    exchange: Exchange, client: HTTPClient, attempt: Callable[[], Reply], cancellation: Cancellation
) -> Generator[bytes, None, Reply]:
    channel: Channel[bytes] = Channel()
    client.channel = channel if exchange.accepts.stream else None
    outcome: list[Reply | BaseException] = []

    def work() -> None:
        try:
            outcome.append(attempt())
        except BaseException as error:
            outcome.append(error)
        finally:
            channel.close()

    heartbeat = exchange.runtime.settings.heartbeat
    worker = concurrency.spawn(partial(copy_context().run, work))
    try:
        while (events := channel.take(heartbeat)) or not channel.is_closed:
            cancellation.repeat()
            yield b"".join(events) or replies.HEARTBEAT
        if events := channel.take(0):  # queued just as it closed
            yield b"".join(events)
    finally:
        # In 2026 a hang-up cancels the call. In 2025 it does not, and the tool runs to its end.
        cancellation.requested |= exchange.is_modern and not outcome
        channel.close()
        while not outcome:
            cancellation.repeat()
            worker.join(heartbeat)
    if isinstance(ending := outcome.pop(), BaseException):
        raise ending
    return ending


@contextmanager
def _cancellable(exchange: Exchange, client: HTTPClient) -> Iterator[Cancellation]:
    cancellation = client.cancellation = Cancellation()
    if exchange.conversation_id is None:
        yield cancellation
        return
    mailbox, topic = exchange.runtime.mailbox(), exchange.topic("cancel", exchange.request_id)
    with mailbox.receiving(topic, lambda _: concurrency.spawn(cancellation.request)):
        _recall_level(exchange, client)
        yield cancellation


def _recall_level(exchange: Exchange, client: HTTPClient) -> None:
    mailbox = exchange.runtime.mailbox()
    try:
        for level in mailbox.notes(exchange.topic("level")) if mailbox.is_working() else ():
            client.levels = LEVELS[LEVELS.index(level) :]
    except Exception as error:  # The call itself may well need no database.
        exchange.requester.logger.warning("The client's log level is not known: %s", error)


def _failed(exchange: Exchange, error: ToolError) -> Reply:
    if exchange.method != "tools/call":
        refusal = Refusal(200, error.message, code=INTERNAL_ERROR, data=envelope(error))
        return refusal.reply(exchange.request_id)
    fields = replies.failed_call(envelope(error))
    if not exchange.is_modern:
        del fields["resultType"]
    return replies.result(exchange.request_id, fields)
