"""What a run found, in the form that `--json` writes."""

import statistics

import msgspec

from benchmarks.rows import Metric

Sample = dict[str, float]

_SATURATED = 0.9
UNITS = {"rate": "calls/s", "p99_ms": "p99 ms", "cpu_us": "CPU µs/call", "stream_kb": "KB/stream"}


class Entry(msgspec.Struct):
    """One gateway in one row."""

    label: str
    # A peer, or the bridge in the row's baseline scenario. Ratios are taken to the best of these.
    is_reference: bool
    samples: list[Sample] = []
    error: str | None = None

    def median(self, measure: str) -> float:
        return statistics.median(sample[measure] for sample in self.samples)

    def limit(self) -> str:
        """The core that was full. If neither was, the gateway was waiting, or another program had the cores."""
        gateway, load = self.median("gateway_busy"), self.median("load_busy")
        return "neither" if max(gateway, load) < _SATURATED else "gateway" if gateway >= load else "LOAD"


class RowResult(msgspec.Struct):
    name: str
    title: str
    metric: Metric
    entries: list[Entry]

    def measured(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.error]

    def ratio(self, entry: Entry, measure: str) -> float | None:
        """Return the entry's median over the best reference's: the highest rate, or the lowest cost."""
        references = [other.median(measure) for other in self.measured() if other.is_reference]
        best = (max if measure == "rate" else min)(references, default=0)
        return entry.median(measure) / best if best else None


class Run(msgspec.Struct):
    machine: str
    rounds: int
    seconds: float
    rows: list[RowResult] = []
