"""What each MCP revision permits. No other module compares version dates."""

from dataclasses import dataclass, replace
from typing import Literal

from bridge.protocol.errors import MissingMeta, UnsupportedVersion
from bridge.protocol.jsonrpc import JsonObject, Payload, Request
from bridge.protocol.log_levels import check_level

META_VERSION = "io.modelcontextprotocol/protocolVersion"
META_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
META_CLIENT = "io.modelcontextprotocol/clientInfo"
META_LOG_LEVEL = "io.modelcontextprotocol/logLevel"
META_SERVER = "io.modelcontextprotocol/serverInfo"
META_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


@dataclass(frozen=True, slots=True, eq=False)
class Revision:
    version: str
    block_types: frozenset[str]
    tool_fields: frozenset[str]
    batches: bool = False
    declares_completions: bool = False
    block_meta: bool = False
    structured: Literal["never", "object", "any"] = "never"
    bad_arguments_are_results: bool = False
    priming_events: bool = False
    # No handshake and no session: each request carries its own version and capabilities.
    modern: bool = False


V2024_11_05 = Revision(
    "2024-11-05",
    block_types=frozenset({"text", "image", "resource"}),
    tool_fields=frozenset({"name", "description", "inputSchema"}),
)
V2025_03_26 = replace(
    V2024_11_05,
    version="2025-03-26",
    block_types=V2024_11_05.block_types | {"audio"},
    tool_fields=V2024_11_05.tool_fields | {"annotations"},
    batches=True,
    declares_completions=True,
)
V2025_06_18 = replace(
    V2025_03_26,
    version="2025-06-18",
    block_types=V2025_03_26.block_types | {"resource_link"},
    tool_fields=V2025_03_26.tool_fields | {"title", "outputSchema", "_meta"},
    batches=False,
    block_meta=True,
    structured="object",
)
V2025_11_25 = replace(
    V2025_06_18,
    version="2025-11-25",
    tool_fields=V2025_06_18.tool_fields | {"icons"},
    bad_arguments_are_results=True,
    priming_events=True,
)
V2026_07_28 = replace(V2025_11_25, version="2026-07-28", structured="any", priming_events=False, modern=True)

REVISIONS = {each.version: each for each in (V2026_07_28, V2025_11_25, V2025_06_18, V2025_03_26, V2024_11_05)}
LEGACY = {version: each for version, each in REVISIONS.items() if not each.modern}
OLDEST, NEWEST_LEGACY, MODERN = V2024_11_05, V2025_11_25, V2026_07_28
# What Streamable HTTP assumes of a request with neither a session nor a version header.
ASSUMED = V2025_03_26
# No set, since a client may state a list as its version.
_NOT_MODERN = (None, *LEGACY)


def negotiate(requested: str) -> Revision:
    """Choose the revision that answers `initialize`."""
    return LEGACY.get(requested, NEWEST_LEGACY)


def names_modern(version: object) -> bool:
    """Any stated version but the four legacy dates is judged by the modern rules."""
    return version not in _NOT_MODERN


def is_modern_request(payload: Payload | None) -> bool:
    return isinstance(payload, Request) and names_modern(payload.params.get("_meta", {}).get(META_VERSION))


def modern_version(meta: JsonObject) -> str:
    """Check that a modern request's `_meta` is complete, and return the version that it names."""
    version = meta.get(META_VERSION)
    if not isinstance(version, str) or not isinstance(meta.get(META_CAPABILITIES), dict):
        raise MissingMeta(
            f'Outside the versions {", ".join(LEGACY)}, params._meta needs "{META_VERSION}" and "{META_CAPABILITIES}".'
        )
    if META_LOG_LEVEL in meta:
        check_level(meta[META_LOG_LEVEL])
    return version


def require_served(version: str) -> None:
    if version not in REVISIONS:
        # A header need not be UTF-8.
        data = {"supported": list(REVISIONS), "requested": version.encode(errors="replace").decode()}
        raise UnsupportedVersion(f"Protocol version {version[:40]!r} is not supported.", data)
