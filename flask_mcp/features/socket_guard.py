"""Keep a strict toolkit's tools from opening sockets of their own."""

from flask_mcp.call.feature import Feature, Step
from flask_mcp.call.state import Call
from flask_mcp.definitions.operations import Operation
from flask_mcp.services.egress import sockets


class SocketGuard(Feature):
    name = "socket guard"

    def wrap(self, operation: Operation, step: Step) -> Step:
        if not operation.powers.strict_egress:
            return step
        sockets.install_guard()

        def without_sockets(call: Call) -> bytes:
            with sockets.sockets_refused(operation.powers.id):
                return step(call)

        return without_sockets
