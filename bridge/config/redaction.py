"""What is hidden from callers."""

import re
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, Field

from bridge.config.fields import Section
from bridge.protocol.redaction import Redactor, compile_pattern


def _field(name: str) -> str:
    # A path, a wildcard or a list in one string would match nothing, and so hide nothing.
    if not re.fullmatch(r"[@$#]?[\w -]*[^\W_][\w -]*", name):
        raise ValueError(f"{name!r} is not one field's name. A name matches at any depth, so it needs no path or *")
    return name


def _pattern(pattern: str) -> str:
    compile_pattern(pattern)
    return pattern


class RedactSettings(Section):
    fields: tuple[Annotated[str, Field(max_length=200), AfterValidator(_field)], ...] = ()
    """Names whose values are hidden at any depth. Case, `_` and `-` make no difference."""
    patterns: tuple[Annotated[str, Field(min_length=1), AfterValidator(_pattern)], ...] = ()
    """Regular expressions, in RE2 syntax, whose matches are hidden."""

    def __or__(self, other: RedactSettings) -> RedactSettings:
        if not (other.fields or other.patterns):
            return self
        return self.model_copy(
            update={"fields": self.fields + other.fields, "patterns": self.patterns + other.patterns}
        )

    @property
    def redactor(self) -> Redactor | None:
        return _redactor(self.fields, self.patterns) if self.fields or self.patterns else None


_redactor = lru_cache(maxsize=1024)(Redactor)
