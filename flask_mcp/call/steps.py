"""The steps that are the pipeline's own. They are listed among the features, in their places."""

from contextlib import ExitStack
from functools import partial

from flask_mcp.call import access
from flask_mcp.call.context import active_context
from flask_mcp.call.feature import Feature, Step
from flask_mcp.call.function import in_turn
from flask_mcp.call.state import Call
from flask_mcp.concurrency import native_threads, on_the_hub
from flask_mcp.definitions.operations import Operation
from flask_mcp.services.database.jobs import JobNotSent


class Authorisation(Feature):
    name = "authorisation"

    def wrap(self, operation: Operation, step: Step) -> Step:
        def authorised(call: Call) -> bytes:
            access.check_scopes(operation, call.requester)
            return step(call)

        return authorised if operation.scopes else step


class RoomForALoop(Feature):
    """An async tool and its `around_call` hooks run on one thread, with no loop running."""

    name = "room for a loop"

    def wrap(self, operation: Operation, step: Step) -> Step:
        if not operation.signature.is_async:
            return step
        run = native_threads.run_with_room_for_a_loop
        return lambda call: in_turn(run, partial(step, call), call.deadline)


class AroundCall(Feature):
    """The hooks see the outcome, but can neither hide a failure nor undo a commit."""

    name = "around_call"

    def wrap(self, operation: Operation, step: Step) -> Step:
        if operation.phase == "start":
            return step
        hooks = self.runtime.server.around_call  # An app may add to them after the first call.
        return lambda call: _surrounded(step, call) if hooks else step(call)


class Transactions(Feature):
    """Joins the app's transactions, and commits once the steps inside have encoded a result."""

    name = "transactions"

    def wrap(self, operation: Operation, step: Step) -> Step:
        return partial(_committed, step)


def _surrounded(step: Step, call: Call) -> bytes:
    ending: bytes | BaseException = RuntimeError("An around_call hook swallowed another's error.")
    try:
        with ExitStack() as hooks:
            for hook in call.runtime.server.around_call:
                hooks.enter_context(hook(active_context.get()))
            try:
                ending = step(call)
            except BaseException as error:
                ending = error
                raise
        if isinstance(ending, BaseException):
            raise ending
        return ending
    except Exception:
        if not isinstance(ending, bytes):
            raise
        call.requester.logger.exception("An around_call hook failed after the commit.")
        return ending
    finally:
        del ending  # Its traceback holds this frame, and the cycle would hold the request.


def _committed(step: Step, call: Call) -> bytes:
    work = call.work
    try:
        if call.operation.joins_at_once or not work.rules.read_only:
            work.join()
        result = step(call)
        work.commit()
    finally:
        work.close()
        _run_callbacks(call)
    return result


def _run_callbacks(call: Call) -> None:
    lost: JobNotSent | None = None
    for callback in call.work.callbacks():
        try:
            on_the_hub(callback)
        except JobNotSent as error:
            lost, call.work.has_kept_writes = error, True
        except Exception:
            call.requester.logger.exception("An on_commit callback failed. The call has committed.")
    if lost is not None:
        raise lost
