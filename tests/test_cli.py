"""The commands, run against live bridges."""

import json
import socket
import sys
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

from bridge import __version__, cli
from bridge.cli.output import print_rows
from bridge.protocol.errors import BackendUnreachable
from tests.support.backend import TOOLS
from tests.support.clients import LATEST, SESSION, SSE
from tests.support.deployment import run_cli
from tests.support.processes import ROOT, Process, free_port
from tests.support.waiting import eventually


@pytest.fixture
async def offline(deploy, monkeypatch):
    """No bridge is running, so a change need not wait for one."""
    monkeypatch.setattr("bridge.database.engine.FRESH_FOR", 0)
    site = await deploy(replicas=0, redis=None)
    await site.cli("users", "add", "ada")
    return site


async def test_the_module_runs_as_the_command():
    async with Process(sys.executable, "-m", "bridge", "--version", cwd=ROOT) as process:
        assert await process.wait() == 0
    assert process.output == f"mcp-bridge, version {__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "needed", "spared"),
    [
        (["--help"], "click", {"asyncio", "msgspec", "pydantic"}),
        (["serve", "--help"], "aiohttp", {"alembic", "anyio", "joserfc", "prometheus_client", "re2", "redis"}),
        (["subscriptions", "--help"], "sqlalchemy", {"alembic", "bridge.backends.catalog"}),
    ],
)
async def test_a_command_starts_without_what_it_may_never_need(arguments, needed, spared):
    program = "import sys, bridge.cli; bridge.cli.main(standalone_mode=False); print(*sys.modules)"
    async with Process(sys.executable, "-c", program, *arguments, cwd=ROOT) as process:
        assert await process.wait() == 0
    assert set(process.output.splitlines()[-1].split()) & {needed, *spared} == {needed}


@pytest.mark.parametrize("command", cli.COMMANDS)
async def test_each_command_is_listed_and_has_help_without_a_file(command):
    assert command in (await run_cli("--help")).stdout
    assert "Usage:" in (await run_cli(command, "--help")).stdout


async def test_a_user_goes_from_nothing_to_calling_to_revoked(site, connect, tag):
    await site.cli("users", "add", tag)
    await site.cli("subscriptions", "add", tag, "echo", "greet")
    created = await site.cli_json("keys", "create", tag)
    assert created["key"].startswith("tc_")
    assert created["key"].startswith(created["prefix"])
    client = await connect(site, LATEST, created["key"])
    assert await client.tool_names() == ["echo", "greet"]

    async def last_used():
        return (await site.cli_json("keys", "list", tag))[0]["last_used_at"]

    await eventually(last_used)
    await site.cli("keys", "revoke", created["id"])
    assert (await client.call("echo")).status == 401


async def test_users_are_disabled_enabled_and_described(offline):
    async def ada():
        (user,) = await offline.cli_json("users", "list")
        return user["active"], user["attributes"]

    await offline.cli("users", "disable", "ada")
    await offline.cli("users", "set", "ada", "tenant=a=b", "team=北京")
    assert await ada() == (False, {"tenant": "a=b", "team": "北京"})
    await offline.cli("users", "enable", "ada")
    await offline.cli("users", "set", "ada", "team=")
    assert await ada() == (True, {"tenant": "a=b"})
    assert "tenant=a=b" in (await offline.cli("users", "list")).stdout


async def test_a_key_is_shown_once_and_a_leaked_one_is_revoked_from_stdin(offline):
    key = (await offline.cli("keys", "create", "ada", "--expires", "90d", "--allow-in-url")).stdout.strip()
    (listed,) = await offline.cli_json("keys", "list")
    assert (listed["status"], listed["allow_in_url"]) == ("active", True)
    assert round((datetime.fromisoformat(listed["expires_at"]) - datetime.now(UTC)) / timedelta(days=1)) == 90
    revoked = await offline.cli("keys", "revoke", "-", stdin=f"{key}\n")
    table = await offline.cli("keys", "list")
    assert "revoked" in table.stdout
    assert key not in f"{listed}{revoked.output}{table.output}"


async def test_access_is_taken_away_without_a_backends_secret(offline, tmp_path):
    created = await offline.cli_json("keys", "create", "ada")
    await offline.cli("subscriptions", "add", "ada", "echo")
    shop = {"kind": "tools-run", "url": "http://127.0.0.1:9", "headers": {"X-API-Key": "${UNSET_SHOP_KEY}"}}
    offline.configure(backends={"shop": shop})
    assert "UNSET_SHOP_KEY is not set" in (await offline.cli("tools", "list", status=1)).output
    await offline.cli("keys", "revoke", created["id"])
    await offline.cli("subscriptions", "remove", "ada", "echo")
    await offline.cli("users", "disable", "ada")
    await offline.cli("db", "backup", str(tmp_path / "backup.db"))
    assert [key["status"] for key in await offline.cli_json("keys", "list")] == ["revoked"]


async def test_access_is_given_without_a_backends_secret_unless_a_pattern_is_checked(offline, backend):
    offline.configure(backends={"shop": backend.config(headers={"X-API-Key": "${UNSET_SHOP_KEY}"})})
    for command in (("keys", "create", "ada", "--tool", "echo"), ("subscriptions", "add", "ada", "echo")):
        assert "UNSET_SHOP_KEY is not set" in (await offline.cli(*command, status=1)).output
        await offline.cli(*command, "--force")
    await offline.cli("keys", "create", "ada")
    assert [key["tools"] for key in await offline.cli_json("keys", "list")] == [["echo"], None]


async def test_subscriptions_are_added_once_and_removed(offline):
    await offline.cli("subscriptions", "add", "ada", "echo", "center/*")
    await offline.cli("subscriptions", "add", "ada", "echo", "*")
    await offline.cli("subscriptions", "remove", "ada", "*")
    assert [row["pattern"] for row in await offline.cli_json("subscriptions", "list")] == ["center/*", "echo"]


async def test_a_pattern_that_matches_nothing_needs_force(offline, monkeypatch):
    monkeypatch.chdir(offline.path.parent)
    assert "'*' in quotes" in (await offline.cli("subscriptions", "add", "ada", "bridge.yaml", "echo", status=1)).stderr
    await offline.cli("subscriptions", "add", "ada", "later", "--force")
    assert [row["pattern"] for row in await offline.cli_json("subscriptions", "list")] == ["later"]
    await offline.cli("keys", "create", "ada", "--tool", "later", "--force")


async def test_a_redis_that_is_not_there_is_named(offline):
    address = f"127.0.0.1:{free_port()}"
    offline.configure(redis=f"redis://{address}/0")
    assert address in (await offline.cli("sessions", "list", status=1)).stderr


async def test_a_permission_that_no_tool_requires_is_pointed_out(offline, backend):
    offline.configure(backends={"center": backend.config() | {"permissions": ["fs:read"]}})
    granted = await offline.cli("permissions", "grant", "ada", "fs:read", "fs:raed")
    assert granted.stderr == "No tool requires fs:raed yet.\n"


async def test_the_next_steps_after_init_name_its_file(tmp_path):
    said = await run_cli("init", "-c", path := tmp_path / "my tools.yaml")
    assert f"mcp-bridge serve -c '{path}'" in said.stdout


async def test_tools_are_listed_and_switched(offline):
    async def statuses():
        return {row["name"]: row["status"] for row in await offline.cli_json("tools", "list")}

    await offline.cli("tools", "disable", "echo")
    assert await statuses() == dict.fromkeys(TOOLS, "active") | {"echo": "disabled"}
    await offline.cli("tools", "enable", "echo")
    assert await statuses() == dict.fromkeys(TOOLS, "active")


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("users add ada", 1, "already exists"),
        ("users add a\x1bb", 1, "printable"),
        ("users disable bob", 1, "no user 'bob'"),
        ("users set ada tenant", 2, "KEY=VALUE"),
        ("users set ada team=caf\udce9", 1, "UTF-8"),
        ("audit --user caf\udce9", 1, "UTF-8"),
        ("keys create ada --expires 0d", 2, "past"),
        ("keys create ada --expires 9999-12-31T23:00-12:00", 2, "nor a date"),
        ("keys create bob", 1, "no user 'bob'"),
        ("keys create ada --expires soon", 2, "90d"),
        ("keys create ada --expires 2001-01-01", 2, "past"),
        ("keys revoke key_unknown", 1, "No key"),
        ("subscriptions add ada ech*", 1, "BACKEND/*"),
        ("subscriptions add ada ecko", 1, "Did you mean 'echo'?"),
        ("subscriptions add ada centre/*", 1, "Did you mean 'center/*'?"),
        ("keys create ada --tool ecko", 1, "Did you mean 'echo'?"),
        ("subscriptions remove ada echo", 1, "no subscription"),
        ("tools disable missing", 1, "no tool 'missing'"),
        ("sessions list", 1, "redis"),
        ("serve --listen 8080", 2, "HOST:PORT"),
    ],
)
async def test_a_wrong_command_says_why(offline, command, status, cause):
    assert cause in (await offline.cli(*command.split(" "), status=status)).stderr


async def test_sessions_are_listed_by_a_handle_and_ended(site, account, connect):
    clients = [await connect(site, wire, account) for wire in (SSE, SESSION)]
    mine = [row for row in await site.cli_json("sessions", "list") if row["user"] == account.name]
    assert len(mine) == 2
    assert all(row["last_seen_at"] >= row["created_at"] for row in mine)
    assert not [client for client in clients if client.session_id[-20:] in str(mine)]
    for row in mine:
        await site.cli("sessions", "end", row["id"])
    await clients[0].ended()
    assert [(await client.request("ping")).status for client in clients] == [404, 404]
    assert "session" in (await site.cli("sessions", "end", mine[0]["id"], status=1)).stderr


async def test_the_audit_log_is_filtered_and_prints_client_text_harmlessly(deploy, connect):
    site = await deploy(redis=None)
    ada, bob = await site.account(), await site.account()
    for account, tool in ((ada, "echo"), (ada, "\x1b[2Jgone"), (bob, "echo")):
        await (await connect(site, SESSION, account)).call(tool)
    await site.stop(site.replicas[0])

    async def users(*filters):
        return [row["user"] for row in await site.audit(*filters)]

    assert await users("--since", "1h") == [ada.name, ada.name, bob.name]
    assert await users("--since", "2999-01-01") == []
    assert await users("--tool", "echo") == [ada.name, bob.name]
    assert await users("--user", ada.name, "--tool", "echo") == [ada.name]
    assert await users("--key", bob.key_id) == await users("--key", bob.prefix) == [bob.name]
    assert "\\x1b[2Jgone" in (await site.cli("audit")).stdout


def test_one_long_cell_does_not_widen_the_other_rows(capsys):
    print_rows([{"tool": "x" * 200, "outcome": "unknown"}, {"tool": "echo", "outcome": "ok"}], as_json=False)
    _, long, short = capsys.readouterr().out.splitlines()
    assert "x" * 200 in long
    assert len(short) < 80


async def test_init_writes_a_file_that_loads_and_never_overwrites_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await run_cli("init")
    assert "text_summary" in (await run_cli("tools", "list")).stdout
    (tmp_path / "bridge.yaml").write_text("name: mine")
    assert "exists" in (await run_cli("init", status=1)).stderr
    assert (tmp_path / "bridge.yaml").read_text() == "name: mine"


async def test_the_file_is_found_through_the_environment(offline, monkeypatch):
    monkeypatch.setenv("BRIDGE_CONFIG", str(offline.path))
    assert "ada" in (await run_cli("users", "list")).stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "mcp-bridge init"),
        ("sesions: {}", "bridge.yaml: sesions: unknown setting"),
        ("database: mysql://app", "sqlite:///PATH"),
        ("database: sqlite:///no/such/folder.db", "cannot create"),
        ("database: sqlite:///bridge.yaml", "not a database"),
        ("redis: 127.0.0.1", "redis://"),
    ],
)
async def test_a_wrong_file_gets_a_cause_and_no_traceback(tmp_path, content, cause):
    if content:
        (tmp_path / "bridge.yaml").write_text(content)
    assert cause in (await run_cli("check", "-c", tmp_path / "bridge.yaml", status=1)).output


async def test_check_passes_without_running_a_tool(site, backend):
    before = len(backend.calls)
    findings = await site.cli_json("check")
    assert {each["subject"]: each["status"] for each in findings} == dict.fromkeys(
        ("database", "redis", "backends.center"), "ok"
    )
    assert {call.tool for call in backend.calls[before:]} == {None}


async def test_check_names_everything_that_is_wrong(deploy, backend, monkeypatch):
    monkeypatch.setattr("bridge.state.pipeline.PATIENCE", 0.1)
    backends = {
        "down": backend.config(url=f"http://127.0.0.1:{free_port()}/tools/run", tools={}),
        "up": backend.config(tools={"odd": {"input_schema": {"type": "array"}}}),
    }
    site = await deploy(replicas=0, redis=f"redis://:hunter2@127.0.0.1:{free_port()}", backends=backends)
    printed = (await site.cli("check", "--json", status=1)).stdout
    assert [each["subject"] for each in json.loads(printed) if each["status"] != "ok"] == [
        "redis",
        "backends.down",
        "tool",
    ]
    assert "backends.up.tools.odd" in printed
    assert "hunter2" not in printed


@pytest.mark.parametrize(
    ("status", "settings", "suspect"),
    [
        (404, {}, "`url`"),
        (308, {}, "`url`"),
        (401, {}, "credentials"),
        (401, {"forward_key": True}, None),
        (404, {"kind": "rest", "tools": {}}, None),
        (405, {}, None),
    ],
)
async def test_check_doubts_a_backend_that_refuses_its_probe(offline, backend, tag, status, settings, suspect):
    async def refuse(_):
        return web.Response(status=status)

    backend.handlers[f"/{tag}"] = refuse
    offline.configure(backends={"center": backend.config(url=f"{backend.origin}/{tag}", **settings)})
    warnings = [each["detail"] for each in await offline.cli_json("check") if each["status"] != "ok"]
    expected = f"It answers OPTIONS with HTTP {status}. If calls fail too, check its {suspect}."
    assert warnings == ([expected] if suspect else [])


async def test_check_points_out_a_public_url_that_ends_in_mcp(offline):
    offline.configure(public_url="https://api.example.com/mcp/")
    assert "the path /mcp/mcp." in (await offline.cli("check")).stdout


async def test_serve_says_when_its_port_is_taken(offline):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        serve = ("serve", "-c", offline.path, "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
        async with Process(sys.executable, "-m", "bridge", *serve, cwd=ROOT) as process:
            assert await process.wait() == 1
    assert "--listen" in process.output
    assert "Traceback" not in process.output


async def test_check_names_a_cause_that_has_no_message(deploy, monkeypatch):
    async def probe(_):
        raise BackendUnreachable("The backend did not answer.") from TimeoutError()

    monkeypatch.setattr("bridge.backends.base.Backend.probe", probe)
    site = await deploy(replicas=0, redis=None)
    assert "The backend did not answer. (TimeoutError())" in (await site.cli("check", status=1)).stdout
