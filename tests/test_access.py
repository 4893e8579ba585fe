"""Keys, live checks, and the rule for when a session id stands in for a key."""

import asyncio
import itertools
import logging
import time

import pytest

from bridge.access import keys, subscriptions, tool_status, users
from tests.support.clients import LATEST, NO_KEY, SESSION, SSE, STATELESS, WIRES, on
from tests.support.deployment import add_account, add_key
from tests.support.waiting import eventually


async def test_a_key_also_works_as_a_bearer_token(client, account):
    for scheme in ("Bearer", "bearer"):
        assert (await client.call("echo", headers={**NO_KEY, "Authorization": f"{scheme} {account.key}"})).data == {}


async def test_a_new_user_has_no_tools(site, connect):
    client = await connect(site, SESSION, await site.change(add_account))
    assert await client.tool_names() == []
    assert (await client.call("echo")).code == -32003


async def test_a_subscription_covers_a_name_or_a_backend(deploy, connect, backend):
    site = await deploy(
        backends={
            "one": backend.config(tools={"b": {}, "a": {}}),
            "two": backend.config(tools={"a": {}, "c": {}}, prefix="two_"),
        }
    )
    patterns = (["one/*"], ["two_c", "a"], ["*"], ["one", "two/a", "c"])
    accounts = await site.change(lambda db: [add_account(db, *each) for each in patterns])
    listed = [await (await connect(site, LATEST, account)).tool_names() for account in accounts]
    assert listed == [["a", "b"], ["a", "two_c"], ["a", "b", "two_a", "two_c"], []]


@pytest.fixture
async def everywhere(site, account, connect):
    """One user's clients on every wire, each with caches warm on both replicas. Gives a call's outcomes."""
    clients = [await connect(site, wire, account) for wire in WIRES]

    async def call(tool="echo"):
        return await asyncio.gather(*(each.call(tool, via=at.url) for each in clients for at in site.replicas))

    assert all(reply.data == {} for reply in await call())
    return call


async def test_a_revoked_key_stops_at_once_on_every_replica(site, account, everywhere):
    await site.change(keys.revoke, account.key_id)
    assert {reply.status for reply in await everywhere()} == {401}


async def test_a_disabled_user_stops_at_once_and_can_be_enabled_again(site, account, everywhere, connect):
    await site.change(users.set_active, account.name, active=False)
    assert {reply.status for reply in await everywhere()} == {401}
    await site.change(users.set_active, account.name, active=True)
    assert (await (await connect(site, SESSION, account)).call("echo")).data == {}


async def test_a_removed_subscription_applies_to_open_sessions(site, account, everywhere):
    def narrow(db):
        subscriptions.remove(db, account.name, ["*"])
        subscriptions.add(db, account.name, ["reply"])

    await site.change(narrow)
    assert {reply.code for reply in await everywhere()} == {-32003, -31003}
    assert all(reply.text for reply in await everywhere("reply"))


async def test_a_tool_switched_off_and_on_applies_to_open_sessions(deploy, connect):
    site = await deploy(redis=None)
    client = await connect(site, SSE)
    await site.change(tool_status.set_enabled, "echo", enabled=False)
    assert "echo" not in await client.tool_names()
    assert (await client.call("echo")).code == -32602
    await site.change(tool_status.set_enabled, "echo", enabled=True)
    assert "echo" in await client.tool_names()


@pytest.mark.parametrize("taken", ["key", "subscription", "tool"])
async def test_access_that_ends_in_the_last_turn_before_the_backend_stops_the_call(
    deploy, connect, backend, tag, monkeypatch, taken
):
    site = await deploy(redis=None)
    client = await connect(site, STATELESS, account := await site.account())
    take = {
        "key": lambda db: keys.revoke(db, account.key_id),
        "subscription": lambda db: subscriptions.remove(db, account.name, ["*"]),
        "tool": lambda db: tool_status.set_enabled(db, "echo", enabled=False),
    }[taken]
    turns = itertools.count(1)

    async def keep_step():
        if next(turns) == 2:
            await site.change(take)

    monkeypatch.setattr("bridge.core.calls.keep_step", keep_step)
    # A revocation also stops running calls, which would hide a missing check.
    monkeypatch.setattr("bridge.core.running.Job.stop", lambda *_: None)
    reply = await client.call("echo", {"tag": tag})
    assert reply.error["code"] == {"key": -32001, "subscription": -32003, "tool": -32602}[taken]
    assert not backend.tagged(tag)


async def test_a_key_that_expires_stops_working_and_its_stream_closes(site, connect):
    account = await site.account(expires_at=time.time() + 1.5)
    client = await connect(site, SSE, account)
    await client.ended()
    assert (await client.call("echo")).status == 401


async def test_revoking_closes_streams_on_every_replica_and_answers_running_calls(site, account, connect, backend, tag):
    legacy = await connect(site.replicas[0], SSE, account)
    stream = await (await connect(site.replicas[1], SESSION, account)).stream()
    bystander = await connect(site, SSE)
    running = asyncio.create_task(legacy.call("sleep", {"tag": tag}))
    await backend.received(tag)
    await site.change(keys.revoke, account.key_id)
    await legacy.ended()
    await stream.ended()
    assert (await running).code == -32001
    assert (await bystander.call("echo")).data == {}


async def test_a_session_survives_key_rotation(site, account, connect):
    client = await connect(site, SESSION, account)

    def rotate(db):
        keys.revoke(db, account.key_id)
        return add_key(db, account.name)

    client.headers["X-API-Key"] = (await site.change(rotate)).key
    assert (await client.call("echo")).data == {}


@on(SSE, SESSION)
async def test_another_users_session_is_404(client, site, backend, tag):
    stranger = {"X-API-Key": (await site.account()).key}
    reply = await client.call("echo", {"tag": tag}, headers=stranger)
    assert (reply.status, reply.code) == (404, -32002)
    for method in ("GET", "DELETE"):
        assert (
            await client.http(method, "/mcp", headers={**stranger, "Mcp-Session-Id": client.session_id})
        ).status == 404
    assert (await client.call("echo")).data == {}
    assert not backend.tagged(tag)


@pytest.fixture
def opened(connect, wire):
    """Gives a client that has sent its key only on the request that opened its session."""

    async def opened(site, account):
        client = await connect(site, wire, account, handshake=False)
        await (client.open_stream() if wire == SSE else client.initialize())
        client.headers.update(NO_KEY)
        return client

    return opened


@on(SSE, SESSION)
async def test_a_session_id_stands_in_for_the_key_that_opened_it(site, account, opened, backend, tag):
    client = await opened(site, account)
    for replica in site.replicas:
        assert (await client.call("echo", {"tag": tag}, via=replica.url)).data == {"tag": tag}
    assert {call.headers["X-Bridge-User"] for call in backend.tagged(tag)} == {account.name}


@on(SSE, SESSION)
async def test_a_session_id_dies_with_the_key_that_it_stands_in_for(site, account, opened):
    client = await opened(site, account)
    assert (await client.call("echo")).data == {}
    await site.change(keys.revoke, account.key_id)
    assert (await client.call("echo")).status in (401, 404)


@on(SSE, SESSION)
async def test_after_one_post_with_a_key_the_id_alone_is_refused_everywhere(site, account, opened):
    client, key = await opened(site, account), {"X-API-Key": account.key}
    assert (await client.call("echo")).data == {}
    await client.notify("notifications/initialized", headers=key, via=site.replicas[1].url)
    for replica in site.replicas:
        reply = await client.call("echo", via=replica.url)
        assert (reply.status, reply.code) == (401, -32001)
        assert (await client.call("echo", headers=key, via=replica.url)).data == {}
    for method in ("GET", "DELETE"):
        assert (await client.http(method, "/mcp", headers={"Mcp-Session-Id": client.session_id})).status == 401


@on(SSE, SESSION)
async def test_a_session_id_alone_opens_no_other_session(site, account, opened):
    client = await opened(site, account)
    message = client.message("initialize", {"protocolVersion": client.revision})
    reply = await client.http("POST", "/mcp", body=message, headers={"Mcp-Session-Id": client.session_id})
    assert (reply.status, reply.headers.get("Mcp-Session-Id")) == (401, None)
    assert (await client.call("echo")).data == {}


@on(SESSION)
async def test_opening_a_stream_with_a_key_does_not_make_a_session_strict(site, account, opened):
    client = await opened(site, account)
    assert (await client.stream(headers={"X-API-Key": account.key})).status == 200
    assert (await client.call("echo")).data == {}


@on(SSE, SESSION)
async def test_a_wrong_or_foreign_key_neither_passes_nor_makes_a_session_strict(site, account, opened):
    client = await opened(site, account)
    assert (await client.call("echo", headers={"X-API-Key": "tc_wrong"})).status == 401
    assert (await client.call("echo", headers={"X-API-Key": (await site.account()).key})).status == 404
    assert (await client.call("echo")).data == {}


@on(SSE, SESSION)
async def test_require_key_never_lets_the_id_stand_in(deploy, opened):
    site = await deploy(redis=None, sessions={"require_key": True})
    account = await site.account()
    client = await opened(site, account)
    assert (await client.call("echo")).status == 401
    assert (await client.call("echo", headers={"X-API-Key": account.key})).data == {}


async def test_a_key_made_for_urls_opens_a_stream_and_nothing_else(site, connect, caplog):
    caplog.set_level(logging.DEBUG)
    key = (await site.account(allow_in_url=True)).key
    client = await connect(site, SSE, None, handshake=False)
    await client.open_stream(f"/mcp/sse?api_key={key}")
    assert (await client.call("echo")).data == {}
    assert key.encode() not in client.sse.raw
    poster = await connect(site, STATELESS, None)
    poster.path = f"/mcp?api_key={key}"
    assert (await poster.call("echo")).status == 401
    assert key not in caplog.text
    assert client.session_id not in caplog.text


@on(STATELESS)
async def test_an_ordinary_key_is_refused_in_a_url(client, account):
    reply = await client.http("GET", f"/mcp/sse?api_key={account.key}", headers=NO_KEY)
    assert reply.status == 401
    assert "--allow-in-url" in reply.error["message"]


async def test_the_audit_log_has_calls_and_refusals_but_no_payload_or_secret(site, connect):
    account = await site.account("echo", "fail", "greet")
    clients = [await connect(site, wire, account) for wire in WIRES]
    for client in clients:
        await client.call("echo", {"text": "private words"}, headers={"X-Forwarded-For": "192.0.2.1"})
    for tool in ("fail", "greet", "sleep", "missing"):
        await clients[0].call(tool)

    async def written():
        rows = await site.audit("--user", account.name)
        return rows if len(rows) >= 8 else None

    rows = await eventually(written)
    assert [row["tool"] for row in rows] == ["echo"] * 4 + ["fail", "greet", "sleep", "missing"]
    assert [row["outcome"] for row in rows] == ["ok"] * 4 + ["backend_error", "invalid", "denied", "unknown"]
    assert {(row["key_prefix"], row["address"]) for row in rows} == {(account.prefix, "127.0.0.1")}
    assert len({row["transport"] for row in rows}) > 1
    for secret in ("private words", account.key, clients[0].session_id, clients[1].session_id):
        assert secret not in str(rows)


async def test_buffered_audit_rows_are_written_at_exit_with_the_address_that_a_trusted_proxy_gave(deploy, connect):
    site = await deploy(redis=None, trusted_proxies=["127.0.0.0/8"])
    client = await connect(site, LATEST)
    await client.call("echo", headers={"X-Forwarded-For": "192.0.2.1, 192.0.2.2"})
    await site.stop(site.replicas[0])
    assert [(row["tool"], row["address"]) for row in await site.audit()] == [("echo", "192.0.2.2")]
