"""YAML 1.2, and so JSON too, read into the values that JSON can hold."""

import json
import multiprocessing
from concurrent import futures
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.reader import ReaderError

_TAG = "tag:yaml.org,2002:"
# What pasted text brings along, and the parser's own words do not point to.
_SLIPS = {
    "\t": "a tab, and YAML indents with spaces",
    "\u00a0": "a no-break space, which is no space to YAML",
    "\u3000": "a full-width space, which is no space to YAML",
    "\uff1a": "a full-width colon, which is no colon to YAML",
    "```": "a Markdown fence",
}
# Parsing more would hold up a serving process, even from a thread: the parser is Python, and makes much garbage.
_OWN_PROCESS_FROM = 100_000


class _JsonValues(SafeConstructor):
    """A date or a lone `=` stays the text that it was written as."""

    def construct_text(self, node: ScalarNode) -> str:
        # JSON writes a character past U+FFFF as two escapes, which the parser leaves apart.
        text: str = self.construct_scalar(node)
        return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _Spelled:
    """A number that a setting for text gets as it was written: the key `007`, the version `1.10`."""

    written: str

    def __str__(self) -> str:
        return self.written


class _Integer(_Spelled, int):
    pass


class _Fraction(_Spelled, float):
    pass


class _SettingValues(_JsonValues):
    def construct_number(self, node: ScalarNode) -> float:
        is_integer = node.tag == f"{_TAG}int"
        return _spelled(self.construct_yaml_int(node) if is_integer else self.construct_yaml_float(node), node.value)


def _spelled(number: float, written: str) -> float:
    if str(number) == written:
        return number
    spelled = _Integer(number) if isinstance(number, int) else _Fraction(number)
    spelled.written = written
    return spelled


for _name in ("str", "timestamp", "value"):
    _JsonValues.add_constructor(_TAG + _name, _JsonValues.construct_text)
for _name in ("int", "float"):
    _SettingValues.add_constructor(_TAG + _name, _SettingValues.construct_number)


def parse_yaml(source: bytes | str, *, for_settings: bool = False) -> Any:
    """Raises ValueError with the line and the cause."""
    # The C parser knows only the syntax of YAML 1.1, which has no `{url: http://host}`.
    parser = YAML(typ="safe", pure=True)
    parser.Constructor = _SettingValues if for_settings else _JsonValues
    try:
        return parser.load(source)
    except MarkedYAMLError as error:
        # The parser quotes the values of a doubled key, and they may be secrets.
        problem = str(error.problem).partition(" with value ")[0]
        raise ValueError(f"line {error.problem_mark.line + 1}: {problem}{_hint(source, error)}") from error
    except ReaderError as error:
        raise ValueError(f"not text in UTF-8: {str(error).splitlines()[0]}. Save it as UTF-8.") from error
    except RecursionError as error:
        raise ValueError("nested too deeply") from error
    except (YAMLError, TypeError) as error:
        raise ValueError(f"not readable as YAML: {str(error).splitlines()[0]}") from error


def _hint(source: bytes | str, error: MarkedYAMLError) -> str:
    lines = (source if isinstance(source, str) else source.decode(errors="replace")).split("\n")
    if (mark := error.problem_mark).line < len(lines) and lines[mark.line][: mark.column + 1].endswith("${"):
        return " (a variable needs quotes inside {...} or [...])"
    # The parser often stumbles one line after the slip.
    for number in (error.problem_mark.line, error.problem_mark.line - 1):
        for slip, cause in _SLIPS.items():
            if 0 <= number < len(lines) and slip in lines[number]:
                return f" (line {number + 1} has {cause})"
    return ""


def _without_doubles(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(unique := dict(members)) < len(members):
        raise ValueError("a key is doubled")
    return unique


def parse_settings(source: bytes | str, *, serving: bool = False) -> Any:
    # A generated file with thousands of tools is read a hundred times faster so. Faults get the YAML parser's words.
    with suppress(ValueError, RecursionError):
        return json.loads(source, object_pairs_hook=_without_doubles, parse_float=lambda it: _spelled(float(it), it))
    if not serving or len(source) < _OWN_PROCESS_FROM:
        return parse_yaml(source, for_settings=True)
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(parse_settings, source).result()
