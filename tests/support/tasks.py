"""A client that speaks the tasks extension."""

from tests.support.processes import eventually
from tests.support.wire import EVERYTHING, MODERN, Wire

CAPABILITIES = {**EVERYTHING, "extensions": {"io.modelcontextprotocol/tasks": {}}}


class TaskWire(Wire):
    def __init__(self, target, user="ann"):
        super().__init__(target, MODERN, f"token-of-{user}", capabilities=CAPABILITIES)

    def start(self, name, /, **arguments):
        result = self.call(name, **arguments).result
        assert result["resultType"] == "task", result
        return result["taskId"]

    def about(self, id, verb="get", **params):
        return self.request(f"tasks/{verb}", {"taskId": id, **params})

    def when(self, id, condition):
        return eventually(lambda: condition(task := self.about(id).result) and task)

    def at_rest(self, id):
        return self.when(id, lambda task: task["status"] != "working")

    def text(self, id):
        return self.at_rest(id)["result"]["content"][0]["text"]
