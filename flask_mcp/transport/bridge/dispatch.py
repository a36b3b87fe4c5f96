"""One pass of a request through the SDK's kernel."""

from typing import Any, NoReturn

from werkzeug.datastructures import Headers

from flask_mcp import sdk
from flask_mcp.transport.client import HTTPClient
from flask_mcp.transport.exchange import Exchange


class Dispatch:
    """What a handler gets with its params, and where it leaves what the kernel is not to see."""

    may_splice = False
    """True if no code of the developer's stands between the handler and the response."""
    encoded: bytes | None = None
    """The bulk of a result, to be spliced into the response."""
    result: dict[str, Any] | None = None
    """Set if the handler has run already, so that the kernel only has to check its result."""
    listening: Any = None
    """What a `subscriptions/listen` asked for, once the kernel has validated it."""
    awaited_task: str | None = None
    """The task whose result is to be the answer."""

    def __init__(self, exchange: Exchange, client: HTTPClient) -> None:
        self.exchange = exchange
        self.client = client

    @property
    def headers(self) -> Headers:
        """A raw handler finds this object as `context.request`."""
        return self.exchange.request.headers


class BackChannel:
    """The SDK's view of a request. A raw handler has no stream to send anything else on."""

    __slots__ = ("message_metadata", "request_id")
    can_send_request = False
    progress_token = None

    def __init__(self, dispatch: Dispatch) -> None:
        self.request_id = dispatch.exchange.request_id
        self.message_metadata = sdk.ServerMessageMetadata(request_context=dispatch)

    async def send_raw_request(self, method: str, *_: Any) -> NoReturn:
        raise sdk.NoBackChannelError(method)

    async def notify(self, *_: Any) -> None:
        pass

    progress = notify
