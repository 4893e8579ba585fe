from pathlib import Path

import click

from bridge.access import subscriptions as stored_subscriptions
from bridge.cli.options import Moment, group_option, json_option, open_database, path_option, store_option
from bridge.cli.output import print_rows
from bridge.cli.patterns import force_option, open_for_patterns
from bridge.config import Settings

_patterns = click.argument("patterns", metavar="PATTERN...", nargs=-1, required=True)


@click.group()
def subscriptions() -> None:
    """Choose which tools each user may use. A pattern is a tool's name, BACKEND/* or *."""


@subscriptions.command()
@click.argument("user")
@_patterns
@click.option("--expires", type=Moment(future=True), help="A span such as 30d, or a date. Default: never.")
@group_option
@force_option
@path_option()
def add(user: str, patterns: tuple[str, ...], expires: float | None, group: bool, force: bool, path: Path) -> None:
    """Subscribe a user. Quote a * so that the shell leaves it alone."""
    with open_for_patterns(path, () if force else patterns).change() as db:
        stored_subscriptions.add(db, user, patterns, expires_at=expires, group=group)
    click.echo(f"Subscribed {user} to {', '.join(patterns)}.")


@subscriptions.command()
@click.argument("user")
@_patterns
@group_option
@store_option
def remove(user: str, patterns: tuple[str, ...], group: bool, settings: Settings) -> None:
    """Remove patterns, written as they were added."""
    with open_database(settings).change() as db:
        stored_subscriptions.remove(db, user, patterns, group=group)
        left = [row for row in stored_subscriptions.listing(db, user, group=group) if row["status"] == "active"]
    click.echo(f"Removed {', '.join(patterns)} from {user}.")
    for row in left:
        if row["group"] and row["pattern"] in patterns:
            click.echo(f"{user} still has {row['pattern']} through the group {row['group']}.", err=True)


@subscriptions.command("list")
@click.argument("user", required=False)
@group_option
@store_option
@json_option
def list_(user: str | None, group: bool, settings: Settings, as_json: bool) -> None:
    """List subscriptions. A user's include those of their groups."""
    with open_database(settings).read() as db:
        print_rows(stored_subscriptions.listing(db, user, group=group), as_json=as_json)
