"""Say what is wrong with a setting, in an operator's words and not pydantic's."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import get_args, get_origin

from pydantic_core import ErrorDetails

from bridge.config.fields import Section
from bridge.config.settings import Settings

_CAUSES = {
    "missing": "this setting is required",
    "union_tag_not_found": "`kind` is required",
    "model_type": "expected settings under it, or {} for none",
}


def explain(error: ErrorDetails) -> str:
    where = [str(step) for step in error["loc"] if step != "[key]"]
    if error["type"] == "extra_forbidden":
        nearest = get_close_matches(where[-1].lower(), _settings_under(where[:-1]), n=1)
        cause = f"unknown setting. Did you mean `{nearest[0]}`?" if nearest else "unknown setting"
    elif error["type"] == "union_tag_invalid":
        cause = f"`kind` must be one of {error['ctx']['expected_tags']}"
    else:
        cause = _CAUSES.get(error["type"], error["msg"].removeprefix("Value error, "))
    if where[:1] == ["backends"]:
        del where[2:3]  # pydantic puts the backend's kind here
    return f"{'.'.join(where)}: {cause}"


def _settings_under(path: Sequence[str]) -> set[str]:
    """A step of the path is a setting or a backend's kind. The names that the operator chose are skipped."""
    sections: list[type[Section]] = [Settings]
    steps = iter(path)
    for step in steps:
        annotations = [_annotation(it, step) for it in sections]
        if any(get_origin(it) in (dict, Mapping) for it in annotations):
            next(steps, None)
        inner = [each for it in annotations for each in _sections_in(it)]
        sections = inner or [it for it in sections if step in get_args(_annotation(it, "kind"))] or sections
    return {field.alias or name for it in sections for name, field in it.model_fields.items()}


def _annotation(section: type[Section], name: str) -> object:
    return section.model_fields[name].annotation if name in section.model_fields else None


def _sections_in(annotation: object) -> Iterator[type[Section]]:
    if isinstance(annotation, type) and Section in annotation.__mro__:
        yield annotation
    for each in get_args(annotation):
        yield from _sections_in(each)
