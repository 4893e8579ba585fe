"""What operators do to a SQLite file when they are in trouble."""

import aiohttp
import pytest

from tests.support.clients import STATELESS
from tests.support.deployment import run_cli
from tests.support.waiting import eventually


async def test_no_call_starts_on_a_file_that_was_replaced(deploy, connect, backend, tag, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("bridge.access.freshness.PATIENCE", 0.3)
    site = await deploy(redis=None)
    client = await connect(site, STATELESS, account := await site.account())
    await client.call("echo")
    await site.cli("db", "backup", str(tmp_path / "backup.db"))
    files = list(site.path.parent.glob("bridge.db*"))
    for file in files:
        file.rename(tmp_path / file.name)
    await site.cli("db", "restore", str(tmp_path / "backup.db"))
    await site.cli("keys", "revoke", account.key_id)

    assert (await client.call("echo", {"tag": tag})).error["code"] == -32603
    assert not backend.tagged(tag)
    async with aiohttp.request("GET", f"{site.url}/readyz") as response:
        assert response.status == 503
    assert "bridge.db was moved or replaced. Restart the bridge." in caplog.text

    for file in files:
        (tmp_path / file.name).replace(file)
    await eventually(lambda: site.replicas[0].core.freshness.holds)
    assert (await client.call("echo")).text


@pytest.mark.parametrize("kept_bytes", [0, 4096])
async def test_a_damaged_file_is_named_with_the_way_to_restore_it(tmp_path, kept_bytes):
    (config := tmp_path / "bridge.yaml").touch()
    await run_cli("users", "add", "ada", "-c", config)
    await run_cli("db", "backup", tmp_path / "backup.db", "-c", config)
    whole = (file := tmp_path / "bridge.db").read_bytes()
    file.write_bytes(whole[:kept_bytes].ljust(len(whole), b"x"))
    restore = "db", "restore", tmp_path / "backup.db", "-c", config
    told = (await run_cli(*restore, status=1)).stderr
    assert f"move the file aside, and run `db restore`. (SQLite at {file}: " in told

    file.rename(tmp_path / "damaged.db")
    await run_cli(*restore)
    assert "ada" in (await run_cli("users", "list", "-c", config)).stdout
