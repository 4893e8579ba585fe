"""What a server may ask of a client in the middle of a request: elicitation, sampling and roots.

Backends ask in the form of 2026-07-28, whatever their own era: they end the call, and are called again with answers.
"""

import secrets
from collections.abc import Callable, Coroutine
from typing import Any

import msgspec

from bridge.protocol.errors import BridgeError, MethodNotFound
from bridge.protocol.jsonrpc import JsonObject
from bridge.protocol.redaction import Redactor
from bridge.protocol.revisions import Revision
from bridge.protocol.shaping import shape_block

# The capabilities that the bridge acts on, and their parts. Keeping no more keeps a session record small.
_PARTS = {"elicitation": ("form", "url"), "sampling": ("context", "tools"), "roots": ()}
EVERY_CAPABILITY: JsonObject = {name: {part: {} for part in parts} for name, parts in _PARTS.items()}


class Answers(msgspec.Struct, frozen=True):
    """What a call brings back to the backend that asked."""

    # By the key of the question: the client's result, or `{"error": ...}` where a legacy client refused.
    responses: JsonObject
    # The backend's own, as it was given.
    state: Any = None


class InputRequired(BridgeError):
    """No fault. The questions are requests by key, and their answers are due within `seconds`."""

    outcome = "input_required"

    def __init__(
        self,
        questions: JsonObject,
        state: Any,
        seconds: float,
        abandon: Callable[[], Coroutine[Any, Any, object]] | None = None,
    ) -> None:
        super().__init__("The call needs input from an MCP client.")
        self.questions = questions
        self.state = state
        self.seconds = seconds
        # Tells the backend that no answer will come.
        self.abandon = abandon


def redacted_questions(questions: JsonObject, redactor: Redactor) -> JsonObject:
    """In a schema, a hidden field's name is a question and not a value, so it stays."""
    hidden = {key: {**question, "params": dict(question["params"])} for key, question in questions.items()}
    for params in (question["params"] for question in hidden.values()):
        for name in params.keys() & {"message", "url", "messages", "systemPrompt", "metadata", "_meta"}:
            params[name] = redactor.value(params[name])
        for name in params.keys() & {"requestedSchema", "tools"}:
            params[name] = map_strings(params[name], redactor.text)
    return hidden


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: map_strings(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


class MissingCapability(BridgeError):
    code, outcome = -32021, "invalid"

    def __init__(self, needed: JsonObject, revision: Revision) -> None:
        names = " and ".join(".".join([name, *parts]) for name, parts in needed.items())
        super().__init__(
            f"This call needs a client with the capability {names}, on a session or in MCP 2026-07-28.",
            {"requiredCapabilities": needed},
        )
        # A legacy client would take a 400 for a broken connection.
        self.status = 400 if revision.modern else 200


def known_capabilities(declared: JsonObject) -> JsonObject:
    return {
        name: {part: {} for part in parts if part in declared[name]}
        for name, parts in _PARTS.items()
        if isinstance(declared.get(name), dict)
    }


def lacking(method: str, params: JsonObject, capabilities: JsonObject) -> JsonObject:
    """The capability that a question needs and the client has not declared, if any."""
    if method == "elicitation/create":
        name, part = "elicitation", "url" if params.get("mode") == "url" else "form"
    elif method == "sampling/createMessage":
        name, part = "sampling", "tools" if "tools" in params or "toolChoice" in params else ""
    elif method == "roots/list":
        name, part = "roots", ""
    else:
        raise MethodNotFound(f"A client cannot be asked {method[:100]!r}.")
    declared = capabilities.get(name)
    # An empty `elicitation` stands for forms.
    implied = part in ("", "form")
    if declared is not None and (not part or part in declared or (implied and not declared)):
        return {}
    return {name: {} if implied and declared is None else {part: {}}}


def shape_question(question: JsonObject, revision: Revision) -> JsonObject:
    params = dict(question["params"])
    if params.get("mode") == "url":
        named = params.pop("elicitationId", None) or secrets.token_hex(8)
        params |= {} if revision.modern else {"elicitationId": named}
    if isinstance(params.get("messages"), list):
        params["messages"] = [_shape_message(message, revision) for message in params["messages"]]
    return {"method": question["method"], "params": params}


def _shape_message(message: Any, revision: Revision) -> Any:
    match message:
        case {"content": {"type": "audio"} as block}:
            return {**message, "content": shape_block(block, revision)}
    return message
