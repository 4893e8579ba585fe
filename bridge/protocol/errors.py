"""Every way in which a request can fail, and how each is answered.

A class is one row of the error table. Its message is shown to the caller, so it never holds a secret or an
internal address.
"""

from typing import Any, ClassVar


class BridgeError(Exception):
    """The root of our errors. Raised as it is, it is the bridge's own fault."""

    code: int = -32603
    # 2026-07-28 reserves -32000..-32099, so our own codes move there.
    modern_code: int | None = None
    # On Streamable HTTP. SDK clients take 401 and 403 as "sign in", 404 as "session lost" and 503 as "give up".
    status: int = 200
    outcome: ClassVar[str] = "error"
    # The HTTP status with which a backend refused the call, for the log.
    backend_status: int | None = None

    def __init__(self, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.message = message
        self.data = data


class OperatorError(BridgeError):
    """A wrong setting or command. It is printed without a traceback."""


class Unavailable(BridgeError):
    """Redis or the database is out of reach, or this replica is stopping."""

    outcome = "unavailable"


class NotAccepted(Unavailable):
    """Nothing was run, and no stream can carry the news: the last resort."""

    status = 503


class Undecided(Unavailable):
    """The issuer of a credential has been asked about it, by someone who cannot wait for the answer."""


class ParseError(BridgeError):
    code, status, outcome = -32700, 400, "invalid"


class InvalidRequest(BridgeError):
    code, status, outcome = -32600, 400, "invalid"


class Forbidden(InvalidRequest):
    status, outcome = 403, "denied"


class NoSuchRoute(InvalidRequest):
    status = 404


class WrongHttpMethod(InvalidRequest):
    status = 405


class NotAcceptable(InvalidRequest):
    status = 406


class SlowSender(InvalidRequest):
    status = 408


class TooLarge(InvalidRequest):
    status = 413


class WrongMediaType(InvalidRequest):
    status = 415


class MethodNotFound(BridgeError):
    code = -32601


class ModernMethodNotFound(MethodNotFound):
    status = 404


class InvalidParams(BridgeError):
    code, outcome = -32602, "invalid"


class MissingMeta(InvalidParams):
    status = 400


class UnknownTool(InvalidParams):
    outcome = "unknown"


class ResourceNotFound(UnknownTool):
    code, modern_code = -32002, -32602

    def __init__(self, uri: str) -> None:
        super().__init__(f"There is no resource {uri[:200]!r}.", {"uri": uri})


class UpstreamError(BridgeError):
    """A protocol error of an upstream MCP server, passed on with its own code."""

    outcome = "tool_error"


class HeaderMismatch(BridgeError):
    code, status, outcome = -32020, 400, "invalid"


class UnsupportedVersion(BridgeError):
    code, status = -32022, 400


class Unauthenticated(BridgeError):
    code, modern_code, status, outcome = -32001, -31001, 401, "unauthenticated"


class Expired(Unauthenticated):
    """The credential ran out. Unlike a revocation, this lets running calls finish."""


class InsufficientScope(Unauthenticated):
    status = 403


class SessionNotFound(BridgeError):
    code, modern_code, status = -32002, -31002, 404

    def __init__(self, message: str = "The session is unknown or has ended. Start a new one.") -> None:
        super().__init__(message)


class NotSubscribed(BridgeError):
    code, modern_code, outcome = -32003, -31003, "denied"


class ToolFailure(BridgeError):
    """Answered as a result with `isError`, so that the model can read it."""

    outcome = "tool_error"


class BadArguments(ToolFailure):
    """A protocol error before 2025-11-25, and a tool failure since."""

    code, outcome = -32602, "invalid"


class RateLimited(ToolFailure):
    outcome = "rate_limited"

    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Overloaded(ToolFailure):
    """No room came free in time, so the request was never sent."""

    outcome = "overloaded"


class Paused(Overloaded):
    """The breaker is open."""

    outcome = "paused"


class BackendFailure(ToolFailure):
    """The request may have run, but no usable reply came."""

    outcome = "backend_error"


class BackendUnreachable(BackendFailure):
    """The request was never sent."""

    outcome = "unreachable"


class BackendTimeout(BackendFailure):
    outcome = "timeout"


def refused_by_backend(status: int, detail: str = ".") -> ToolFailure:
    error = (BackendFailure if status >= 500 else ToolFailure)(f"The backend answered HTTP {status}{detail}")
    error.backend_status = status
    return error
