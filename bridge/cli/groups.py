import click

from bridge.access import groups as stored_groups
from bridge.cli.options import json_option, open_database, store_option
from bridge.cli.output import print_rows
from bridge.config import Settings

_members = click.argument("members", metavar="USER...", nargs=-1, required=True)


@click.group()
def groups() -> None:
    """Let users share subscriptions and permissions."""


@groups.command()
@click.argument("name")
@store_option
def add(name: str, settings: Settings) -> None:
    """Add a group, which has no members and no tools yet."""
    with open_database(settings).change() as db:
        stored_groups.add(db, name)
    click.echo(f"Added {name}. `groups join` gives it members, and `subscriptions add --group` gives it tools.")


@groups.command()
@click.argument("name")
@store_option
def remove(name: str, settings: Settings) -> None:
    """Remove a group, with its subscriptions and permissions."""
    with open_database(settings).change() as db:
        stored_groups.remove(db, name)
    click.echo(f"Removed {name}.")


@groups.command("list")
@store_option
@json_option
def list_(settings: Settings, as_json: bool) -> None:
    """List groups and their members."""
    with open_database(settings).read() as db:
        print_rows(stored_groups.listing(db), as_json=as_json)


@groups.command()
@click.argument("name")
@_members
@store_option
def join(name: str, members: tuple[str, ...], settings: Settings) -> None:
    """Put users in a group."""
    with open_database(settings).change() as db:
        stored_groups.add_members(db, name, members)
    click.echo(f"Put {', '.join(members)} in {name}.")


@groups.command()
@click.argument("name")
@_members
@store_option
def leave(name: str, members: tuple[str, ...], settings: Settings) -> None:
    """Take users out of a group."""
    with open_database(settings).change() as db:
        stored_groups.remove_members(db, name, members)
    click.echo(f"Took {', '.join(members)} out of {name}.")
