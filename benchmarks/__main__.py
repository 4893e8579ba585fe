"""Measure the bridge beside its peers: each gateway on one core; clients, backend and Redis on another."""

import argparse
import asyncio
import gc
import os
import platform
import re
import resource
import sys
from pathlib import Path

import msgspec
import uvloop

from benchmarks import report
from benchmarks.backend import Echo
from benchmarks.contenders import CONTENDERS, DEFAULT_CONTENDERS
from benchmarks.processes import take_load_core, unwind_on_sigterm
from benchmarks.results import Run
from benchmarks.rows import DEFAULT_ROWS, QUICK_ROWS, ROWS
from benchmarks.runner import Plan, run_row
from bridge.cli import tuning


def main() -> int:
    options = _options()
    load_core, gateway_core = take_load_core()
    plan = Plan(options.contenders, options.rounds, options.seconds, gateway_core, load_core)
    _allow_connections(options.rows)
    tuning.reuse_large_buffers()
    run = Run(_machine(), plan.rounds, plan.seconds)
    try:
        uvloop.run(_run_rows(run, options.rows, plan))
    except KeyboardInterrupt, asyncio.CancelledError:
        return 130
    finally:
        if options.json:
            options.json.write_bytes(msgspec.json.format(msgspec.json.encode(run)) + b"\n")
    timed = [(row, entry) for row in run.rows if row.metric != "stream_kb" for entry in row.measured()]
    if capped := [f"{entry.label} in {row.name}" for row, entry in timed if entry.limit() == "LOAD"]:
        sys.exit(f"The load generator was the limit, so these figures are too low: {', '.join(capped)}.")
    return int(any(entry.error for row in run.rows for entry in row.entries))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {name:12}{row.title}" for name, row in ROWS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--quick", action="store_true", help="only the small-call rows, in one short round")
    parser.add_argument("--rows", nargs="+", choices=[*ROWS, "all"], metavar="ROW", help="default: all but scale")
    parser.add_argument(
        "--contenders", nargs="+", choices=CONTENDERS, default=DEFAULT_CONTENDERS, help="default: all but bare"
    )
    parser.add_argument("--rounds", type=int, help="runs of each gateway in each row (default: 3)")
    parser.add_argument("--seconds", type=float, help="length of a run (default: 2.5)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every sample, for `-m benchmarks.chart`")
    if parser.parse_args().quick:
        parser.set_defaults(rows=QUICK_ROWS, rounds=1, seconds=1.5)
    else:
        parser.set_defaults(rows=DEFAULT_ROWS, rounds=3, seconds=2.5)
    options = parser.parse_args()
    if options.rounds < 1 or options.seconds < 0.1:
        parser.error("give at least one round and 0.1 seconds")
    if "all" in options.rows:
        options.rows = [*ROWS]
    return options


def _allow_connections(rows: list[str]) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most_files < (needed := max(ROWS[name].scenario.sessions for name in rows) + 900):
        sys.exit(f"These rows need {needed} open files and `ulimit -Hn` is {most_files}. Raise it, or pick --rows.")
    tuning.allow_many_connections()


async def _run_rows(run: Run, rows: list[str], plan: Plan) -> None:
    print(report.heading(run), flush=True)
    unwind_on_sigterm()
    backend = await asyncio.get_running_loop().create_server(Echo, "127.0.0.1", 0, backlog=1024)
    url = f"http://127.0.0.1:{backend.sockets[0].getsockname()[1]}"
    for name in rows:
        result = await run_row(name, plan, url)
        gc.collect()
        if result.entries:
            run.rows.append(result)
            print(report.table(result), flush=True)
    backend.close()


def _machine() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"


if __name__ == "__main__":
    sys.exit(main())
