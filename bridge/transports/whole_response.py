"""A response whose whole body is at hand."""

import time
from collections.abc import Coroutine
from email.utils import formatdate
from functools import lru_cache
from typing import Any

from aiohttp import HttpVersion10, hdrs, web

from bridge.protocol.offload import LARGE, keep_step, let_others_run

JSON = "application/json"

# Up to this size, one write of headers and body together is worth the copy.
_SMALL = 16 * 1024


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)


class WholeResponse(web.StreamResponse):
    """JSON, or nothing. `web.Response` spends a twelfth of a call on cookies, compression and chunks that it lacks."""

    keep_alive = True

    def __init__(self, body: bytes = b"", status: int = 200) -> None:
        headers = {hdrs.CONTENT_LENGTH: str(len(body)), hdrs.DATE: _date(int(time.time()))}
        if body:
            headers[hdrs.CONTENT_TYPE] = JSON
        super().__init__(status=status, headers=headers)
        self._content = body

    def force_close(self) -> None:
        self.keep_alive = False

    def prepare(self, request: web.BaseRequest) -> Coroutine[Any, Any, None]:
        headers = self.headers
        if not (self.keep_alive and request.keep_alive):
            self.keep_alive, headers[hdrs.CONNECTION] = False, "close"
        elif request.version == HttpVersion10:
            headers[hdrs.CONNECTION] = "keep-alive"
        if request.method == hdrs.METH_HEAD:
            self._content = b""
        self._writer = request.writer
        return self._writer.write_headers(f"HTTP/1.1 {self.status} {self.reason}", headers)

    async def write_eof(self, data: bytes = b"") -> None:
        # aiohttp keeps a connection's last response until its next request, which may be minutes away.
        body, self._content = self._content, b""
        if len(body) > _SMALL:
            await self._write_in_pieces(memoryview(body))
        else:
            # The replies of one turn of the loop then leave together, and wake a proxy on this host once.
            await keep_step()
            await self._writer.write_eof(body)

    async def _write_in_pieces(self, rest: memoryview) -> None:
        self._writer.send_headers()
        while len(rest) > 2 * LARGE:
            await let_others_run()
            await self._writer.write(rest[:LARGE])
            rest = rest[LARGE:]
        await self._writer.write(rest)
        await self._writer.write_eof()
