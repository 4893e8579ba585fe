"""Prompts and resources. Each is offered, named and built as a tool is, so that the same rules reach it.

Its name is `prompt:NAME` or `resource:URI`, which no tool can have.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from bridge.backends.base import Backend, Offer, Tool
from bridge.protocol.jsonrpc import JsonObject, encode
from bridge.protocol.revisions import Revision
from bridge.protocol.shaping import shape_entry
from bridge.protocol.templates import UriTemplate

PROMPT, RESOURCE = "prompt:", "resource:"
# The field of the MCP list that shows it. An `unlisted` one stands for every URI that an upstream does not list.
type EntryKind = Literal["prompts", "resources", "resourceTemplates", "unlisted"]

_KEYS: dict[EntryKind, str] = {
    "prompts": "name",
    "resources": "uri",
    "resourceTemplates": "uriTemplate",
    "unlisted": "uri",
}


@dataclass(frozen=True, slots=True)
class Entry:
    """The `target` of an offer that is no tool."""

    kind: EntryKind
    definition: JsonObject
    # Whatever the backend needs in order to serve it.
    source: Any = None

    @property
    def key(self) -> str:
        """Its name, URI or URI template, as the backend knows it."""
        return str(self.definition[_KEYS[self.kind]])

    def offered_by(self, backend: Backend, *, fault: str | None = None) -> Offer:
        # A resource's description changes with its content, so only a prompt's is pinned.
        mark, pinned = (PROMPT, self.definition) if self.kind == "prompts" else (RESOURCE, {})
        offer = backend.offer(mark + self.key, {**pinned, "annotations": {"readOnlyHint": True}}, self, fault=fault)
        if offer.settings.idempotent or offer.settings.fixed or offer.settings.bound:
            return replace(offer, fault="`idempotent`, `fixed` and `bound` are settings of tools")
        return offer


@dataclass(eq=False, slots=True)
class Item:
    """An entry as clients know it."""

    tool: Tool
    entry: Entry
    definition: JsonObject
    checksum: int
    template: UriTemplate | None

    def listing(self, revision: Revision) -> JsonObject:
        return shape_entry(self.definition, revision)


def _item(tool: Tool) -> Item:
    entry: Entry = tool.offer.target
    definition = entry.definition | {
        it: tool.definition[it] for it in ("title", "description") if it in tool.definition
    }
    if entry.kind == "prompts":
        definition["name"] = tool.name.removeprefix(PROMPT)
    template = UriTemplate(entry.key) if entry.kind == "resourceTemplates" else None
    return Item(tool, entry, definition, zlib.crc32(encode(definition)), template)


class EntryIndex:
    """Every backend's prompts and resources at one moment. Backends may share a URI: the oldest claim comes first."""

    def __init__(self, tools: Iterable[Tool] = ()) -> None:
        self.items: dict[EntryKind, list[Item]] = {kind: [] for kind in _KEYS}
        self._named: dict[str, list[Item]] = {}
        for item in map(_item, tools):
            self.items[item.entry.kind].append(item)
            self._named.setdefault(item.tool.name, []).append(item)

    @property
    def listed(self) -> list[Tool]:
        return [item.tool for kind, items in self.items.items() if kind != "unlisted" for item in items]

    def named(self, name: str) -> list[Item]:
        return self._named.get(name, [])

    def serving(self, uri: str) -> list[Item]:
        """Of each backend that lists `uri` or a template for it, the one item that fits best."""
        best = {item.tool.backend: item for item in self.named(RESOURCE + uri) if item.entry.kind == "resources"}
        for item in self.items["resourceTemplates"]:
            if item.template and item.template.matches(uri):
                rival = best.setdefault(item.tool.backend, item)
                if rival.template and rival.template.fixed < item.template.fixed:
                    best[item.tool.backend] = item
        return list(best.values())

    def resources_of(self, backend: Backend) -> list[Item]:
        listed = self.items["resources"] + self.items["resourceTemplates"]
        return [item for item in listed if item.tool.backend is backend]
