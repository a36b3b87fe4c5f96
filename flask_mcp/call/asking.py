"""Questions for the client that read like blocking calls.

An unanswered question unwinds the attempt. The transport gets the answer, and the tool runs again
from its start, with that answer in its invocation.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from pydantic import BaseModel, ValidationError

from flask_mcp import sdk
from flask_mcp.call.invocation import Answer, Client
from flask_mcp.definitions.errors import LibraryError, Unwind
from flask_mcp.definitions.schemas import json_schemas
from flask_mcp.definitions.schemas.arguments import invalid, problems_in
from flask_mcp.definitions.schemas.core_schemas import adapter_for
from flask_mcp.definitions.values.encoding import decode, digest, encode
from flask_mcp.services.redaction import Redactor

Form = type[BaseModel] | dict[str, Any]

_RESULTS: dict[str, Any] = {
    "elicitation/create": types.ElicitResult,
    "sampling/createMessage": types.CreateMessageResult | types.CreateMessageResultWithTools,
    "roots/list": types.ListRootsResult,
}


@dataclass(frozen=True)
class Question:
    request: dict[str, Any]
    form: Form | None = None
    upfront: bool = False

    @classmethod
    def of(cls, request: Any, *, upfront: bool = False) -> "Question":
        """From `(message, Model)`, a request model of `mcp_types`, or a dict of that shape."""
        if isinstance(request, tuple):
            message, form = request
            schema = form if isinstance(form, dict) else sdk.render_elicitation_schema(form)
            params = {"message": message, "requestedSchema": schema}
            return cls({"method": "elicitation/create", "params": params}, form, upfront)
        if isinstance(request, BaseModel):
            request = request.model_dump(mode="json", by_alias=True, exclude_none=True)
        if not isinstance(request, dict) or request.get("method") not in _RESULTS:
            raise TypeError(
                f"A question is (message, Model), or a request for: {', '.join(_RESULTS)}."
            )
        return cls({"params": {}, **request})

    @property
    def fingerprint(self) -> str:
        return digest(decode(encode(self.request)))[:32]

    def shown(self, redactor: Redactor) -> dict[str, Any]:
        """The request as a client may see it."""
        request: dict[str, Any] = decode(redactor.result(encode(self.request)))
        return request

    def is_answered_by(self, answer: Answer | None) -> bool:
        return answer is not None and (answer[0] == self.fingerprint if answer[0] else self.upfront)

    def read(self, answer: dict[str, Any]) -> Any:
        try:
            result = adapter_for(_RESULTS[self.request["method"]]).validate_python(answer)
            return result if self.form is None else _filled_in(self.form, result)
        except ValidationError as error:
            raise invalid("answer", problems_in(error), "INVALID_ANSWER") from None


class InputNeeded(Unwind):
    def __init__(self, questions: dict[str, Question], answers: dict[str, Answer]) -> None:
        self.questions = questions
        self.answers = answers
        """Those that the attempt used, and that the next one will need again."""


class Asker:
    """The questions of one attempt."""

    def __init__(self, answers: Mapping[str, Answer], client: Client) -> None:
        self._answers = answers
        self._client = client
        self._times_asked: Counter[str] = Counter()
        self._used: dict[str, Answer] = {}
        self.unwinding: InputNeeded | None = None

    def ask_one(self, question: Question, key: str | None) -> Any:
        if key is None:  # The same words, asked a second time, are a second question.
            self._times_asked[question.fingerprint] += 1
            key = f"{question.fingerprint[:12]}-{self._times_asked[question.fingerprint]}"
        return self.ask({key: question})[key]

    def ask(self, questions: Mapping[str, Question]) -> dict[str, Any]:
        if self.unwinding is not None:
            raise self.unwinding
        answers, unanswered = {}, {}
        for key, question in questions.items():
            if key in self._used:
                raise ValueError(f"The key {key!r} is used for two questions. Give each its own.")
            if question.is_answered_by(self._answers.get(key)):
                self._used[key] = (question.fingerprint, self._answers[key][1])
                answers[key] = question.read(self._used[key][1])
            else:
                self._client.check_can_ask(question.request)
                unanswered[key] = question
        if unanswered:
            self.unwinding = InputNeeded(unanswered, self._used)
            raise self.unwinding
        return answers


class MissingCapability(LibraryError):
    def __init__(self, capabilities: dict[str, Any]) -> None:
        self.capabilities = capabilities
        message = f"This call needs a client that supports {', '.join(capabilities)}."
        super().__init__(message, code="CLIENT_UNSUPPORTED")


def cannot_ask(reason: str, code: str = "CANNOT_ASK", *, fix: str | None = None) -> LibraryError:
    message = f"This call has to ask the client something, but {reason}."
    return LibraryError(message, code=code, data=fix or reason)


def check_supports(request: dict[str, Any], capabilities: Mapping[str, Any]) -> None:
    feature, params = request["method"].partition("/")[0], request["params"]
    declared = capabilities.get(feature)
    part = params.get("mode", "form") if feature == "elicitation" else "tools" * ("tools" in params)
    # An empty `elicitation` is older than its modes, and means forms.
    if declared is None or (part and part not in (declared or ["form"])):
        raise MissingCapability({feature: {part: {}} if part else {}})


def _filled_in(form: Form, result: types.ElicitResult) -> Any:
    if result.action == "decline":
        raise LibraryError("The user declined to answer.", code="USER_DECLINED")
    if result.action == "cancel":
        raise LibraryError("The user dismissed the question.", code="USER_CANCELLED")
    content = result.content or {}
    if not isinstance(form, dict):
        return form.model_validate_json(encode(content))
    if problems := list(json_schemas.checker(form)(content)):
        raise invalid("answer", problems, "INVALID_ANSWER")
    return content
