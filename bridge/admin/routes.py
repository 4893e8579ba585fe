"""The route table. It serves requests, and the OpenAPI description is derived from it."""

import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, get_type_hints

type Handler = Callable[..., Awaitable[Any]]

PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Access(Enum):
    """Who may use a route."""

    ANYONE = "Needs no sign-in."
    USER = "For anyone who is signed in."
    OWNER = "For the user whom the path names, and for admins."
    ADMIN = "For admins."


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    access: Access
    name: str
    handler: Handler
    # The type of the query of a GET or DELETE, or of any other's body.
    form: Any
    reply: Any
    pattern: re.Pattern[str]

    @property
    def takes_body(self) -> bool:
        return self.method not in ("GET", "DELETE")

    @property
    def summary(self) -> str:
        return inspect.getdoc(self.handler) or ""


class Routes(list[Route]):
    def on[H: Handler](self, request_line: str, access: Access, name: str) -> Callable[[H], H]:
        """A handler takes an AdminContext, and perhaps a `form`. Its annotations are the route's schemas."""
        method, path = request_line.split()
        pattern = re.compile(PLACEHOLDER.sub(r"(?P<\1>[\\w.-]{1,200})", path.replace(".", r"\.")) + "/?", re.ASCII)

        def add(handler: H) -> H:
            types = get_type_hints(handler)
            self.append(Route(method, path, access, name, handler, types.get("form"), types["return"], pattern))
            return handler

        return add
