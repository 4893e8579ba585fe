import sys

import click

from bridge.access import identities, passwords
from bridge.access import users as stored_users
from bridge.cli.options import json_option, open_database, store_option
from bridge.cli.output import dated, print_json, print_rows
from bridge.config import Settings


@click.group()
def users() -> None:
    """Add, list, disable and describe users."""


@users.command()
@click.argument("name")
@click.option("--admin", is_flag=True, help="Let them manage everything in the console.")
@store_option
@json_option
def add(name: str, admin: bool, settings: Settings, as_json: bool) -> None:
    """Add a user, who has no keys and no tools yet."""
    with open_database(settings).change() as db:
        user = stored_users.add(db, name, admin=admin)
    if as_json:
        print_json(dated(user))
    elif admin:
        click.echo(f"Added {name} as an admin. `users password` lets them sign in to the console.")
    else:
        click.echo(f"Added {name}. `keys create` gives them a key, and `subscriptions add` gives them tools.")


@users.command("list")
@store_option
@json_option
def list_(settings: Settings, as_json: bool) -> None:
    """List users."""
    with open_database(settings).read() as db:
        print_rows(stored_users.listing(db), as_json=as_json)


@users.command()
@click.argument("name")
@store_option
def disable(name: str, settings: Settings) -> None:
    """Stop all of a user's keys at once."""
    with open_database(settings).change() as db:
        stored_users.set_active(db, name, active=False)
    click.echo(f"Disabled {name}.")


@users.command()
@click.argument("name")
@store_option
def enable(name: str, settings: Settings) -> None:
    """Let a disabled user's keys work again."""
    with open_database(settings).change() as db:
        stored_users.set_active(db, name, active=True)
    click.echo(f"Enabled {name}.")


@users.command()
@click.argument("name")
@click.option("--remove", is_flag=True, help="Leave them with no password.")
@store_option
def password(name: str, remove: bool, settings: Settings) -> None:
    """Set a user's console password, and sign them out. It is asked for, or read from standard input."""
    database = open_database(settings)
    with database.read() as db:
        stored_users.find(db, name)
    hashed = None if remove else passwords.hash_new(_read_password())
    with database.change() as db:
        passwords.store(db, name, hashed)
    click.echo(f"{name} has no password now." if remove else f"{name} can now sign in at /console.")


def _read_password() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Password", hide_input=True, confirmation_prompt=True))
    return sys.stdin.buffer.readline(8 * passwords.MAX_LENGTH).decode("utf-8-sig", "surrogateescape").rstrip("\r\n")


@users.command()
@click.argument("name")
@store_option
def promote(name: str, settings: Settings) -> None:
    """Let a user manage everything in the console."""
    with open_database(settings).change() as db:
        stored_users.set_admin(db, name, admin=True)
    click.echo(f"{name} is an admin.")


@users.command()
@click.argument("name")
@store_option
def demote(name: str, settings: Settings) -> None:
    """Make an admin an ordinary user, at once."""
    with open_database(settings).change() as db:
        stored_users.set_admin(db, name, admin=False)
    click.echo(f"{name} is an ordinary user.")


@users.command("set")
@click.argument("name")
@click.argument("pairs", metavar="KEY=VALUE...", nargs=-1, required=True)
@store_option
def set_(name: str, pairs: tuple[str, ...], settings: Settings) -> None:
    """Give a user attributes, such as a tenant. KEY= removes one."""
    changes = {}
    for pair in pairs:
        key, equals, changes[key] = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE.")
    with open_database(settings).change() as db:
        attributes = stored_users.set_attributes(db, name, changes)
    print_rows([{"name": name, "attributes": attributes}], as_json=False)


@users.command()
@click.argument("name")
@click.argument("issuer")
@click.argument("subject", metavar="SUB")
@store_option
def link(name: str, issuer: str, subject: str, settings: Settings) -> None:
    """Let an outside identity act as this user.

    ISSUER is the value of `auth.oauth.issuer`, or `platform` for a user of `auth.verify_url`.
    """
    with open_database(settings).change() as db:
        identities.link(db, name, issuer, subject)
    click.echo(f"Linked {subject} of {issuer} to {name}.")
    if issuer not in settings.auth.issuers:
        click.echo("No issuer is spelt exactly so in the configuration, so for now the link has no effect.", err=True)


@users.command()
@click.argument("name")
@click.argument("issuer")
@click.argument("subject", metavar="SUB")
@store_option
def unlink(name: str, issuer: str, subject: str, settings: Settings) -> None:
    """Part an outside identity from this user."""
    with open_database(settings).change() as db:
        identities.unlink(db, name, issuer, subject)
    click.echo(f"Unlinked {subject} of {issuer} from {name}.")


@users.command()
@click.argument("name", required=False)
@store_option
@json_option
def links(name: str | None, settings: Settings, as_json: bool) -> None:
    """List the outside identities of users."""
    with open_database(settings).read() as db:
        print_rows(identities.listing(db, name), as_json=as_json)
