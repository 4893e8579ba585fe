"""The admin API under /admin/api, and the web console that uses it."""

import asyncio
import re
from typing import Protocol

from aiohttp import web

from bridge.core.assembly import Core
lazy from bridge.admin.site import Site

API, CONSOLE = "/admin/api", "/console"


class Edge(Protocol):
    """The rules that all HTTP requests share, which the transports own."""

    def address(self, request: web.BaseRequest) -> str: ...

    def base_url(self, request: web.BaseRequest) -> str: ...


class Bodies(Protocol):
    async def body(self, request: web.BaseRequest, limit: int = 0) -> bytes: ...


class Admin:
    """Most replicas never see a console request, so the rest of this package is loaded at the first one."""

    def __init__(self, core: Core, edge: Edge, bodies: Bodies) -> None:
        self._parts = core, edge, bodies
        self._site: Site | None = None
        self._loading = asyncio.Lock()
        # A proxy may or may not strip the public prefix.
        self._ours = re.compile(f"(?:{re.escape(core.settings.path_prefix)})?({API}|{CONSOLE})(/.*|)")

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse | None:
        """None for a path that is not ours."""
        if not (ours := self._ours.fullmatch(request.raw_path.partition("?")[0])):
            return None
        async with self._loading:
            self._site = self._site or await asyncio.to_thread(self._load)
        return await self._site.handle(request, ours[1], ours[2])

    def _load(self) -> Site:
        return Site(*self._parts)

    def close(self) -> None:
        if self._site:
            self._site.close()
