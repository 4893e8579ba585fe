import shlex
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

from bridge.cli.options import path_option
from bridge.protocol.errors import OperatorError
lazy from bridge.cli.init_from import InitOptions, file_for


def _variable(name: str) -> str:
    if not name.isidentifier():
        raise ValueError("expected the name of an environment variable, not its value")
    return name


@click.command()
@click.option("--from", "source", metavar="URL", help="A tool list, or an OpenAPI document (which may be a file).")
@click.option("--url", metavar="URL", help="Where calls go. Default: what the source suggests.")
@click.option("--key", type=click.Choice(["none", "shared", "caller"]), help="Whose key the backend sees.")
@click.option("--key-env", default="BACKEND_KEY", type=_variable, show_default=True, help="Holds the shared key.")
@click.option("--key-header", metavar="NAME", help="The shared key's header.")
@click.option("--failure", type=click.Choice(["default", "ok", "code"]), help="What marks a failure in a reply.")
@click.option("--error-when", metavar="JMESPATH", help="In place of --failure.")
@click.option("--error-message", metavar="JMESPATH", help="The reason in a failed reply.")
@click.option("--result", metavar="JMESPATH", help="The result in a reply.")
@click.option("--name-field", metavar="NAME", help="The field of a request that names the tool.")
@click.option("--input-field", metavar="NAME", help="The field of a request that holds the arguments.")
@click.option("--ca", type=click.Path(dir_okay=False, path_type=Path), help="A private certificate authority to trust.")
@path_option()
def init(path: Path, **options: Any) -> None:
    """Write a configuration file: a starter, or with --from one that serves a running backend."""
    if path.exists():
        raise OperatorError(f"{path} was not written: it exists.")
    if options["source"]:
        text, advice = file_for(InitOptions(**options), path.absolute().parent), "Next"
    elif any(value for name, value in options.items() if name != "key_env"):
        raise click.UsageError("These options need --from.")
    else:
        text = files("bridge.config").joinpath("starter.yaml").read_text("utf-8")
        advice = "Describe your backend and its tools there, then"
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise OperatorError(f"{path} was not written: {error.strerror}.") from error
    option = "" if path == Path("bridge.yaml") else f" -c {shlex.quote(str(path))}"
    click.echo(f"Wrote {path}. {advice}:")
    for command in ("check", "users add alice", "subscriptions add alice '*'", "keys create alice", "serve"):
        click.echo(f"  mcp-bridge {command}{option}")
