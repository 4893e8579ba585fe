"""The sample tools. Each computes on its arguments alone: none opens a path or runs a query that a caller wrote."""

import csv
import io
import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import msgspec

MAX_TEXT = 500_000
MAX_COLUMNS = 200
PREVIEW_ROWS = 5

type Row = dict[str, Any]


class BadInput(ValueError):
    """The arguments fit the schema but cannot be worked on. The message is for the caller."""


@dataclass(frozen=True)
class Tool:
    run: Callable[..., dict[str, Any]]
    description: str
    properties: dict[str, Any]
    required: Sequence[str] = ()

    @property
    def input_schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": self.properties,
            "required": list(self.required),
            "additionalProperties": False,
        }


_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n\n")
# Chinese has no spaces, so each of its characters counts as a word.
_WORD = re.compile(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+")
_COMMON_WORDS = frozenset(
    _WORD.findall("a an and are as at be but by for from has have in is it its not of on or that the this to was with")
)


def text_summary(text: str, sentences: int = 3) -> dict[str, Any]:
    found = [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip())]
    words = [_WORD.findall(sentence.lower()) for sentence in found]
    counts = Counter(word for sentence in words for word in sentence if word not in _COMMON_WORDS)

    def weight(index: int) -> float:
        return sum(counts[word] for word in words[index]) / (len(words[index]) or 1)

    chosen = sorted(range(len(found)), key=weight, reverse=True)[: int(sentences)]
    return {
        "summary": " ".join(found[index] for index in sorted(chosen)),
        "keywords": [word for word, _ in counts.most_common(5)],
        "sentence_count": len(found),
        "word_count": sum(map(len, words)),
    }


def _cell(text: str) -> str | int | float | None:
    for kind in (int, float):
        try:
            number = kind(text)
        except ValueError:
            continue
        return number if _is_number(number) else text
    return text or None


def _is_number(value: object) -> bool:
    # The bound leaves out NaN, infinity and anything whose sum could overflow.
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e100


def _read_delimited(content: str, delimiter: str = ",") -> list[Row]:
    lines = filter(None, csv.reader(io.StringIO(content, newline=""), delimiter=delimiter))
    header = next(lines, [])
    return [{name: _cell(text) for name, text in zip(header, line, strict=False)} for line in lines]


_READERS: dict[str, Callable[[str], list[Row]]] = {
    "csv": _read_delimited,
    "tsv": lambda content: _read_delimited(content, "\t"),
    "json": msgspec.json.Decoder(list[Row]).decode,
    "jsonl": msgspec.json.Decoder(Row).decode_lines,
}


def _describe(values: list[Any]) -> dict[str, Any]:
    if values and all(map(_is_number, values)):
        mean = math.fsum(values) / len(values)
        return {"type": "number", "filled": len(values), "min": min(values), "max": max(values), "mean": mean}
    return {"type": "text", "filled": len(values), "distinct": len(set(map(str, values)))}


def file_parse(content: str, format: str = "csv") -> dict[str, Any]:  # noqa: A002
    try:
        rows = _READERS[format](content.removeprefix("\ufeff"))
    except (csv.Error, msgspec.DecodeError) as error:
        raise BadInput(f"The content is not a table in {format} form: {error}") from error
    columns: dict[str, list[Any]] = {}
    for row in rows:
        for name, value in row.items():
            if isinstance(value, list | dict):
                raise BadInput("A cell holds a list or an object; only flat tables are read")
            columns.setdefault(name, []).extend([] if value is None else [value])
    if len(columns) > MAX_COLUMNS:
        raise BadInput(f"The table has over {MAX_COLUMNS} columns")
    return {
        "row_count": len(rows),
        "columns": {name: _describe(values) for name, values in columns.items()},
        "preview": rows[:PREVIEW_ROWS],
    }


_PLANETS = _read_delimited(resources.files(__package__).joinpath("planets.csv").read_text("utf-8"))
_FIELD = {"type": "string", "enum": list(_PLANETS[0])}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def data_query(
    where: Sequence[Row] = (), order_by: str = "distance_au", descending: bool = False, limit: int = 10
) -> dict[str, Any]:
    rows = _PLANETS
    for condition in where:
        field, value = condition["field"], condition["value"]
        holds_text = isinstance(_PLANETS[0][field], str)
        if holds_text != isinstance(value, str):
            raise BadInput(f"{field} can only be compared with {'text' if holds_text else 'a number'}")
        rows = [row for row in rows if _COMPARISONS[condition["op"]](row[field], value)]
    ordered = sorted(rows, key=operator.itemgetter(order_by), reverse=descending)
    return {"matched": len(rows), "rows": ordered[: int(limit)]}


TOOLS = {
    "text_summary": Tool(
        text_summary,
        "Summarise a text: its most telling sentences, its keywords and its length",
        {
            "text": {"type": "string", "maxLength": MAX_TEXT},
            "sentences": {"type": "integer", "minimum": 1, "maximum": 20, "default": 3},
        },
        required=["text"],
    ),
    "file_parse": Tool(
        file_parse,
        "Parse the content of a CSV, TSV, JSON or JSON Lines table, and describe its columns",
        {
            "content": {"type": "string", "maxLength": MAX_TEXT, "description": "The file's text, not its path"},
            "format": {"type": "string", "enum": list(_READERS), "default": "csv"},
        },
        required=["content"],
    ),
    "data_query": Tool(
        data_query,
        "Filter and sort a table of the planets",
        {
            "where": {
                "type": "array",
                "maxItems": 20,
                "description": "Conditions that must all hold",
                "items": {
                    "type": "object",
                    "properties": {
                        "field": _FIELD,
                        "op": {"type": "string", "enum": list(_COMPARISONS)},
                        "value": {"anyOf": [{"type": "string"}, {"type": "number"}]},
                    },
                    "required": ["field", "op", "value"],
                },
            },
            "order_by": _FIELD,
            "descending": {"type": "boolean", "default": False},
            "limit": {"type": "integer", "minimum": 1, "maximum": 100, "default": 10},
        },
    ),
}
