"""Arguments that the operator sets and no caller can: fixed values, and attributes of the caller."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from bridge.backends.arguments import ArgumentCheck, declared_names, object_parts
from bridge.backends.styles import as_text
from bridge.protocol.errors import BadArguments, NotSubscribed
from bridge.protocol.jsonrpc import JsonObject
from bridge.protocol.redaction import plain_name
from bridge.protocol.values import Caller


class Presets:
    """`everywhere` is the backend's `bound`. With no schema to say which of it a tool takes, it gets all."""

    def __init__(
        self, schema: JsonObject | None, fixed: JsonObject, bound: Mapping[str, str], everywhere: Mapping[str, str]
    ) -> None:
        self._declared = declared_names(schema or {})
        self.undeclared = sorted({*fixed, *bound} - self._declared)
        own = set(map(plain_name, [*fixed, *bound]))
        self._everywhere = {plain_name(name): it for name, it in everywhere.items() if plain_name(name) not in own}
        self._plain_names = own | self._everywhere.keys()
        taken = [
            name for name in sorted(self._declared if schema else everywhere) if plain_name(name) in self._everywhere
        ]
        self.fixed = fixed
        self.bound = {**bound, **{name: self._everywhere[plain_name(name)] for name in taken}}

    def _covers(self, name: str) -> bool:
        # Many servers read `Tenant_ID` or `tenantId` as `tenant_id`.
        return plain_name(name) in self._plain_names

    def hide_in(self, schema: JsonObject) -> JsonObject:
        """The schema that clients are shown."""
        schema = copy.deepcopy(schema)
        for part in object_parts(schema):
            if "properties" in part:
                part["properties"] = {name: it for name, it in part["properties"].items() if not self._covers(name)}
            if "required" in part:
                part["required"] = [name for name in part["required"] if not self._covers(name)]
        return schema

    def accept(self, check: ArgumentCheck, arguments: JsonObject, caller: Caller) -> JsonObject:
        """What the schema declares is checked with the rest, which also gives an attribute its declared type."""
        preset = self.fixed | {name: _attribute(caller, attribute) for name, attribute in self.bound.items()}
        everywhere = {name: as_text(_attribute(caller, attribute)) for name, attribute in self._everywhere.items()}
        given = {name: value for name, value in arguments.items() if not self._covers(name)}
        declared = {name: value for name, value in preset.items() if name in self._declared}
        accepted = check.accept(given | declared)
        # After the check, which may turn text into an object.
        for name, value in _members({it: accepted[it] for it in accepted.keys() - preset}) if everywhere else ():
            if (own := everywhere.get(plain_name(name))) and value is not None and as_text(value) != own:
                raise BadArguments(f"Invalid arguments: {name[:100]!r} can only be {own!r} for you")
        return preset | accepted


def accept(check: ArgumentCheck, presets: Presets | None, arguments: JsonObject, caller: Caller) -> JsonObject:
    """The arguments that a backend gets. No method of a tool, which cannot be sent to a helper process."""
    return presets.accept(check, arguments, caller) if presets else check.accept(arguments)


def _attribute(caller: Caller, name: str) -> Any:
    if (value := caller.attributes.get(name)) in (None, "", "null"):
        raise NotSubscribed(f"This tool needs the attribute {name!r}, which your user does not have.")
    return value


def _members(arguments: JsonObject) -> Iterator[tuple[str, Any]]:
    """Of the objects inside the arguments, at any depth."""
    waiting = list(arguments.values())
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            yield from value.items()
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value
