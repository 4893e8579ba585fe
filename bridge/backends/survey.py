"""Look at a tool list or an OpenAPI document, to learn how a backend for it should be set up."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from bridge.backends.learning import LIST_SECONDS
from bridge.backends.openapi import OpenApiBackend
from bridge.backends.openapi.document import Document, NotOpenApi, mapping, server_urls
from bridge.backends.tool_list import read_tool_list
from bridge.config.rest import OpenApiSettings, is_url
from bridge.config.settings import LimitSettings
from bridge.config.tool_lists import ToolListSettings
from bridge.protocol.errors import BackendFailure


class KeyPlace(NamedTuple):
    name: str = "X-API-Key"
    scheme: str = ""
    in_query: bool = False

    @classmethod
    def header(cls, name: str) -> KeyPlace:
        return cls(name, "Bearer " if name.lower() == "authorization" else "")


@dataclass
class Survey:
    kind: str
    # Where calls probably go.
    url: str | None
    key_place: KeyPlace = field(default_factory=KeyPlace)


async def fetch(settings: OpenApiSettings) -> bytes:
    """Read `spec` as a running bridge would, whatever it turns out to be."""
    backend = OpenApiBackend("source", settings, LimitSettings().message_bytes)
    try:
        async with asyncio.timeout(LIST_SECONDS):
            return await backend.fetch_list()
    except TimeoutError:
        raise BackendFailure(f"No answer came within {LIST_SECONDS} s.") from None
    finally:
        await backend.close()


def survey(source: str, document: bytes) -> Survey:
    """Raises ValueError if it is neither kind of document."""
    try:
        api = Document(document)
    except NotOpenApi:
        if not is_url(source):
            raise
        listed = urlsplit(source)
        path = re.sub(r"(/list|/catalog|\.json)?/?$", "", listed.path, count=1)
        return Survey("tools-run", listed._replace(path=f"{path}/run", query="", fragment="").geturl())
    url = urljoin(source if is_url(source) else "", next(iter(server_urls(api.get("servers"))), "/"))
    return Survey("openapi", url if is_url(url) else None, _key_place(api))


def faults_in(found: Survey, settings: OpenApiSettings, document: bytes) -> dict[str, str | None]:
    """Each tool's name, with the reason why it cannot be served, if any. Raises ValueError."""
    if found.kind == "openapi":
        return {offer.name: offer.fault for offer in OpenApiBackend("source", settings, 0).offers_in(document)}
    return {each.name: each.fault for each in read_tool_list(document, ToolListSettings(url=settings.spec.location))}


def _key_place(api: Document) -> KeyPlace:
    with suppress(ValueError):
        for each in mapping(api.get("components", "securitySchemes"), "").values():
            scheme = api.resolved(each, "")
            if scheme.get("type") == "apiKey" and scheme.get("in") in ("header", "query"):
                return KeyPlace(str(scheme.get("name")), in_query=scheme["in"] == "query")
            if scheme.get("type") == "http":
                return KeyPlace("Authorization", f"{str(scheme.get('scheme')).capitalize()} ")
        if api.get("components", "securitySchemes"):
            return KeyPlace.header("Authorization")
    return KeyPlace()
