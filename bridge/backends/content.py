"""Resources and prompts that the configuration declares: inline text, files and HTTP endpoints."""

import asyncio
import base64
import hashlib
import io
import mimetypes
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from bridge.backends.base import Backend, Offer, Tool
from bridge.backends.entries import Entry
from bridge.backends.replies import format_of
from bridge.config.content import ContentSettings, Described, FileSource, PromptSettings, ResourceSettings, Source
from bridge.protocol.errors import (
    BridgeError,
    InvalidParams,
    ResourceNotFound,
    ToolFailure,
    refused_by_backend,
)
from bridge.protocol.jsonrpc import JsonObject
from bridge.protocol.shaping import MAX_COMPLETIONS, text_block
from bridge.protocol.templates import UriTemplate, fill
from bridge.protocol.values import Call

FILE_POLL = 1.0


class _Absent(Exception):
    """Nothing is there, or nothing that a client may have."""


class _Loaded(NamedTuple):
    body: bytes
    media_type: str = "text/plain"
    charset: str = "utf-8"

    def text(self) -> str:
        try:
            return io.TextIOWrapper(io.BytesIO(self.body), self.charset).read().removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise ToolFailure(
                f"The content is not text in the charset {self.charset[:40]!r}. "
                "Save it so, or give it the `mime_type` of what it is."
            ) from error


class ContentBackend(Backend):
    settings: ContentSettings

    @property
    def serves(self) -> frozenset[str]:
        prompts, resources = self.settings.prompts.values(), self.settings.resources.values()
        arguments = [each for prompt in prompts for each in prompt.arguments.values()]
        suggests = any(it.values for it in resources) or any(it.values for it in arguments)
        offered = {"prompts": prompts, "resources": resources, "subscribe": resources, "completions": suggests}
        return frozenset(name for name, present in offered.items() if present)

    def offers(self) -> Iterator[Offer]:
        for name, resource in self.settings.resources.items():
            definition = _described(name, resource) | ({"mimeType": it} if (it := _media_type(resource)) else {})
            if "{" in resource.uri:
                entry = Entry("resourceTemplates", {"uriTemplate": resource.uri, **definition}, resource)
            else:
                entry = Entry("resources", {"uri": resource.uri, **definition}, resource)
            yield entry.offered_by(self)
        for name, prompt in self.settings.prompts.items():
            arguments = [{**_described(name, it), "required": it.required} for name, it in prompt.arguments.items()]
            yield Entry("prompts", {**_described(name, prompt), "arguments": arguments}, prompt).offered_by(self)

    async def probe(self) -> str | None:
        for source in self.settings.sources:
            if file := source.file:
                needed = file.folder if source.variables else file.folder / file.name
                if not await asyncio.to_thread(needed.exists):
                    raise BridgeError(f"{needed} does not exist.")
        return await super().probe() if self.settings.url else None

    async def call(self, tool: Tool, arguments: JsonObject, call: Call) -> JsonObject:
        source, params = tool.offer.target.source, call.request.params
        match call.request.method:
            case "resources/read":
                return {"contents": [await self._read(source, params["uri"], call)]}
            case "prompts/get":
                return await self._prompt(source, params.get("arguments") or {}, call)
            case "completion/complete":
                return _completion(source, params["argument"]["name"], params["argument"]["value"])
        return {}

    async def watch(self, tool: Tool, uri: str, call: Call) -> None:
        resource: ResourceSettings = tool.offer.target.source
        seen = await self._version(resource, uri, call)
        await call.acknowledge()
        while True:
            await asyncio.sleep(FILE_POLL if resource.file else self.settings.poll)
            if seen != (seen := await self._version(resource, uri, call)):
                await call.notify("notifications/resources/updated", {"uri": uri})

    async def _version(self, resource: ResourceSettings, uri: str, call: Call) -> object:
        values = UriTemplate(resource.uri).values(uri)
        try:
            if resource.file:
                status = await asyncio.to_thread(lambda file: _locate(file, values).stat(), resource.file)
                return status.st_ino, status.st_mtime_ns, status.st_size
            async with asyncio.timeout(self.settings.timeout):
                return hashlib.sha256((await self._load(resource, values, call)).body).digest()
        except _Absent, FileNotFoundError:
            return None

    async def _read(self, resource: ResourceSettings, uri: str, call: Call) -> JsonObject:
        try:
            loaded = await self._load(resource, UriTemplate(resource.uri).values(uri), call)
        except _Absent:
            raise ResourceNotFound(uri) from None
        media_type = resource.mime_type or loaded.media_type
        if resource.text is not None or format_of(media_type).is_text:
            return {"uri": uri, "mimeType": media_type, "text": loaded.text()}
        return {"uri": uri, "mimeType": media_type, "blob": base64.b64encode(loaded.body).decode()}

    async def _prompt(self, prompt: PromptSettings, given: dict[str, str], call: Call) -> JsonObject:
        values = {name: given.get(name, argument.default) for name, argument in prompt.arguments.items()}
        messages = []
        for message in prompt.conversation:
            try:
                text = (await self._load(message, values, call)).text()
            except _Absent:
                raise InvalidParams("The prompt has no text for these arguments.") from None
            # An endpoint has had the arguments, and inline text is filled already.
            messages.append({"role": message.role, "content": text_block(fill(text, values) if message.file else text)})
        return {"messages": messages} | ({"description": prompt.description} if prompt.description else {})

    async def _load(self, source: Source, values: dict[str, str], call: Call) -> _Loaded:
        if source.file:
            return await asyncio.to_thread(_read_file, source.file, values, self.http.limit)
        if source.path is None:
            return _Loaded(fill(source.text or "", values).encode())
        url = _address(self.settings.url, source.path, values)
        reply = await self.http.send("GET", url, self.headers_for(call))
        if not 200 <= reply.status < 300:
            reply.close()
            raise _Absent if reply.status in (404, 410) else refused_by_backend(reply.status)
        return _Loaded(await reply.read(), *format_of(reply.content_type)[:2])


def _address(base: str, template: str, values: dict[str, str]) -> str:
    """A client's value stays within its path segments, or its query parameter."""
    path, _, query = template.partition("?")
    path = fill(path, {name: quote(it, safe="/" if f"{{+{name}}}" in path else "") for name, it in values.items()})
    if {".", ".."}.intersection(unquote(path).split("/")):
        raise _Absent
    query = fill(query, {name: quote(it, safe="") for name, it in values.items()})
    url = urlsplit(base)
    return url._replace(path=url.path.rstrip("/") + path, query="&".join(filter(None, (url.query, query)))).geturl()


def _locate(file: FileSource, values: dict[str, str]) -> Path:
    """A client's values lead to no hidden file, and to nothing outside the folder, even through a link."""
    name = fill(file.name, values)
    try:
        path = (file.folder / name).resolve()
        if name != file.name or "{" in name:
            reached = path.relative_to(file.folder.resolve())
            if any(part[:1] in ("", ".") for part in (*reached.parts, *name.split("/"))):
                raise _Absent
        if path.is_file():
            return path
    except OSError, ValueError, RuntimeError:
        pass
    raise _Absent


def _read_file(file: FileSource, values: dict[str, str], limit: int) -> _Loaded:
    try:
        with _locate(file, values).open("rb") as opened:
            body = opened.read(limit + 1)
    except OSError as error:
        raise ToolFailure(f"The file cannot be read: {error.strerror}.") from error
    if len(body) > limit:
        raise ToolFailure(f"The file is over the limit of {limit} bytes.")
    return _Loaded(body, _guess(fill(file.name, values)))


def _guess(name: str) -> str:
    return mimetypes.guess_type(f"file{Path(name).suffix}")[0] or "text/plain"


def _media_type(resource: ResourceSettings) -> str | None:
    """As far as it is known before the resource is read."""
    if resource.mime_type or resource.path or resource.variables:
        return resource.mime_type
    return _guess(resource.file.name if resource.file else "")


def _described(name: str, settings: Described) -> JsonObject:
    return {"name": name, **settings.model_dump(include={"title", "description"}, exclude_none=True)}


def _completion(source: PromptSettings | ResourceSettings, name: str, typed: str) -> JsonObject:
    choices: Iterable[str]
    if isinstance(source, ResourceSettings):
        choices = source.values.get(name, ())
    else:
        choices = source.arguments[name].values if name in source.arguments else ()
    found = [choice for choice in choices if choice.casefold().startswith(typed.casefold())]
    page = {"values": found[:MAX_COMPLETIONS], "total": len(found), "hasMore": len(found) > MAX_COMPLETIONS}
    return {"completion": page}
