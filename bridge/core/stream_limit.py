"""Keep each user's open streams within the limit.

The oldest is closed, and a new one is never refused: clients abandon streams without closing them.
"""

from collections import defaultdict
from collections.abc import Iterable

from bridge.config import Settings
from bridge.core.running import Running
from bridge.core.sessions import Sessions
from bridge.core.stream import Kind
from bridge.core.streams import Streams
from bridge.protocol.errors import Overloaded


class StreamLimit:
    def __init__(self, settings: Settings, sessions: Sessions, streams: Streams, running: Running) -> None:
        self._most = settings.limits.streams_per_user or 2 * settings.limits.sessions_per_user
        self._sessions = sessions
        self._streams = streams
        self._running = running

    async def enforce(self) -> None:
        listens = [job for job in self._running if job.call.request.method == "subscriptions/listen"]
        # Our ids count up, so the shorter of two is the older.
        listens.sort(key=lambda job: (len(job.call.id), job.call.id))
        for job in self._excess((job.call.context.caller.user_id, job) for job in listens):
            job.stop(Overloaded(f"You have more than {self._most} streams open, so the oldest was closed."))
        if len(self._streams) > self._most:
            for stream in self._excess((it.caller.user_id, it) for it in self._streams if it.id[0] != Kind.REPLY):
                if stream.kind is Kind.LEGACY:
                    await self._sessions.end(stream.session.session_id, stream.caller.user_id)
                else:
                    self._streams.detach(stream, resumable=False)

    def _excess[T](self, oldest_first: Iterable[tuple[str, T]]) -> list[T]:
        by_user = defaultdict(list)
        for user_id, each in oldest_first:
            by_user[user_id].append(each)
        return [each for held in by_user.values() for each in held[: -self._most]]
