import asyncio
from contextlib import closing
from pathlib import Path

import click

from bridge.access import restoring, users
from bridge.cli.options import open_database, store_option
from bridge.cli.sessions import with_sessions
from bridge.cli.tuning import run
from bridge.config import Settings
from bridge.core.sessions import Sessions
from bridge.database import Database, transfer
from bridge.protocol.errors import OperatorError
from bridge.protocol.wording import printable


@click.group()
def db() -> None:
    """Back up, restore and move the database."""


@db.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@store_option
def backup(file: Path, force: bool, settings: Settings) -> None:
    """Write the whole database to FILE, as it is at one moment. The bridge may go on serving."""
    if file.exists() and not force:
        raise OperatorError(f"{file} exists. Choose another name, or give --force.")
    with closing(Database(settings.database)) as database:
        transfer.backup(database, file)
    click.echo(f"Backed up {database.description} to {file}.")


@db.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--yes", is_flag=True, help="Do not ask.")
@store_option
def restore(file: Path, yes: bool, settings: Settings) -> None:
    """Go back to the backup in FILE, and end all sessions. Revoked keys, disabled users and audit rows stay so."""
    with transfer.opened_backup(file) as source:
        database = open_database(settings)
        with database.read() as connection:
            has_users = bool(users.listing(connection))
        if has_users and not yes:
            click.confirm(f"Replace the users, keys and subscriptions in {database.description}?", abort=True)

        async def restore_and_end(sessions: Sessions) -> list[str]:
            # If Redis is away, this fails before anything has changed.
            await sessions.all()
            held_back = await asyncio.to_thread(restoring.restore_access, source, database)
            await sessions.end_all()
            return held_back

        if settings.redis:
            held_back = run(with_sessions(settings, restore_and_end))
        else:
            held_back = restoring.restore_access(source, database)
        restoring.restore_history(source, database)
    sessions = "All sessions" if settings.redis else "No `redis` is set. Sessions in a bridge's memory"
    click.echo(f"Restored {database.description} from {file}. {sessions} have ended.")
    for name in held_back:
        click.echo(printable(f"The user {name} stays disabled, or no administrator, unlike in the backup."), err=True)


@db.command()
@click.argument("url")
@store_option
def copy(url: str, settings: Settings) -> None:
    """Copy everything to the empty database at URL. Stop the bridge first: later changes are not copied."""
    with closing(Database(settings.database)) as source, closing(Database(url)) as target:
        transfer.copy(source, target)
    click.echo(f"Copied {source.description} to {target.description}. Set `database` to it, and start the bridge.")
