"""Follow edits of the configuration file, and of the files that it names, without a restart."""

import asyncio
import logging
from collections.abc import Callable, Iterator

from bridge import config
from bridge.backends.base import Backend
from bridge.backends.catalog import Catalog
from bridge.config import Settings
from bridge.config.fields import Section
from bridge.config.files import Stamps, stamp
from bridge.core.running import Job, Running
from bridge.core.tasks import Tasks
from bridge.protocol.errors import OperatorError, Unavailable
from bridge.protocol.wording import counted

log = logging.getLogger(__name__)


LOOK_EVERY = 0.5
# Every other setting needs a restart.
LIVE = frozenset(
    {
        "backends",
        "redact",
        "name",
        "instructions",
        "allowed_hosts",
        "allowed_origins",
        "trusted_proxies",
        "drain_seconds",
        "linger_seconds",
        "limits.calls_per_minute",
        "legacy_sse",
        "console.open_tools",
    }
)


class Reloader:
    def __init__(self, settings: Settings, catalog: Catalog, running: Running, chores: Tasks) -> None:
        self._settings = settings
        self._catalog = catalog
        self._running = running
        self._chores = chores
        self._read = self._seen = settings.loaded_from.stamps if settings.loaded_from else {}
        # Each is given the settings in force after a reload. It must not fail.
        self.on_reload: list[Callable[[Settings], None]] = []

    async def look(self, *, settled: bool = False) -> None:
        """A file is read once it has stood still from one look to the next, so that half of a save is not taken."""
        before, self._seen = self._seen, await asyncio.to_thread(lambda: {path: stamp(path) for path in self._read})
        if self._seen == self._read or not (settled or self._seen == before):
            return
        stamps: Stamps = {}
        try:
            await self._reload(stamps)
        except OperatorError as error:
            log.error("The edited configuration is refused, and the old one stays: %s", error.message)
        except Unavailable:
            return
        except Exception:
            log.exception("The edited configuration could not be applied, and the old one stays")
        self._read = stamps

    async def _reload(self, stamps: Stamps) -> None:
        loaded = self._settings.loaded_from
        assert loaded
        edited = await asyncio.to_thread(config.load, loaded.path, stamps, serving=True)
        settings = _with_live(self._settings, edited)
        retired = await self._catalog.reconfigure(settings)
        self._settings = settings
        for configure in self.on_reload:
            configure(settings)
        if retired:
            jobs = [job for job in self._running if job.call.request.method != "subscriptions/listen"]
            self._chores.spawn(self._retire(retired, jobs))
        log.info("Reloaded %s: %s", loaded.path, counted(len(self._catalog.tools), "tool"))
        # Against the file as it was at the start: an option such as --listen is no edit.
        if waiting := list(_needing_restart(loaded.written, edited)):
            log.warning("These settings take effect only after a restart: %s", ", ".join(waiting))

    async def _retire(self, backends: list[Backend], jobs: list[Job]) -> None:
        """Calls that began before the reload finish on the backend that they began with."""
        while (jobs := [it for it in jobs if not it.stopped]) or any(it.is_awaiting_input for it in backends):  # noqa: ASYNC110
            await asyncio.sleep(LOOK_EVERY)
        await asyncio.gather(*map(self._catalog.dismiss, backends))


def _with_live[S: Section](running: S, edited: S, path: str = "") -> S:
    taken = {}
    for name, value in edited:
        if path + name in LIVE:
            taken[name] = value
        elif isinstance(value, Section) and isinstance(old := getattr(running, name), Section):
            taken[name] = _with_live(old, value, f"{path}{name}.")
    return running.model_copy(update=taken)


def _needing_restart(started: Section, edited: Section, path: str = "") -> Iterator[str]:
    for name, value in edited:
        if path + name in LIVE or value == (old := getattr(started, name)):
            continue
        if isinstance(value, Section) and isinstance(old, Section):
            yield from _needing_restart(old, value, f"{path}{name}.")
        else:
            yield path + name
