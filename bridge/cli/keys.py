import sys
from pathlib import Path
from typing import BinaryIO

import click

from bridge.access import key_import, key_rows
from bridge.access import keys as stored_keys
from bridge.cli.options import Moment, json_option, open_database, path_option, store_option
from bridge.cli.output import dated, print_json, print_rows
from bridge.cli.patterns import force_option, open_for_patterns
from bridge.config import Settings


@click.group()
def keys() -> None:
    """Create, import, list and revoke API keys."""


@keys.command()
@click.argument("user")
@click.option("--expires", type=Moment(future=True), help="A span such as 90d, or a date. Default: never.")
@click.option("--allow-in-url", is_flag=True, help="Also accept it as ?api_key=, for clients that send no headers.")
@click.option("--tool", "tools", metavar="PATTERN", multiple=True, help="Narrow it to these of the user's tools.")
@click.option("--read-only", is_flag=True, help="Narrow it to tools that are marked read-only.")
@click.option("--no-mcp", is_flag=True, help="Bar it from MCP: it works on /tools/run and /tools only.")
@force_option
@path_option()
@json_option
def create(
    user: str,
    expires: float | None,
    allow_in_url: bool,
    tools: tuple[str, ...],
    read_only: bool,
    no_mcp: bool,
    force: bool,
    path: Path,
    as_json: bool,
) -> None:
    """Create a key and show it, this once."""
    with open_for_patterns(path, () if force else tools).change() as db:
        key = stored_keys.create(
            db,
            user,
            expires_at=expires,
            allow_in_url=allow_in_url,
            allow_mcp=not no_mcp,
            read_only=read_only,
            tools=tools or None,
        )
    if as_json:
        print_json(dated(key))
    else:
        click.echo(f"Key {key['id']} of {user}. It is not shown again:", err=True)
        click.echo(key["key"])


@keys.command("list")
@click.argument("user", required=False)
@store_option
@json_option
def list_(user: str | None, settings: Settings, as_json: bool) -> None:
    """List keys, with their last use to the minute."""
    with open_database(settings).read() as db:
        print_rows(stored_keys.listing(db, user), as_json=as_json)


@keys.command()
@click.argument("reference", metavar="ID")
@store_option
@json_option
def revoke(reference: str, settings: Settings, as_json: bool) -> None:
    """Revoke a key by its id or prefix. With -, read the key itself from standard input."""
    reference = sys.stdin.readline(stored_keys.MAX_LENGTH).strip() if reference == "-" else reference
    with open_database(settings).change() as db:
        key = stored_keys.revoke(db, reference)
    if as_json:
        print_json(dated(key))
    else:
        click.echo(f"Revoked {key['id']} ({key['prefix']}…) of {key['user']}.")


@keys.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Check the file and count what would change. Change nothing.")
@click.option("--allow-in-url", is_flag=True, help="Also accept these keys as ?api_key=.")
@click.option("--reactivate", is_flag=True, help="Let keys that are revoked here, and active in the file, work again.")
@click.option("--ignore", metavar="COLUMN", multiple=True, help="Pass over this column.")
@click.option("--encoding", default="utf-8", help="Such as gbk, cp1252 or utf-16. Default: utf-8.")
@store_option
@json_option
def import_(
    file: BinaryIO,
    dry_run: bool,
    ignore: tuple[str, ...],
    encoding: str,
    settings: Settings,
    as_json: bool,
    **options: bool,
) -> None:
    """Load keys that a platform has issued, from CSV or JSON Lines: all of them, or none.

    The columns are user, key or sha256, and optionally expires, status, tools, attributes and allow_in_url.
    """
    try:
        text = file.read().decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise click.BadParameter(f"{encoding!r} is unknown.", param_hint="--encoding") from None
    except UnicodeError:
        raise click.ClickException(f"The file is not {encoding}. Save it as UTF-8, or name its --encoding.") from None
    rows, database = key_rows.read(text, ignore), open_database(settings)
    with database.read() if dry_run else database.change() as db:
        plan = key_import.Plan(db, rows, **options)
        if not dry_run:
            plan.apply(db)
    if as_json:
        print_json({**plan.summary, "dry_run": dry_run})
        return
    counts = ", ".join(f"{name.replace('_', ' ')}: {count}" for name, count in plan.summary.items() if count)
    click.echo(f"{'Dry run, nothing was changed' if dry_run else 'Imported'}. {counts.capitalize()}.")
    if plan.summary["keys_kept_revoked"]:
        click.echo(
            "Keys that were revoked here stay so, whatever the file says. --reactivate overrules that.", err=True
        )
