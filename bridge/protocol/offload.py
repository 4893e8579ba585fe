"""Share the event loop: take turns on it, and move long work off it.

A thread is often not enough for that, since msgspec and jsonschema-rs never let go of the GIL.
"""

import asyncio
import gc
import signal
import types
from collections.abc import Callable, Generator

lazy from anyio import BrokenWorkerProcess, to_process

from bridge.protocol.errors import ToolFailure
from bridge.protocol.jsonrpc import encode

# Searching more bytes than this for secrets would hold up other callers.
IN_THREAD_FROM = 16 * 1024
# Past this size, one pass of a decoder over the worst JSON takes a good part of 100 ms.
LARGE = 2 * 1024 * 1024
# `re` keeps the GIL too, and takes some 20 ms to search this much for addresses.
_LONG_SEARCH = 256 * 1024
_LONGEST_SECONDS = 600
_PAUSE_SECONDS = 0.002


class NeedsHelper(Exception):
    """This work could hold up other callers. Begin it again with `run_in_helper`."""


@types.coroutine
def keep_step() -> Generator[None]:
    """Let the other requests of this turn of the loop reach the same point.

    A short stretch of code that runs for each of them in a row stays in the processor's caches, and they then share
    their trips to Redis and to the HTTP client's thread. It is `asyncio.sleep(0)` at a quarter of the instructions.
    """
    yield


async def let_others_run() -> None:
    """For between two long steps on LARGE data. A small request needs several turns of the loop, not one."""
    await asyncio.sleep(_PAUSE_SECONDS)


async def run_search[T](work: Callable[[], T], searched: object) -> T:
    """For `work` that looks for secrets in each string of a JSON value. Its size says where that is done."""
    if (size := len(encode(searched))) < IN_THREAD_FROM:
        return work()
    return await (asyncio.to_thread(work) if size < _LONG_SEARCH else run_in_helper(work))


async def run_in_helper[T](work: Callable[[], T]) -> T:
    """`work` and its outcome are pickled. Helpers start on demand, one for each core at most. Cancelling kills one."""
    # Pickling holds the loop too, so other requests get a turn between it and the steps on either side.
    await let_others_run()
    try:
        outcome = await to_process.run_sync(_guarded, work, cancellable=True)
    except (BrokenWorkerProcess, OSError) as error:
        raise ToolFailure("The bridge's helper process failed on this call. Its outcome is unknown.") from error
    await let_others_run()
    return outcome


def _guarded[T](work: Callable[[], T]) -> T:
    # A signal to the whole process group begins a drain, which this call should outlast.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # An idle helper ends with its input. The alarm ends a busy one whose bridge was killed.
    alarm = getattr(signal, "alarm", lambda _: 0)
    alarm(_LONGEST_SECONDS)
    # The collector would take most of the time, walking millions of new objects again and again.
    gc.disable()
    try:
        return work()
    finally:
        gc.enable()
        alarm(0)
