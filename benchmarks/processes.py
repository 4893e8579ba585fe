"""Start servers on a chosen core, and read what they use. Linux only."""

import asyncio
import gc
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks import BenchmarkError

_START_SECONDS = 120


@dataclass(frozen=True)
class Server:
    pid: int
    port: int

    def cpu_seconds(self) -> float:
        """User and system time, over all threads."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@dataclass(frozen=True)
class Site:
    """Where one gateway runs. Closing `cleanup` ends whatever was started here."""

    directory: Path
    backend_url: str
    gateway_core: int
    load_core: int
    cleanup: ExitStack

    async def start(self, core: int, *command: str | Path) -> Server:
        """Run `command`, with `{port}` replaced by a free port, and wait until it listens there."""
        port = _free_port()
        log = self.directory / f"{port}.log"
        arguments = [str(part).replace("{port}", str(port)) for part in command]
        process = self._spawn(["taskset", "-c", str(core), *arguments], log)
        deadline = time.monotonic() + _START_SECONDS
        while not _is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"`{' '.join(arguments)}` did not start:\n{log.read_text()[-2000:]}")
            await asyncio.sleep(0.05)
        return Server(process.pid, port)

    def _spawn(self, command: list[str], log: Path) -> subprocess.Popen[bytes]:
        # The caller's own settings must not point the bridge at a real Redis or database.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("BRIDGE_")}
        with log.open("w") as output:
            process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        return process


def take_load_core() -> tuple[int, int]:
    """Move this process to one core, and give that and another for the gateway."""
    if sys.platform != "linux" or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        sys.exit("The benchmark needs Linux and two cores.")
    os.sched_setaffinity(0, {cores[0]})
    # A collector's pause here would count towards the gateway's waits.
    gc.disable()
    return cores[0], cores[-1]


def unwind_on_sigterm() -> None:
    """As for Ctrl-C, so that no gateway outlives the run."""
    task = asyncio.current_task()
    assert task
    task.get_loop().add_signal_handler(signal.SIGTERM, task.cancel)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
