"""How a request to an MCP server can be refused."""

from bridge.protocol.errors import BackendFailure, BridgeError
from bridge.protocol.inputs import MissingCapability
from bridge.protocol.jsonrpc import JsonObject


class RemoteError(BridgeError):
    """A JSON-RPC error from the server. Its text is the server's own, so scrub it before a third party sees it."""

    outcome = "backend_error"

    def __init__(self, error: JsonObject, http_status: int = 200) -> None:
        super().__init__(str(error.get("message", "")), error.get("data"))
        if type(code := error.get("code")) is int:
            self.code = code
        self.http_status = http_status
        # If it is relayed, the server's 401 or 404 must not read as ours.
        self.status = 400 if self.code == MissingCapability.code else 200


class HttpRefusal(BackendFailure):
    """An HTTP status that came without a JSON-RPC error."""

    def __init__(self, http_status: int) -> None:
        super().__init__(f"The MCP server answered HTTP {http_status}.")
        self.http_status = self.backend_status = http_status


class SessionLost(BackendFailure):
    """The server no longer knows the session, and did not run the request."""

    def __init__(self) -> None:
        super().__init__("The MCP server has lost the session. The call was not run.")


class NoReply(BackendFailure):
    def __init__(self) -> None:
        super().__init__("The MCP server's stream ended before the reply. The outcome of the call is unknown.")


REFUSALS = (RemoteError, HttpRefusal)


def in_a_clients_words(error: BridgeError) -> BridgeError:
    """To a command, the other end is no backend but the MCP server."""
    return BridgeError(error.message.replace("backend", "MCP server")) if isinstance(error, BackendFailure) else error
