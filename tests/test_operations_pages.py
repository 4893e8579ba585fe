"""The pages on limits, observability and the database say what the code does."""

import re
import shlex

import pytest

from bridge import config
from bridge.access import audit
from bridge.backends import base, slots
from bridge.config.backends import BackendBase, ToolSettings
from bridge.config.settings import MIB, LimitSettings, SessionSettings, Settings
from bridge.core import logins, stream_opener
from bridge.protocol import jsonrpc
from bridge.telemetry.metrics import FAMILIES
from bridge.transports import server
from tests.support.pages import blocks
from tests.support.processes import ROOT

SECTIONS = {"limits": LimitSettings, "sessions": SessionSettings, "backend": BackendBase, "tool": ToolSettings}
FIXED = {
    "Waiting calls of one": slots.MAX_WAITING_A_HOLDER,
    "Waiting calls of all": slots.MAX_WAITING,
    "GET streams": stream_opener.STREAMS_PER_SESSION,
    "Nesting": jsonrpc.MAX_DEPTH,
    "JSON values": jsonrpc.MAX_VALUES,
    "Digits in": 2 * jsonrpc.MAX_VALUES,
    "Time to check arguments": base.CHECK_SECONDS,
    "Messages in a batch": jsonrpc.MAX_BATCH,
    "An idle connection": server.IDLE_CONNECTION_SECONDS,
    "Wrong passwords": logins.PASSWORD_GUESSES,
    "Audit rows": audit.MAX_BUFFERED,
}


def rows(page, heading):
    table = re.search(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", (ROOT / "docs" / page).read_text(), re.MULTILINE)
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table[1].splitlines()]


def number(text):
    digits, _, unit = text.replace(",", "").partition(" ")
    return None if text == "none" else int(digits) * (MIB if unit == "MiB" else 1)


def test_the_table_of_limits_has_every_limit_with_its_default():
    table = rows("limits.md", "Limit")
    for limit, setting, default, _ in table:
        if setting:
            section, _, name = setting.strip("`").rpartition(".")
            value = (SECTIONS[section] if section else Settings).model_fields[name].default
        else:
            (value,) = [value for start, value in FIXED.items() if limit.startswith(start)]
        assert number(default) == value, limit
    assert {f"`limits.{name}`" for name in LimitSettings.model_fields} <= {row[1] for row in table}


def test_the_table_of_metrics_has_every_metric_with_its_labels():
    listed = {name: tuple(re.findall(r"\w+", labels)) for name, labels, _ in rows("observability.md", "Metric")}
    assert listed == {f"`bridge_{name}`": family.labels for name, family in FAMILIES.items()}


@pytest.mark.parametrize("page", ["limits.md", "observability.md", "database.md"])
def test_the_example_loads(page, tmp_path, monkeypatch):
    monkeypatch.setenv("METRICS_TOKEN", "a-token-for-the-scraper")
    (example,) = blocks(page, "yaml")
    (tmp_path / "bridge.yaml").write_text(example)
    assert config.load(tmp_path / "bridge.yaml").model_fields_set >= set(re.findall(r"^\w+", example, re.MULTILINE))


async def test_the_database_commands_run(deploy, tmp_path, monkeypatch):
    site = await deploy(replicas=0, redis=None)
    monkeypatch.chdir(tmp_path)
    for command in blocks("database.md", "sh"):
        await site.cli(*shlex.split(re.sub(r"postgresql://\S+", "sqlite:///copy.db", command))[1:])
    assert {file.name for file in tmp_path.iterdir()} == {"monday.db", "copy.db"}
