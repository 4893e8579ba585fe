"""The client that called an upstream last, to whom that upstream's later log messages go."""

import asyncio
from contextlib import suppress

import msgspec

from bridge.backends.peers import LATE_LOGS, Gone, Peers
from bridge.protocol.errors import BridgeError
from bridge.protocol.jsonrpc import Notification, Request
from bridge.protocol.values import Call, SilentChannel

_PATIENCE = 1.0


class LastCaller:
    def __init__(self, peers: Peers, call: Call, tool: str) -> None:
        self._peers = peers
        self._tool = tool
        # It outlives the call, so it keeps neither the arguments nor the connection.
        context = msgspec.structs.replace(call.context, headers={}, channel=SilentChannel())
        self._call = Call(call.id, Request(0, call.request.method, {}), context)

    async def hear(self, message: Notification) -> None:
        session = self._call.context.session
        order = {"tool": self._tool, "method": message.method, "params": message.params}
        with suppress(Gone, BridgeError, TimeoutError):
            # The upstream's stream is not read meanwhile.
            async with asyncio.timeout(_PATIENCE):
                if session and session.holder:
                    await self._peers.send(session.holder, LATE_LOGS, order, self._call)
