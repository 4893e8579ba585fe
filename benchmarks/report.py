"""Format results for the terminal."""

from benchmarks.results import UNITS, Entry, RowResult, Run


def heading(run: Run) -> str:
    return (
        f"{run.machine}\n"
        f"Medians of {run.rounds} interleaved runs of {run.seconds:g} s. In brackets: the ratio to the best peer, or "
        "to the baseline.\nCPU and memory include Redis. The load core runs the clients, the backend and Redis."
    )


def table(row: RowResult) -> str:
    lines = [f"\n{row.title}"]
    if cells := [(entry.label, _cells(row, entry)) for entry in row.measured()]:
        grid = [["", *cells[0][1]]] + [[label, *columns.values()] for label, columns in cells]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        for label, *values in grid:
            lines.append("   ".join([f"  {label:20}", *map(str.rjust, values, widths[1:], strict=True)]))
    lines += [f"  {entry.label} FAILED: {entry.error}" for entry in row.entries if entry.error]
    return "\n".join(lines)


def figure(row: RowResult, entry: Entry, measure: str) -> str:
    value, ratio = entry.median(measure), row.ratio(entry, measure)
    return f"{value:,.{0 if value >= 100 else 1}f}" + ("" if ratio is None else f" ({ratio:.2f}x)")


def _cells(row: RowResult, entry: Entry) -> dict[str, str]:
    cells = {unit: figure(row, entry, measure) for measure, unit in UNITS.items() if measure in entry.samples[0]}
    if "rate" in entry.samples[0]:
        rates = [sample["rate"] for sample in entry.samples]
        cells["spread"] = f"{(max(rates) - min(rates)) / entry.median('rate'):.0%}"
        cells["gateway core"] = f"{entry.median('gateway_busy'):.0%}"
        cells["load core"] = f"{entry.median('load_busy'):.0%}"
        cells["limit"] = entry.limit()
    return cells
