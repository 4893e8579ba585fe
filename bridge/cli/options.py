"""Options and resources that several commands share."""

import re
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from bridge import config
from bridge.config import Settings
from bridge.database import Database

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def path_option(**extra: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "-c",
        "--config",
        extra.pop("name", "path"),
        type=click.Path(dir_okay=False, path_type=Path),
        default="bridge.yaml",
        envvar="BRIDGE_CONFIG",
        help="The configuration file. Default: BRIDGE_CONFIG, else ./bridge.yaml.",
        **extra,
    )


def settings_option(command: Callable[..., None]) -> Callable[..., None]:
    return path_option(name="settings", callback=lambda _ctx, _param, path: config.load(path))(command)


def store_option(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that needs no backend: revoking a key must not wait for a backend's secret."""
    return path_option(name="settings", callback=lambda _ctx, _param, path: config.load(path, backends=False))(command)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
group_option = click.option("--group", is_flag=True, help="The name is a group's, and not a user's.")


def open_database(settings: Settings) -> Database:
    """Open and migrate the database. It is closed when the command ends."""
    database = click.get_current_context().with_resource(closing(Database(settings.database)))
    database.migrate()
    return database


class Moment(click.ParamType[float]):
    """A date, or a span such as 90d, counted forwards or backwards from now."""

    name = "when"

    def __init__(self, *, future: bool) -> None:
        self._future = future

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if span := re.fullmatch(r"(\d{1,5})([smhdw])", value):
            seconds = time.time() + int(span[1]) * _UNITS[span[2]] * (1 if self._future else -1)
        else:
            try:
                moment = datetime.fromisoformat(value)
                seconds = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp()
            except ValueError, OverflowError:
                self.fail(f"{value!r} is neither a span (30s, 15m, 12h, 90d, 2w) nor a date (2030-01-31).", param, ctx)
        if self._future and seconds <= time.time():
            self.fail(f"{value} is in the past.", param, ctx)
        return seconds
