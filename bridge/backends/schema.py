"""A compiled JSON Schema that knows which checks are too slow for the event loop."""

import reprlib
from functools import lru_cache
from typing import Any

import jsonschema_rs
import msgspec

from bridge.protocol.jsonrpc import JsonObject, encode
from bridge.protocol.offload import LARGE, NeedsHelper
from bridge.protocol.outline import holds_more_than

_MASK = "the value"
# The validator builds every error before it yields the first, at some microseconds each.
_FEW_VALUES = 1000
# A pattern with lookaround or a backreference can take quadratic time or worse, so it gets this little on the loop.
_FEW_BYTES = 1024
_FEW_STEPS = jsonschema_rs.FancyRegexOptions(backtrack_limit=5000)


def compile_schema(schema: JsonObject, patterns: Any = None) -> jsonschema_rs.Validator:
    """Raises ValueError for a schema that is not valid. A `$ref` is never fetched."""
    try:
        # The mask keeps values, which may be huge or private, out of messages.
        return jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=False, mask=_MASK, pattern_options=patterns
        )
    except jsonschema_rs.ValidationError as error:
        # A schema is not private, and the wrong value is the quickest way to the slip.
        cause = error.message.replace(_MASK, reprlib.repr(error.instance), 1)
        raise ValueError(f"{place_of(error) or 'schema'}: {cause}") from error
    except jsonschema_rs.ReferencingError as error:
        raise ValueError(str(error)) from error


def place_of(error: jsonschema_rs.ValidationError) -> str:
    return ".".join(map(str, error.instance_path))[:200]


class Schema:
    """Raises ValueError if it is not valid. Pickling gives the copy for a helper process, which takes its time."""

    def __init__(self, definition: JsonObject, *, in_helper: bool = False) -> None:
        self._definition = definition
        self._in_helper = in_helper
        self._backtracks = False
        try:
            self.validator = compile_schema(definition, None if in_helper else jsonschema_rs.RegexOptions())
        except ValueError:
            self.validator = compile_schema(definition, _FEW_STEPS)
            self._backtracks = True

    def __reduce__(self) -> tuple[Any, ...]:
        return _for_helper, (encode(self._definition),)

    def fits(self, value: Any) -> bool:
        """Raises NeedsHelper, except in a helper, if the answer or a list of the faults could take long."""
        if self._backtracks:
            if len(encode(value)) > _FEW_BYTES or not self.validator.is_valid(value):
                raise NeedsHelper
            return True
        if self.validator.is_valid(value):
            return True
        if not self._in_helper and (len(written := encode(value)) > LARGE or holds_more_than(written, _FEW_VALUES)):
            raise NeedsHelper
        return False


@lru_cache(maxsize=256)
def _for_helper(definition: bytes) -> Schema:
    return Schema(msgspec.json.decode(definition), in_helper=True)
