"""The table of what is measured."""

from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.clients import Client, ModernClient, SseClient, StreamableClient

# Requests in flight, in every row that has as many sessions.
CONCURRENCY = 32

Metric = Literal["rate", "cpu_us", "stream_kb"]


@dataclass(frozen=True)
class Scenario:
    """What a gateway holds, and what its clients do."""

    client: type[Client] = StreamableClient
    work: Literal["call", "list", "idle"] = "call"
    text_bytes: int = 40
    sessions: int = CONCURRENCY
    tools: int = 1
    # The rest concerns only the bridge: no peer has users, an audit trail or shared sessions.
    users: int = CONCURRENCY
    keys_per_user: int = 1
    audit_rows: int = 0
    replicas: int = 1


@dataclass(frozen=True)
class Row:
    title: str
    scenario: Scenario
    metric: Metric = "rate"
    # Where no peer can do the work, the bridge is compared with itself in this scenario.
    baseline: Scenario | None = None


_PLAIN = Scenario()
_SSE = Scenario(client=SseClient)

ROWS = {
    "streamable": Row("Small calls, Streamable HTTP", _PLAIN),
    "modern": Row("Small calls, 2026-07-28", Scenario(client=ModernClient)),
    "sse": Row("Small calls, legacy SSE", _SSE),
    "single": Row("Small calls, one client", Scenario(sessions=1, users=1)),
    "replicas": Row("Legacy SSE, each POST on the other replica", replace(_SSE, replicas=2), "cpu_us", baseline=_SSE),
    "large": Row("1 MiB each way", Scenario(text_bytes=2**20)),
    "list": Row("tools/list, 1,000 tools", Scenario(work="list", tools=1_000)),
    "sessions": Row("5,000 sessions of 1,000 users", Scenario(sessions=5_000, users=1_000), baseline=_PLAIN),
    "idle": Row("15,000 idle SSE streams", replace(_SSE, work="idle", sessions=15_000, users=1_000), "stream_kb"),
    "scale": Row(
        "100,000 keys, 10,000 tools, 10 million audit rows",
        Scenario(tools=10_000, users=10_000, keys_per_user=10, audit_rows=10_000_000),
        baseline=_PLAIN,
    ),
}
QUICK_ROWS = ["streamable", "modern", "sse"]
# Building the database for `scale` takes gigabytes of disk, so it runs only when asked for.
DEFAULT_ROWS = [name for name in ROWS if name != "scale"]
