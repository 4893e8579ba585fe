"""Run one row: start its gateways, then sample them in turn, so that a slow minute falls on all alike."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmarks import BenchmarkError
from benchmarks.contenders import CONTENDERS, Contender, Gateway
from benchmarks.load import measure_calls, measure_idle
from benchmarks.processes import Site
from benchmarks.results import Entry, RowResult
from benchmarks.rows import ROWS, Row, Scenario
from tests.support.provision import ProvisionError

# Node.js needs some 20,000 calls to reach its full speed.
_WARM_UP_SECONDS = 15


@dataclass(frozen=True)
class Plan:
    contenders: list[str]
    rounds: int
    seconds: float
    gateway_core: int
    load_core: int


async def run_row(name: str, plan: Plan, backend_url: str) -> RowResult:
    row = ROWS[name]
    result = RowResult(name, row.title, row.metric, [])
    running: list[tuple[Entry, Gateway, Scenario]] = []
    with ExitStack() as cleanup:
        for entry, contender, scenario in _entries(row, plan.contenders):
            result.entries.append(entry)
            directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mcp-bench-")))
            site = Site(directory, backend_url, plan.gateway_core, plan.load_core, cleanup.enter_context(ExitStack()))
            with _noting_failure(entry):
                gateway = await contender.start(site, scenario)
                if scenario.work == "idle":
                    # Once only, as a process keeps what it has freed; and ended before it can slow the next one.
                    with site.cleanup:
                        entry.samples.append(await measure_idle(gateway, scenario))
                else:
                    running.append((entry, gateway, scenario))

        for number in range(plan.rounds):
            # Later warm-ups only wake the caches.
            warm_up = min(_WARM_UP_SECONDS, 3 * plan.rounds * plan.seconds) if number == 0 else plan.seconds / 10
            for entry, gateway, scenario in running:
                if not entry.error:
                    with _noting_failure(entry):
                        entry.samples.append(await measure_calls(gateway, scenario, warm_up, plan.seconds))
    return result


def _entries(row: Row, names: list[str]) -> Iterator[tuple[Entry, Contender, Scenario]]:
    for name in names:
        contender = CONTENDERS[name]
        if name == "bridge":
            yield Entry(contender.label, is_reference=False), contender, row.scenario
            if row.baseline:
                yield Entry(f"{contender.label}, baseline", is_reference=True), contender, row.baseline
        elif not row.baseline and contender.serves(row.scenario):
            yield Entry(contender.label, is_reference=contender.is_peer), contender, row.scenario


@contextmanager
def _noting_failure(entry: Entry) -> Iterator[None]:
    """One gateway's failure is a finding, and the others still run."""
    try:
        yield
    except (BenchmarkError, ProvisionError, OSError, msgspec.DecodeError) as error:
        entry.error = str(error) or repr(error)
