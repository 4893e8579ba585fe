"""The benchmarks still run, and every reply passes their checks. No figure is judged."""

import json
import sys

from tests.support.processes import ROOT, Process


async def test_the_rows_are_measured_and_drawn(tmp_path):
    rows, results, chart = (
        ["streamable", "modern", "sse", "replicas", "list"],
        tmp_path / "run.json",
        tmp_path / "run.svg",
    )
    options = "--contenders", "bridge", "bare", "--rounds", "1", "--seconds", "0.2", "--json", results
    async with Process(sys.executable, "-m", "benchmarks", "--rows", *rows, *options, cwd=ROOT) as benchmark:
        await benchmark.wait(timeout=300)
    entries = {row["name"]: row["entries"] for row in json.loads(results.read_text())["rows"]}
    assert list(entries) == rows
    assert [(it["error"], len(it["samples"])) for each in entries.values() for it in each] == [(None, 1)] * 9
    async with Process(sys.executable, "-m", "benchmarks.chart", results, chart, cwd=ROOT) as drawing:
        assert await drawing.wait() == 0
    assert "tools/list, 1,000 tools" in chart.read_text()
