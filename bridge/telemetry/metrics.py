"""The metrics: what they are, how calls are counted, and how the samples of several workers become one page."""

import itertools
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

lazy from prometheus_client import Metric, generate_latest

# A metric's name followed by the values of its labels, and its value.
type Samples = dict[tuple[str, ...], float]

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
MAX_TOOLS = 2000
OTHER_TOOLS = "(other)"

_DURATION = "call_duration_seconds"
_BOUNDS = [*map(str, map(float, BUCKETS)), "+Inf"]


class Family(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    text: str
    labels: tuple[str, ...] = ()
    over_workers: Callable[[list[float]], float] = sum


FAMILIES = {
    "calls_total": Family("counter", "Calls, refused ones too.", ("backend", "tool", "outcome")),
    _DURATION: Family("histogram", "How long calls took, waits included.", ("backend",)),
    "calls_in_flight": Family("gauge", "Calls that are at a backend.", ("backend",)),
    "calls_waiting": Family("gauge", "Calls that wait for a backend's slot.", ("backend",)),
    "backend_health": Family("gauge", "0: ok. 1: a tool is paused. 2: the backend is paused.", ("backend",), max),
    "tools": Family("gauge", "Tools that are served.", (), max),
    "tools_withheld": Family("gauge", "Tools that have a fault, or wait for approval.", ("reason",), max),
    "connections": Family("gauge", "Open connections from clients."),
    "streams": Family("gauge", "Open streams of sessions."),
    "failed_logins_total": Family("counter", "Requests with a wrong credential."),
    "audit_rows_buffered": Family("gauge", "Audit rows that are not written yet."),
    "store_up": Family("gauge", "1 if the store answers.", ("store",), min),
    "workers": Family("gauge", "Processes that serve."),
    "cpu_seconds_total": Family("counter", "Processor time of those processes."),
    "loop_lag_seconds": Family("gauge", "How late the event loop last ran a timer.", (), max),
}


class _Durations:
    __slots__ = ("counts", "seconds")

    def __init__(self) -> None:
        self.counts = [0] * len(_BOUNDS)
        self.seconds = 0.0


class Meter:
    """The counters of one tool. Only the event loop touches them, so they are plain numbers."""

    __slots__ = ("_durations", "outcomes")

    def __init__(self, durations: _Durations) -> None:
        self._durations = durations
        self.outcomes: Counter[str] = Counter()

    def count(self, outcome: str, seconds: float) -> None:
        self.outcomes[outcome] += 1
        self._durations.counts[bisect_left(BUCKETS, seconds)] += 1
        self._durations.seconds += seconds


class Meters(dict[tuple[str, str], Meter]):
    """By backend and tool. A backend may rename its tools for ever, so those past MAX_TOOLS share one meter."""

    def __init__(self) -> None:
        self._durations: dict[str, _Durations] = {}

    def __missing__(self, labels: tuple[str, str]) -> Meter:
        backend, tool = labels
        if len(self) >= MAX_TOOLS and tool not in ("", OTHER_TOOLS):
            return self[backend, OTHER_TOOLS]
        meter = self[labels] = Meter(self._durations.setdefault(backend, _Durations()))
        return meter

    def samples(self) -> Samples:
        samples: Samples = {
            ("calls_total", *labels, outcome): count
            for labels, meter in self.items()
            for outcome, count in meter.outcomes.items()
        }
        for backend, durations in self._durations.items():
            samples[_DURATION, backend, "sum"] = durations.seconds
            for bound, count in zip(_BOUNDS, itertools.accumulate(durations.counts), strict=True):
                samples[_DURATION, backend, bound] = count
        return samples


def lasting(samples: Samples) -> Samples:
    """What still counts once its worker has died."""
    return {key: value for key, value in samples.items() if FAMILIES[key[0]].kind != "gauge"}


def combined(workers: Iterable[Samples]) -> Samples:
    values: dict[tuple[str, ...], list[float]] = {}
    for samples in workers:
        for key, value in samples.items():
            values.setdefault(key, []).append(value)
    return {key: FAMILIES[key[0]].over_workers(each) for key, each in values.items()}


def exposition(samples: Samples) -> bytes:
    """Prometheus's text format."""
    metrics = {
        name: Metric(f"bridge_{name.removesuffix('_total')}", family.text, family.kind)
        for name, family in FAMILIES.items()
    }
    for (name, *values), value in samples.items():
        labels, add = dict(zip(FAMILIES[name].labels, values, strict=False)), metrics[name].add_sample
        if FAMILIES[name].kind != "histogram":
            add(f"bridge_{name}", labels, value)
        elif values[-1] == "sum":
            add(f"bridge_{name}_sum", labels, value)
            add(f"bridge_{name}_count", labels, samples[name, *values[:-1], "+Inf"])
        else:
            add(f"bridge_{name}_bucket", {**labels, "le": values[-1]}, value)

    class Page:
        def collect(self) -> Iterator[Metric]:
            yield from metrics.values()

    return generate_latest(Page())
