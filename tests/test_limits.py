"""Each limit, and what happens past it."""

import asyncio
import json
import socket
import time
from contextlib import suppress

import pytest
from sqlalchemy import event

from bridge.access import audit, audit_search, keys
from bridge.core import logins
from bridge.protocol.errors import RateLimited
from bridge.protocol.jsonrpc import MAX_DEPTH
from tests.support.backend import TOOLS
from tests.support.clients import LATEST, SESSION, SSE, STATELESS, on
from tests.support.waiting import eventually
from tests.test_telemetry import TOKEN, scrape


async def hold(client, backend, tag, count=1):
    """Start calls that stay at the backend until they are released."""
    there = len(backend.tagged(tag)) + count
    calls = [asyncio.create_task(client.call("sleep", {"tag": tag})) for _ in range(count)]
    await eventually(lambda: len(backend.tagged(tag)) == there)
    return calls


async def release(backend, tag, calls):
    def all_answered():
        for call in backend.tagged(tag):
            call.release()
        return all(call.done() for call in calls)

    await eventually(all_answered)
    return [call.result() for call in calls]


def slots_of(site):
    return site.replicas[0].core.catalog.backends["center"].slots


async def test_a_users_rate_holds_over_replicas_and_spares_other_users(deploy, connect):
    site = await deploy(replicas=2, limits={"calls_per_minute": 10})
    client = await connect(site, STATELESS)
    replies = await asyncio.gather(*(client.call("echo", via=site.replicas[n % 2].url) for n in range(16)))
    refused = [reply.failure for reply in replies if reply.result.get("isError")]
    assert len(refused) == 6
    assert all("10 calls a minute. Retry in" in text for text in refused)
    assert (await (await connect(site, STATELESS)).call("echo")).data == {}


async def test_a_generous_rate_is_never_exceeded_though_replicas_reserve_ahead(site, tag):
    async def caller(rates):
        served = 0
        with suppress(RateLimited):
            while served <= 6000:
                if not rates.spend_reserved(tag):
                    await rates.spend(tag, 6000)
                served += 1
                await asyncio.sleep(0)
        return served

    served = await asyncio.gather(*(caller(replica.core.rates) for replica in site.replicas for _ in range(8)))
    assert sum(served) == 6000


@pytest.mark.parametrize(("used", "unused"), [(1, 6), (1000, 32)])
async def test_a_replica_holds_back_little_of_a_rate_from_the_others(site, tag, used, unused):
    first, second = (replica.core.rates for replica in site.replicas)

    async def spend(rates, calls):
        for served in range(calls):
            try:
                if not rates.spend_reserved(tag):
                    await rates.spend(tag, 6000)
            except RateLimited:
                return served
        return calls

    assert 6000 - unused <= await spend(first, used) + await spend(second, 6000) <= 6000


async def test_a_tools_rate_counts_for_each_user_and_spares_other_tools(deploy, connect, backend):
    tools = {**TOOLS, "scarce": {"calls_per_minute": 2}}
    site = await deploy(replicas=2, backends={"center": backend.config(tools=tools)})
    client = await connect(site, STATELESS)
    for replica in site.replicas:
        assert (await client.call("scarce", via=replica.url)).data == {}
    assert "2 calls a minute" in (await client.call("scarce")).failure
    assert (await client.call("echo")).data == {}
    assert (await (await connect(site, STATELESS)).call("scarce")).data == {}


async def test_one_session_too_many_ends_the_oldest(deploy, connect):
    site = await deploy(limits={"sessions_per_user": 2})
    account = await site.account()
    oldest, *others = [await connect(site, wire, account) for wire in (SSE, SESSION, SSE)]
    await oldest.ended()
    assert (await oldest.call("echo")).status == 404
    assert [(await client.call("echo")).data for client in others] == [{}, {}]


async def test_one_stream_too_many_closes_the_users_oldest(deploy, connect):
    site = await deploy(limits={"streams_per_user": 2}, redis=None)
    account = await site.account()
    bystander, legacy = await connect(site, SSE), await connect(site, SSE, account)
    session, modern = await connect(site, SESSION, account), await connect(site, LATEST, account)
    gets = [await session.stream() for _ in range(3)]
    listen = modern.message("subscriptions/listen", {"notifications": {}})
    listens = [await modern.stream(body=listen) for _ in range(3)]
    await legacy.ended()
    await gets[0].ended()
    assert "more than 2 streams" in (await listens[0].ended())[-1].message["error"]["message"]
    core = site.replicas[0].core
    assert (len(core.streams), len(list(core.running))) == (3, 2)
    assert (await bystander.call("echo")).data == (await session.call("echo")).data == {}


@on(SSE, STATELESS)
async def test_a_client_with_too_many_calls_waits_and_holds_up_no_other(deploy, connect, backend, tag, wire):
    site = await deploy(limits={"calls_per_session": 2}, redis=None)
    client = await connect(site, wire)
    calls = await hold(client, backend, tag, 2)
    third = asyncio.create_task(client.call("echo", {"tag": tag}))
    await eventually(lambda: len(list(site.replicas[0].core.running)) == 3)
    assert (await (await connect(site, wire)).call("echo")).data == {}
    assert len(backend.tagged(tag)) == 2
    assert all(reply.text for reply in await release(backend, tag, [*calls, third]))


async def test_a_greedy_user_of_a_slow_backend_starves_nobody(deploy, connect, backend, tag):
    backends = {"center": backend.config(max_calls=10), "other": backend.config(prefix="other_")}
    site = await deploy(backends=backends, redis=None)
    greedy, modest = await connect(site, STATELESS), await connect(site, STATELESS)
    calls = [asyncio.create_task(greedy.call("sleep", {"tag": tag})) for _ in range(150)]
    await eventually(lambda: slots_of(site).waiting == 142)
    assert (await modest.call("echo")).data == {}
    assert (await greedy.call("other_echo")).data == {}
    assert all(reply.text for reply in await release(backend, tag, calls))
    assert (slots_of(site).taken, slots_of(site).waiting) == (0, 0)


async def test_overload_is_told_apart_from_a_timeout(deploy, connect, backend, tag):
    tools = {**TOOLS, "sleep": {"timeout": 1}}
    backends = {"center": backend.config(max_calls=1, tools=tools)}
    site = await deploy(backends=backends, limits={"queue_seconds": 0.01}, redis=None)
    client = await connect(site, STATELESS)
    (slow,) = await hold(client, backend, tag)
    assert "overloaded, so the call was not sent" in (await client.call("echo", {"tag": tag})).failure
    assert (await client.http("POST", "/tools/run", body={"tool_name": "echo", "input": {}})).status == 503
    assert "timed out" in (await slow).failure
    assert len(backend.tagged(tag)) == 1
    await site.stop(site.replicas[0])
    assert [row["outcome"] for row in await site.audit()] == ["overloaded", "overloaded", "timeout"]


async def test_a_call_that_waited_is_checked_again(deploy, connect, backend, tag):
    site = await deploy(backends={"center": backend.config(max_calls=1)}, redis=None)
    account = await site.account("echo")
    calls = await hold(await connect(site, STATELESS), backend, tag)
    waiting = asyncio.create_task((await connect(site, STATELESS, account)).call("echo", {"tag": tag}))
    await eventually(lambda: slots_of(site).waiting)
    await site.cli("subscriptions", "remove", account.name, "echo")
    await release(backend, tag, calls)
    assert (await waiting).code == -32003
    assert len(backend.tagged(tag)) == 1
    assert slots_of(site).taken == 0


async def test_message_size_and_depth(deploy, connect):
    site = await deploy(limits={"message_bytes": 2000}, redis=None)
    client = await connect(site, STATELESS)
    assert (await client.call("echo", {"text": "x" * 1800})).text
    too_large = await client.call("echo", {"text": "x" * 2000})
    assert (too_large.status, "2000 bytes" in too_large.error["message"]) == (413, True)
    assert "2000 bytes" in (await client.call("reply", {"body": "x", "repeat": 2001, "chunked": True})).failure

    def nested(depth):
        return {"value": json.loads("[" * depth + "]" * depth)}

    assert (await client.call("echo", nested(MAX_DEPTH - 3))).text
    too_deep = await client.call("echo", nested(MAX_DEPTH))
    assert (too_deep.status, "nested" in too_deep.error["message"]) == (400, True)


async def test_a_full_audit_buffer_refuses_calls_until_it_is_written(deploy, connect, backend, tag, monkeypatch):
    monkeypatch.setattr(audit, "MAX_BUFFERED", 3)
    site = await deploy(redis=None)
    client = await connect(site, STATELESS)
    with site.database.write():
        replies = [await client.call("echo", {"tag": tag}) for _ in range(4)]
    assert (replies[-1].code, len(backend.tagged(tag))) == (-32603, 3)
    await eventually(lambda: not site.replicas[0].core.audit.buffered)
    assert len(await site.audit()) == 3
    assert (await client.call("echo")).data == {}


@pytest.mark.logs_errors
async def test_rows_reach_the_log_at_exit_even_if_their_write_hangs(deploy, connect, caplog, monkeypatch):
    monkeypatch.setattr(audit, "EXIT_PATIENCE", 0.01)
    site = await deploy(redis=None)
    client = await connect(site, STATELESS)
    with site.database.write():
        await client.call("echo")
        stopping = asyncio.create_task(site.stop(site.replicas[0]))
        await eventually(lambda: '"target": "echo"' in caplog.text)
    await stopping


async def test_audit_rows_go_once_a_retention_is_set(deploy):
    site = await deploy(replicas=0, redis=None, audit_retention_days=30)
    with site.database.write() as db:
        ages = [31] * 6000 + [29]
        audit.insert(db, [(time.time() - age * 86400, *"ukatmxo", 1.0, str(n)) for n, age in enumerate(ages)])
    await site.start()

    def left():
        with site.database.read() as db:
            return [row["request_id"] for row in audit_search.search(db)]

    await eventually(lambda: left() == ["6000"])


class TestSlowClients:
    @pytest.fixture
    async def site(self, deploy):
        return await deploy(
            limits={"stall_seconds": 0.4}, sessions={"keepalive": 0.1}, metrics={"token": TOKEN}, redis=None
        )

    @pytest.fixture
    def dial(self, site, cleanup):
        async def dial():
            raw = socket.socket()
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            raw.connect(site.replicas[0].address)
            reader, writer = await asyncio.open_connection(sock=raw)
            cleanup.callback(writer.close)
            return reader, writer

        return dial

    async def test_unfinished_headers_lose_the_connection_and_idleness_does_not(self, dial):
        probe = b"HEAD /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
        idle, second, silent, dribbling = connections = [await dial() for _ in range(4)]
        for reader, writer in (idle, second):
            writer.write(probe)
            await reader.readuntil(b"\r\n\r\n")
        for _, writer in (second, dribbling):
            writer.write(b"GET /healthz HTTP/1.1\r\nX-Slow: ")

        def dropped():
            if not dribbling[1].is_closing():
                dribbling[1].write(b"a")
            return all(reader.at_eof() or reader.exception() for reader, _ in connections[1:])

        await eventually(dropped)
        idle[1].write(probe)
        assert b"200" in await idle[0].readline()
        assert silent[0].at_eof()

    async def test_an_unfinished_body_gets_408(self, site, dial):
        key, (reader, writer) = (await site.account()).key, await dial()
        writer.write(
            f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {key}\r\nContent-Length: 9\r\n\r\n{{".encode()
        )
        assert b"408" in await reader.readline()

    @pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
    async def test_a_reply_that_is_not_read_is_dropped(self, site, dial, accept):
        key, (reader, writer) = (await site.account()).key, await dial()
        params = {"name": "reply", "arguments": {"body": "x", "repeat": 12_000_000}}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        head = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {key}\r\nAccept: {accept}\r\n"
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        assert b"200" in await reader.readline()

        async def only_the_scraper_is_left():
            return (await scrape(site.url))["connections",] == 1

        await eventually(only_the_scraper_is_left)


async def test_a_stream_that_holds_too_much_unread_is_dropped(deploy, connect):
    site = await deploy(limits={"unread_bytes": 100_000}, redis=None)
    client = await connect(site, STATELESS)
    endpoint = (await (await client.stream("/mcp/sse")).event()).data
    flood = client.message("tools/call", {"name": "reply", "arguments": {"body": "x", "repeat": 4_000_000}})
    await asyncio.gather(*(client.http("POST", endpoint, body=flood) for _ in range(6)))
    await eventually(lambda: not len(site.replicas[0].core.streams))


async def test_wrong_keys_cost_few_queries_and_lock_out_nobody_at_their_address(deploy, connect, monkeypatch):
    monkeypatch.setattr(logins, "ROUND", 0.2)
    site = await deploy(limits={"failed_logins_per_minute": 3}, redis=None)
    client, bridge = await connect(site, STATELESS), site.replicas[0]

    async def guess(number):
        await asyncio.sleep(number / 500)
        return (await client.call("echo", headers={"X-API-Key": f"tc_{number:064}"})).status

    assert [await guess(number) for number in range(3)] == [401] * 3
    queries = []
    event.listen(bridge.database.engine, "before_cursor_execute", lambda *it: queries.append(it[2]))
    began = time.monotonic()
    assert set(await asyncio.gather(*map(guess, range(3, 103)))) == {401}
    assert sum("api_keys" in query for query in queries) <= (time.monotonic() - began) / logins.ROUND + 1

    account = await site.account("*")
    newcomer = await connect(site, STATELESS, account)
    assert (await newcomer.call("echo")).data == {}
    # A key that has passed once waits for no round again.
    monkeypatch.setattr(logins, "ROUND", 3600)
    assert (await newcomer.call("echo")).data == {}
    monkeypatch.setattr(logins, "ROUND", 0.01)
    await site.change(keys.revoke, account.key_id)
    assert (await newcomer.call("echo")).status == 401
    for still_wary in (True, False):
        await bridge.core.logins.begin_minute()
        assert bridge.core.logins.throttling is still_wary


async def test_password_guesses_are_counted_over_replicas_and_by_network(site, tag):
    first, second = (replica.core.logins for replica in site.replicas)
    await first.before_password(tag, "2001:db8::1")
    await first.after_right_password(tag, "2001:db8::1")
    for number in range(logins.PASSWORD_GUESSES):
        await first.before_password(tag, f"2001:db8::{number}")
    with pytest.raises(RateLimited, match="Retry in"):
        await second.before_password(tag, "2001:db8::ffff")
    await second.before_password(tag, "192.0.2.1")
