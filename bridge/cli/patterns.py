"""Catch a pattern that names nothing: a typo, or a * that the shell turned into file names."""

import os
from collections.abc import Collection
from pathlib import Path

import click

from bridge import config
from bridge.access.subscriptions import check_matching
from bridge.cli.options import open_database
from bridge.config import Settings
from bridge.database import Database
lazy from bridge.cli.tools import read_catalog
lazy from bridge.core import tool_review

force_option = click.option("--force", is_flag=True, help="Accept a pattern that matches nothing yet.")


def open_for_patterns(path: Path, patterns: Collection[str]) -> Database:
    """Open the database if each pattern names something. With no patterns, no backend's secret is needed."""
    settings = config.load(path, backends=bool(patterns))
    database = open_database(settings)
    known = {f"{name}/*" for name in settings.backends}
    if any("*" not in pattern for pattern in patterns):
        known |= _names(settings, database)
    advice = "`tools list` shows the names. For a tool that is still to come, add --force."
    if any(map(os.path.lexists, patterns)):
        advice = f"If the shell put file names in place of a *, write '*' in quotes. {advice}"
    check_matching(patterns, known, advice)
    return database


def _names(settings: Settings, database: Database) -> set[str]:
    catalog = read_catalog(settings, database, wait_for_lists=False)
    with database.read() as db:
        return {row["name"] for row in tool_review.listing(db, catalog)}
