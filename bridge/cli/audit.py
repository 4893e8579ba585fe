from collections import deque

import click

from bridge.access.audit_search import search
from bridge.cli.options import Moment, open_database, store_option
from bridge.cli.output import dated, print_json, print_rows
from bridge.config import Settings

_TABLE_ROWS = 1000


@click.command()
@click.option("--user", help="A user's name.")
@click.option("--key", help="A key's id or prefix.")
@click.option("--tool", help="A tool's name.")
@click.option("--since", type=Moment(future=False), help="A span such as 12h, or a date.")
@store_option
@click.option("--json", "as_json", is_flag=True, help="Print every match, one object a line.")
def audit(
    user: str | None, key: str | None, tool: str | None, since: float | None, settings: Settings, as_json: bool
) -> None:
    """Show who called what, oldest first."""
    with open_database(settings).read() as db:
        rows = search(db, user=user, key=key, tool=tool, since=since)
        if as_json:
            for row in rows:
                print_json(dated(row))
            return
        newest = deque(rows, _TABLE_ROWS)
    print_rows(newest, as_json=False)
    if len(newest) == _TABLE_ROWS:
        click.echo(f"These are the newest {_TABLE_ROWS}. --json prints all.", err=True)
