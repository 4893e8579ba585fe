"""Draw a run as an SVG bar chart: python -m benchmarks.chart RESULTS.json CHART.svg"""

import argparse
from html import escape
from pathlib import Path

import msgspec

from benchmarks.contenders import CONTENDERS
from benchmarks.report import figure
from benchmarks.results import UNITS, RowResult, Run

_WIDTH, _MARGIN, _LINE = 760, 16, 22
_BAR_LEFT, _BAR_WIDTH = 170, 450
_BRIDGE, _OTHER = "#1f6feb", "#afb8c1"
# The opaque ground keeps the text readable on a dark page.
_DOCUMENT = """\
<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"
 font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
{body}
</svg>
"""


def chart(run: Run) -> str:
    lines = [line for row in run.rows if row.measured() for line in _panel(row)]
    lines.append(f'<text x="{_MARGIN}" font-size="11" fill="#59636e">{escape(run.machine)}</text>')
    body = "\n".join(f'<g transform="translate(0 {n * _LINE})">{line}</g>' for n, line in enumerate(lines, 1) if line)
    return _DOCUMENT.format(width=_WIDTH, height=(len(lines) + 1) * _LINE, body=body)


def _panel(row: RowResult) -> list[str]:
    scale = f"{UNITS[row.metric]}, {'higher' if row.metric == 'rate' else 'lower'} is better"
    lines = [f'<text x="{_MARGIN}"><tspan font-weight="bold">{escape(row.title)}</tspan> ({scale})</text>']
    longest = max(entry.median(row.metric) for entry in row.measured())
    for entry in row.measured():
        width = max(1, round(entry.median(row.metric) / longest * _BAR_WIDTH))
        colour = _BRIDGE if entry.label == CONTENDERS["bridge"].label else _OTHER
        lines.append(
            f'<text x="{_BAR_LEFT - 8}" text-anchor="end">{escape(entry.label)}</text>'
            f'<rect x="{_BAR_LEFT}" y="-13" width="{width}" height="16" fill="{colour}"/>'
            f'<text x="{_BAR_LEFT + width + 6}">{figure(row, entry, row.metric)}</text>'
        )
    return [*lines, ""]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description="Draw a run as an SVG bar chart.")
    parser.add_argument("results", type=Path, help="a file written by `python -m benchmarks --json`")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    options = parser.parse_args()
    options.chart.write_text(chart(msgspec.json.decode(options.results.read_bytes(), type=Run)), encoding="utf-8")


if __name__ == "__main__":
    main()
