"""Tools: those that a user has or may take, trying one, and an admin's view of the catalog and its backends."""

import asyncio
from collections import Counter
from typing import Any, Literal

import msgspec
from sqlalchemy import Connection

from bridge.access import accounts, subscriptions
from bridge.access.gate import Ticket
from bridge.admin.context import TRANSPORT, AdminContext
from bridge.admin.forms import Form, Page, Paging, Text, Texts, page_of
from bridge.admin.routes import Access, Routes
from bridge.backends import base, records
from bridge.core import tool_review
from bridge.protocol import jsonrpc, revisions
from bridge.protocol.errors import BridgeError, Forbidden, Unavailable
from bridge.protocol.values import Context, SilentChannel

routes = Routes()


class UserTool(msgspec.Struct):
    """A tool that the user is subscribed to, or may subscribe to."""

    name: str
    backend: str
    description: str
    input_schema: dict[str, Any]
    read_only: bool
    subscribed: bool
    # It is open, and the user's own subscription names it.
    removable: bool
    missing_permissions: list[str]


class ToolCall(Form, frozen=True):
    arguments: dict[str, Any] = msgspec.field(default={})


class Outcome(msgspec.Struct, omit_defaults=True):
    """An MCP result or a JSON-RPC error, as a client would get it."""

    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None


class Tool(msgspec.Struct):
    name: str
    backend: str
    status: Literal["active", "disabled", "new", "changed"]


class Switch(Form, frozen=True):
    enabled: bool


class Change(msgspec.Struct):
    name: str
    backend: str
    reason: Literal["new", "changed"]
    fingerprint: str
    difference: list[str] = []


class Approval(Form, frozen=True):
    """A pattern is NAME@FINGERPRINT for exactly the definition that was shown, a name, BACKEND/* or *."""

    patterns: Texts


class Backend(msgspec.Struct):
    """As the replica that answers finds it."""

    name: str
    kind: str
    tools: int
    health: Literal["ok", "failing", "down"]
    fault: Text | None


class Backends(msgspec.Struct):
    items: list[Backend]
    # Why some tools are not served.
    problems: list[str]


def _is_open(ctx: AdminContext, tool: base.Tool | None) -> bool:
    return tool is not None and tool.needs.named_by(frozenset(ctx.core.settings.console.open_tools))


def _open_tool(ctx: AdminContext) -> str:
    name = ctx.path["tool"]
    if name in ctx.core.freshness.disabled_tools or not _is_open(ctx, ctx.core.catalog.tools.get(name)):
        raise Forbidden(f"No tool {name!r} is open for users to subscribe to. Ask an admin.")
    return name


@routes.on("GET /users/{user}/tools", Access.OWNER, "tools.list")
async def list_own(ctx: AdminContext, form: Paging) -> Page[UserTool]:
    """List the tools that a user has, and those that are open to them."""

    def read(db: Connection) -> Page[UserTool]:
        rights = accounts.rights_of(db, ctx.owner)
        own = {row["pattern"] for row in subscriptions.listing(db, ctx.owner) if row["user"]}
        rows = (
            {
                "name": name,
                "backend": tool.backend.name,
                "description": tool.definition.get("description", ""),
                "input_schema": tool.definition["inputSchema"],
                "read_only": tool.needs.read_only,
                "subscribed": subscribed,
                "removable": name in own and _is_open(ctx, tool),
                "missing_permissions": sorted(tool.needs.permissions - rights.permissions),
            }
            for name, tool in sorted(ctx.core.catalog.tools.items())
            if name not in ctx.core.freshness.disabled_tools
            and ((subscribed := tool.needs.named_by(rights.subscriptions)) or _is_open(ctx, tool))
        )
        return page_of(rows, UserTool, form)

    return await ctx.read(read)


@routes.on("PUT /users/{user}/tools/{tool}", Access.OWNER, "tools.subscribe")
async def subscribe(ctx: AdminContext) -> None:
    """Subscribe to a tool that `console.open_tools` names."""
    name = _open_tool(ctx)
    await ctx.change(f"{ctx.owner}: {name}", lambda db: subscriptions.add(db, ctx.owner, [name]))


@routes.on("DELETE /users/{user}/tools/{tool}", Access.OWNER, "tools.unsubscribe")
async def unsubscribe(ctx: AdminContext) -> None:
    """Give up an open tool."""
    name = _open_tool(ctx)
    await ctx.change(f"{ctx.owner}: {name}", lambda db: subscriptions.remove(db, ctx.owner, [name]))


@routes.on("POST /tools/{tool}/call", Access.USER, "tools.call")
async def call(ctx: AdminContext, form: ToolCall) -> Outcome:
    """Call a tool with your own rights. It is checked, limited and audited like any other call."""
    core = ctx.core
    caller = await core.gate.redeem(Ticket(ctx.sign_in_id, None))
    request = jsonrpc.Request(1, "tools/call", {"name": ctx.path["tool"], "arguments": form.arguments})
    call_context = Context(caller, None, revisions.NEWEST_LEGACY, TRANSPORT, ctx.address, {}, SilentChannel())
    reply = await core.dispatcher.handle(request, call_context)
    if reply.body is None:
        raise Unavailable("The call was cancelled. Its outcome is unknown.")
    return msgspec.json.decode(reply.body, type=Outcome)


@routes.on("GET /tools", Access.ADMIN, "tools.list_all")
async def list_all(ctx: AdminContext, form: Paging) -> Page[Tool]:
    """List every backend's tools."""
    return await ctx.read(lambda db: page_of(tool_review.listing(db, ctx.core.catalog), Tool, form))


@routes.on("PATCH /tools/{tool}", Access.ADMIN, "tools.switch")
async def switch(ctx: AdminContext, form: Switch) -> None:
    """Hide a tool from everyone at once, or offer it again."""
    name = ctx.path["tool"]
    await ctx.change(
        f"{name}: {'enabled' if form.enabled else 'disabled'}",
        lambda db: tool_review.switch(db, ctx.core.catalog, name, enabled=form.enabled),
    )


@routes.on("GET /changes", Access.ADMIN, "changes.list")
async def list_changes(ctx: AdminContext, form: Paging) -> Page[Change]:
    """List the tools that wait for approval, each with its difference from what was approved."""

    def read(db: Connection) -> Page[Change]:
        pending = {(each.backend, each.name): each for each in ctx.core.catalog.pending}
        page = page_of((each.summary for each in pending.values()), Change, form)
        for change in page.items:
            change.difference = records.difference(db, pending[change.backend, change.name])
        return page

    return await ctx.read(read)


@routes.on("POST /changes/approve", Access.ADMIN, "changes.approve")
async def approve(ctx: AdminContext, form: Approval) -> None:
    """Approve new and changed tools."""
    catalog = ctx.core.catalog
    chosen = tool_review.choose(catalog.pending, form.patterns)

    def write(db: Connection) -> None:
        for each in chosen:
            records.approve(db, each)

    await ctx.change(" ".join(f"{each.name}@{each.fingerprint}" for each in chosen), write)
    await catalog.review(ctx.core.freshness.revision)


@routes.on("GET /backends", Access.ADMIN, "backends.list")
async def list_backends(ctx: AdminContext) -> Backends:
    """Ask each backend whether it answers. No tool runs."""
    catalog = ctx.core.catalog
    kinds = {name: each.kind for name, each in ctx.core.settings.backends.items()}
    counts = Counter(tool.backend.name for tool in catalog.tools.values())

    async def examine(backend: base.Backend) -> Backend:
        learner = catalog.learners.get(backend)
        health, fault = backend.breaker.health, learner.fault if learner else None
        try:
            await backend.probe()
        except BridgeError as error:
            health, fault = "down", error.message
        if fault and health == "ok":
            health = "failing"
        return Backend(backend.name, kinds[backend.name], counts[backend.name], health, fault)

    return Backends(await asyncio.gather(*map(examine, catalog.backends.values())), catalog.problems)
