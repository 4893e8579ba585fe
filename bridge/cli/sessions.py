from collections.abc import Awaitable, Callable

import click

from bridge.access import users
from bridge.cli.options import json_option, open_database, store_option
from bridge.cli.output import print_rows
from bridge.cli.tuning import run
from bridge.config import Settings
from bridge.core.mail import Mail
from bridge.core.sessions import Sessions, describe
from bridge.core.tasks import Tasks
from bridge.protocol.errors import OperatorError
from bridge.state import open_state


async def with_sessions[T](settings: Settings, work: Callable[[Sessions], Awaitable[T]]) -> T:
    if not settings.redis:
        raise OperatorError("Without `redis`, sessions live in the server's memory, where a command cannot reach them.")
    state = open_state(settings.redis)
    try:
        return await work(Sessions(settings, state, Mail(state, Tasks())))
    finally:
        await state.close()


@click.group()
def sessions() -> None:
    """List and end live sessions."""


@sessions.command("list")
@store_option
@json_option
def list_(settings: Settings, as_json: bool) -> None:
    """List sessions, each by a handle that opens nothing."""
    with open_database(settings).read() as db:
        names = users.names_by_id(db)
    found = run(with_sessions(settings, Sessions.all))
    print_rows((describe(each, names.get(each.user_id, each.user_id)) for each in found), as_json=as_json)


@sessions.command()
@click.argument("handle", metavar="ID")
@store_option
def end(handle: str, settings: Settings) -> None:
    """End a session: stop its calls and close its streams."""
    run(with_sessions(settings, lambda store: store.end_by_handle(handle)))
    click.echo("The session has ended.")
