"""Time the console's audit search and charts on a million rows: `python -m benchmarks.console [DATABASE_URL]`.

A database that is named must be empty.
"""

import asyncio
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from bridge.access import audit, tallies
from bridge.database import Database
from tests.support.admin import add_person, audit_row
from tests.support.deployment import Deployment

ROWS, USERS, TOOLS, DAYS = 1_000_000, 1000, 200, 30
BATCH = audit.FLUSH_AT
REPEATS = 9


def fill(database: Database) -> None:
    chance, began = random.Random(1), time.time() - DAYS * 86400
    for start in range(0, ROWS, BATCH):
        with database.write() as db:
            audit.insert(db, [row(chance, began + it * DAYS * 86400 / ROWS) for it in range(start, start + BATCH)])


def row(chance: random.Random, at: float) -> audit.Row:
    user = chance.randrange(USERS)
    return audit_row(
        at,
        user=f"user-{user}",
        key=f"tc_{user:08x}",
        tool=f"tool_{chance.randrange(TOOLS)}",
        outcome=chance.choices(["ok", "tool_error", "timeout", "denied", "invalid"], [90, 4, 2, 2, 2])[0],
        ms=chance.lognormvariate(4, 1.5),
    )


def write_cost(database: Database) -> float:
    """Microseconds of this process's time for each row of a batch."""
    costs = []
    for seed in range(REPEATS):
        rows = [row(chance, time.time()) for chance in [random.Random(seed)] for _ in range(BATCH)]
        with database.write() as db:
            began = time.thread_time()
            audit.insert(db, rows)
            costs.append((time.thread_time() - began) / BATCH * 1e6)
            db.rollback()
    return statistics.median(costs)


async def measure(site: Deployment) -> None:
    fill(site.database)
    with patch.object(tallies, "add"):
        print(f"Writing a row without tallies: {write_cost(site.database):.2f} µs")
    print(f"Writing a row with tallies: {write_cost(site.database):.2f} µs")
    await site.start()
    admin = await site.change(add_person, site.url, admin=True)
    oldest = time.time() - (DAYS - 1) * 86400
    for name, line, query in (
        ("The newest page", "GET /audit", {}),
        ("One user of 1,000", "GET /audit", {"user": "user-7"}),
        ("One user and one tool", "GET /audit", {"user": "user-7", "tool": "tool_7"}),
        ("No match", "GET /audit", {"outcome": "paused", "transport": "http"}),
        ("The oldest day", "GET /audit", {"until": oldest}),
        ("Chart of 24 hours", "GET /chart", {"period": "24h"}),
        ("Chart of 30 days", "GET /chart", {"period": "30d"}),
    ):
        times = []
        for _ in range(REPEATS):
            began = time.perf_counter()
            await admin(line, **query)
            times.append((time.perf_counter() - began) * 1000)
        print(f"{name}: median {statistics.median(times):.0f} ms, from {min(times):.0f} to {max(times):.0f}")


async def main(database: str = "sqlite:///bridge.db") -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with Deployment(Path(folder), redis=None, database=database) as site:
            await measure(site)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
