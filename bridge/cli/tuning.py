"""Fit a process to its work. Each step is skipped where the system lacks it."""

import asyncio
import ctypes
import gc
import platform
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# The largest that glibc takes from its heap, and so can use again.
_LARGEST_BUFFER = 32 * 1024 * 1024
_KEPT_BYTES = 128 * 1024 * 1024


def run[T](work: Coroutine[Any, Any, T]) -> T:
    try:
        import uvloop
    except ImportError:
        return asyncio.run(work)
    return uvloop.run(work)


def allow_many_connections() -> None:
    with suppress(ImportError, ValueError, OSError):
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def reuse_large_buffers() -> None:
    """glibc hands them back to the kernel at once. Faulting them in again can double the cost of a large call."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_BUFFER)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


def collect_seldom() -> None:
    """What start-up made lives for good, so the collector skips it. Requests leave few cycles."""
    gc.freeze()
    gc.set_threshold(20_000, 4, 100)
