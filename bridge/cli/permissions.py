import click

from bridge.access import permissions as stored_permissions
from bridge.cli.options import group_option, json_option, open_database, settings_option, store_option
from bridge.cli.output import print_rows
from bridge.config import Settings

_names = click.argument("names", metavar="PERMISSION...", nargs=-1, required=True)


@click.group()
def permissions() -> None:
    """Grant the named permissions that some tools require beside a subscription."""


@permissions.command()
@click.argument("user")
@_names
@group_option
@settings_option
def grant(user: str, names: tuple[str, ...], group: bool, settings: Settings) -> None:
    """Give a user permissions, such as fs:read."""
    with open_database(settings).change() as db:
        stored_permissions.grant(db, user, names, group=group)
    click.echo(f"Granted {', '.join(names)} to {user}.")
    # No error: granting before a tool requires it is the order that locks nobody out.
    required = [backend.permissions for backend in settings.backends.values()]
    required += [tool.permissions for backend in settings.backends.values() for tool in backend.tools.values()]
    for name in sorted(set(names).difference(*required)):
        click.echo(f"No tool requires {name} yet.", err=True)


@permissions.command()
@click.argument("user")
@_names
@group_option
@store_option
def revoke(user: str, names: tuple[str, ...], group: bool, settings: Settings) -> None:
    """Take permissions away."""
    with open_database(settings).change() as db:
        stored_permissions.revoke(db, user, names, group=group)
        left = [row for row in stored_permissions.listing(db, user, group=group) if row["permission"] in names]
    click.echo(f"Revoked {', '.join(names)} from {user}.")
    for row in left:
        click.echo(f"{user} still has {row['permission']} through the group {row['group']}.", err=True)


@permissions.command("list")
@click.argument("user", required=False)
@group_option
@store_option
@json_option
def list_(user: str | None, group: bool, settings: Settings, as_json: bool) -> None:
    """List permissions. A user's include those of their groups."""
    with open_database(settings).read() as db:
        print_rows(stored_permissions.listing(db, user, group=group), as_json=as_json)
