"""The tool that fetches a task's result, for a client that does not speak the tasks extension."""

from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.powers import Powers
from flask_mcp.definitions.tools import compile_tool

FETCH_TOOL = "get_task_result"


def fetch_tool(powers: Powers) -> Operation:
    operation = compile_tool(get_task_result, powers, {"mutating": False, "always_on": True})
    operation.fetches_a_task = True
    return operation


def get_task_result(task_id: str):  # type: ignore[no-untyped-def]  # It has no one output schema.
    """Get the result of a job that was still running when its tool answered.

    This waits a while, and says so if the job is still running.

    Args:
        task_id: The id that the job's own tool gave.
    """
    return {"taskId": task_id}
