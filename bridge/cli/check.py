import asyncio
import logging
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack, closing

import click

from bridge.access.outside_callers import open_oauth, open_platform
from bridge.backends.catalog import WAITING, Catalog
from bridge.backends.cautions import cautions
from bridge.cli.options import json_option, settings_option
from bridge.cli.output import print_json
from bridge.cli.tuning import run
from bridge.config import Settings
from bridge.database import Database
from bridge.protocol.errors import BridgeError
from bridge.protocol.jsonrpc import JsonObject
from bridge.protocol.wording import counted, printable, with_cause
from bridge.state import open_state


@click.command()
@settings_option
@json_option
def check(settings: Settings, as_json: bool) -> None:
    """Check the file, Redis, the database and every backend. No tool is run."""
    # What the catalog would log is among the findings.
    logging.getLogger("bridge.backends").addHandler(logging.NullHandler())
    findings = run(_examine(settings))
    if as_json:
        print_json(findings)
    else:
        for each in findings:
            click.echo(printable(f"{each['status']:<8}{each['subject']}: {each['detail']}"))
    if any(each["status"] == "FAILED" for each in findings):
        raise SystemExit(1)


async def _examine(settings: Settings) -> list[JsonObject]:
    state = await _finding("redis" if settings.redis else "sessions", _state(settings))
    with ExitStack() as stack:
        try:
            database = stack.enter_context(closing(Database(settings.database)))
            await asyncio.to_thread(database.migrate)
        except BridgeError as error:
            # What is approved is in the database, so nothing can be said of the tools.
            return [_line("FAILED", "database", with_cause(error)), state]
        return [
            _line("ok", "database", database.description),
            state,
            *_examine_public_url(settings),
            *await _examine_auth(settings),
            *await _examine_catalog(settings, database),
        ]


def _examine_public_url(settings: Settings) -> Iterator[JsonObject]:
    if settings.path_prefix.endswith(("/mcp", "/mcp/sse")):
        yield _line("warning", "public_url", f"It is followed by /mcp, giving the path {settings.path_prefix}/mcp.")


async def _examine_auth(settings: Settings) -> list[JsonObject]:
    findings = []
    for subject, authority in (("auth.verify_url", open_platform(settings)), ("auth.oauth", open_oauth(settings))):
        if authority:
            findings.append(await _finding(subject, authority.probe()))
            await authority.close()
    return findings


async def _examine_catalog(settings: Settings, database: Database) -> list[JsonObject]:
    catalog = Catalog(settings, database)
    try:
        await catalog.start(wait_for_lists=True)
        backends = await asyncio.gather(*(_finding(f"backends.{it}", _backend(catalog, it)) for it in catalog.backends))
        warnings = [_line("warning", "tool", each) for each in cautions(catalog, settings.name)]
    finally:
        await catalog.close()
    return [
        *backends,
        *(_line("FAILED", "tool", each) for each in catalog.problems),
        *(
            _line("FAILED" if each.reason == "changed" else "warning", "tool", f"{each.name} {WAITING[each.reason]}")
            for each in catalog.pending
        ),
        *warnings,
    ]


class _Doubt(BridgeError):
    """It may work, so the check does not fail."""


async def _finding(subject: str, examination: Awaitable[str]) -> JsonObject:
    try:
        return _line("ok", subject, await examination)
    except _Doubt as doubt:
        return _line("warning", subject, doubt.message)
    except BridgeError as error:
        return _line("FAILED", subject, with_cause(error))


def _line(status: str, subject: str, detail: str) -> JsonObject:
    return {"status": status, "subject": subject, "detail": detail}


async def _state(settings: Settings) -> str:
    state = open_state(settings.redis)
    try:
        await state.put("mcp:check", b"", 1)
    finally:
        await state.close()
    return state.description


async def _backend(catalog: Catalog, name: str) -> str:
    backend = catalog.backends[name]
    doubt = await backend.probe()
    if (learner := catalog.learners.get(backend)) and learner.fault:
        raise BridgeError(f"Its tool list cannot be read: {learner.fault}")
    if doubt:
        raise _Doubt(doubt)
    return f"answers, {counted(sum(tool.backend is backend for tool in catalog.tools.values()), 'tool')}"
