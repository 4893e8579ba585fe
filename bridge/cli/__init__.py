"""The `mcp-bridge` command. A subcommand's module is imported only when it runs, so that `--help` is quick."""

from importlib import import_module
from typing import Any

import click

from bridge import __version__
lazy from bridge.protocol.errors import BridgeError, Unavailable
lazy from bridge.protocol.wording import with_cause

# Each name is a command in the module of that name.
COMMANDS = {
    "demo": "Try the bridge with a sample backend.",
    "init": "Write a starter configuration file.",
    "check": "Check the file, Redis, the database and every backend.",
    "serve": "Serve MCP.",
    "users": "Add, list, disable and describe users.",
    "keys": "Create, import, list and revoke API keys.",
    "groups": "Let users share subscriptions and permissions.",
    "subscriptions": "Choose which tools each user may use.",
    "permissions": "Grant the permissions that some tools require.",
    "tools": "List, approve, disable and enable tools.",
    "sessions": "List and end live sessions.",
    "audit": "Show who called what.",
    "db": "Back up, restore and move the database.",
    "call": "Call a tool on an MCP server.",
    "stdio": "Let a stdio-only host use a remote bridge.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"bridge.cli.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Unavailable as error:
            raise click.ClickException(with_cause(error)) from error
        except BridgeError as error:
            raise click.ClickException(error.message) from error
        except UnicodeEncodeError as error:
            raise click.ClickException(
                f"{error.object[:100]!a} cannot be written as {error.encoding.upper()}."
            ) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="mcp-bridge")
def main() -> None:
    """Put existing HTTP tools in front of MCP clients of every age.

    Start with `demo` or `init`. Name a configuration file after the command, as in `serve -c FILE`.
    """
