import click

from bridge.backends import records
from bridge.backends.catalog import Catalog
from bridge.cli.options import json_option, open_database, settings_option
from bridge.cli.output import print_json, print_rows
from bridge.cli.tuning import run
from bridge.config import Settings
from bridge.core import tool_review
from bridge.database import Database
from bridge.protocol.wording import printable

_COLOURS = {"+": "green", "-": "red"}


def read_catalog(settings: Settings, database: Database, *, wait_for_lists: bool = True) -> Catalog:
    """The catalog as a replica would have it now."""

    async def read() -> Catalog:
        catalog = Catalog(settings, database)
        try:
            await catalog.start(wait_for_lists=wait_for_lists)
        finally:
            await catalog.close()
        return catalog

    return run(read())


@click.group()
def tools() -> None:
    """List tools, approve new and changed ones, and switch them off and on."""


@tools.command("list")
@settings_option
@json_option
def list_(settings: Settings, as_json: bool) -> None:
    """List every backend's tools. A status is active, disabled, new or changed."""
    database = open_database(settings)
    catalog = read_catalog(settings, database)
    with database.read() as db:
        print_rows(tool_review.listing(db, catalog), as_json=as_json)


@tools.command()
@click.argument("patterns", metavar="[PATTERN]...", nargs=-1)
@settings_option
@json_option
def approve(patterns: tuple[str, ...], settings: Settings, as_json: bool) -> None:
    """Show how new and changed tools differ from what was approved, and approve those that a pattern names.

    A pattern is a tool's name, NAME@FINGERPRINT for exactly the definition that was shown, BACKEND/* or *.
    With none, nothing is approved.
    """
    database = open_database(settings)
    chosen = tool_review.choose(read_catalog(settings, database).pending, patterns)
    with database.change() if patterns else database.read() as db:
        shown = [(each, records.difference(db, each)) for each in chosen]
        for each in chosen if patterns else ():
            records.approve(db, each)
    if as_json:
        print_json([each.summary | {"difference": lines, "approved": bool(patterns)} for each, lines in shown])
        return
    for each, lines in shown:
        click.secho(f"{each.name} of {each.backend}: {each.reason}", bold=True)
        for line in lines:
            click.secho(printable(line), fg=_COLOURS.get(line[0]))
        command = f"mcp-bridge tools approve {each.name}@{each.fingerprint}"
        click.echo(f"Approved {each.name}.\n" if patterns else f"To approve it: {command}\n")
    if not shown:
        click.echo("Nothing waits for approval.")


@tools.command()
@click.argument("name")
@settings_option
def disable(name: str, settings: Settings) -> None:
    """Hide a tool from everyone, at once."""
    _switch(name, settings, enabled=False)
    click.echo(f"Disabled {name}.")


@tools.command()
@click.argument("name")
@settings_option
def enable(name: str, settings: Settings) -> None:
    """Offer a disabled tool again."""
    _switch(name, settings, enabled=True)
    click.echo(f"Enabled {name}.")


def _switch(name: str, settings: Settings, *, enabled: bool) -> None:
    database = open_database(settings)
    catalog = read_catalog(settings, database)
    with database.change() as db:
        tool_review.switch(db, catalog, name, enabled=enabled)
