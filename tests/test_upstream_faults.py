"""Upstreams that are down, slow, forgetful or wrong, and the bounds on their sessions."""

import asyncio
import logging
from functools import partial

import pytest
from aiohttp import web

from bridge import config
from bridge.client.sse import EVENT_STREAM
from bridge.protocol.errors import OperatorError
from tests.support.clients import LATEST, SESSION, SSE, STATELESS
from tests.support.deployment import run_cli
from tests.support.pages import blocks
from tests.support.processes import free_port
from tests.support.scripted import Scripted, error, event, stream
from tests.support.upstreams import CAPABLE, answered
from tests.support.waiting import eventually

DONE = {"content": [{"type": "text", "text": "done"}]}
QUESTION = {"id": "q", "method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": {}}}


def always(value):
    async def script(*_):
        return value() if callable(value) else value

    return script


@pytest.fixture
async def server():
    async with Scripted() as server:
        server.script |= {"tools/list": always({"tools": [{"name": "work"}]}), "tools/call": always(DONE)}
        yield server


@pytest.fixture
def behind(server, deploy):
    async def behind(*, others=None, top=None, **settings):
        backends = {"up": {"kind": "mcp", "url": f"{server.origin}/mcp", **settings}, **(others or {})}
        return await deploy(**{"redis": None, "backends": backends, **(top or {})})

    return behind


def ended(server):
    return [call.headers["Mcp-Session-Id"] for call in server.calls if call.request.method == "DELETE"]


def used(server):
    return [call.headers["Mcp-Session-Id"] for call in server.calls if b"tools/call" in call.body]


def asks_first(server):
    async def script(request, message):
        response = await stream(request, event(QUESTION))
        await eventually(lambda: [each for each in server.messages if each.get("id") == "q"])
        await response.write(event({"id": message["id"], "result": DONE}))
        return response

    server.script["tools/call"] = script


async def test_an_upstream_that_refuses_or_hangs_costs_only_its_own_tools(behind, server, connect, monkeypatch):
    monkeypatch.setattr("bridge.backends.catalog._WAIT_WITHOUT", 0.2)
    server.handlers["/hangs"] = lambda _: asyncio.Event().wait()
    urls = {"refuses": f"http://127.0.0.1:{free_port()}/mcp", "hangs": f"{server.origin}/hangs"}
    site = await behind(others={name: {"kind": "mcp", "url": url} for name, url in urls.items()})
    client = await connect(site, SESSION)
    assert await eventually(client.tool_names) == ["work"]
    assert (await client.call("work")).text == "done"


async def test_the_last_good_list_outlives_the_upstream_and_the_bridge(behind, server, connect):
    site = await behind()
    await site.stop(site.replicas[0])
    await server.__aexit__()
    await site.start()
    client = await connect(site, LATEST)
    assert await client.tool_names() == ["work"]
    assert "could not be reached" in (await client.call("work")).failure


@pytest.mark.parametrize(
    "refusal", [lambda: web.Response(status=404), lambda: error(None, -32000, "No valid session ID", 400)]
)
async def test_a_lost_session_is_opened_once_and_each_call_runs_once(behind, server, connect, refusal):
    client = await connect(await behind(), STATELESS)
    await client.call("work")
    server.sessions.remove(used(server)[0])
    server.unknown_session, before = refusal, len(server.sent("initialize"))
    assert {reply.text for reply in await asyncio.gather(*(client.call("work") for _ in range(5)))} == {"done"}
    assert len(server.sent("initialize")) == before + 1
    assert sum(session in server.sessions for session in used(server)) == 5


@pytest.mark.parametrize(("idempotent", "tries"), [(False, 1), (True, 3)])
async def test_a_call_that_may_have_run_is_repeated_only_if_idempotent(behind, server, connect, idempotent, tries):
    server.script["tools/call"] = lambda request, _: stream(request)
    client = await connect(await behind(tools={"work": {"idempotent": idempotent}}), SSE)
    assert "outcome of the call is unknown" in (await client.call("work")).failure
    sent = [call.headers["X-Request-Id"] for call in server.calls if b"tools/call" in call.body]
    assert (len(sent), len(set(sent))) == (tries, 1)


async def test_faulty_definitions_and_replies_harm_nothing_else(behind, server, connect):
    faulty = [{"name": 7}, {"name": "array", "inputSchema": {"type": "array"}}, {"name": "n", "description": 7}]
    server.script["tools/list"] = always({"tools": [*faulty, {"name": "work", "title": None}], "nextCursor": None})
    site = await behind()
    client = await connect(site, SSE)
    assert await client.tool_names() == ["work"]
    assert len(site.replicas[0].core.catalog.problems) == 3
    for reply in ({}, {"content": "text"}, {"content": [{}]}, {"content": [{"type": "resource_link"}]}):
        server.script["tools/call"] = always(reply)
        assert "not valid for tools/call" in (await client.call("work")).failure
    server.script["tools/call"] = always(
        {"content": [{"type": "text", "text": "a", "annotations": None}], "isError": None}
    )
    assert (await client.call("work")).result == {"content": [{"type": "text", "text": "a"}]}


async def test_the_upstreams_401_is_not_the_clients(behind, server, connect):
    server.script["tools/call"] = always(lambda: error(None, -32000, "Token own-secret expired", 401))
    reply = await (await connect(await behind(headers={"X-Token": "own-secret"}), SESSION)).call("work")
    assert (reply.status, reply.failure) == (200, "The MCP server refused the bridge's request: Token [hidden] expired")


async def test_the_status_of_an_upstreams_refusal_is_logged(behind, server, connect, caplog):
    client = await connect(await behind(), SESSION)
    with caplog.at_level(logging.INFO, "bridge.core.observer"):
        for status in (401, 429):
            server.script["tools/call"] = always(partial(error, None, -32000, "No.", status))
            await client.call("work")
    assert [it.fields["backend_status"] for it in caplog.records if it.name == "bridge.core.observer"] == [401, 429]


async def test_a_required_visit_to_a_url_is_put_in_each_eras_form(behind, server, connect):
    visit = {"mode": "url", "message": "Sign in", "url": "https://example.com/in"}
    data = {"elicitations": [{**visit, "elicitationId": "e"}]}

    async def script(_, message):
        return error(message["id"], -32042, "Sign in first", data=data)

    server.script["tools/call"] = script
    site, able = await behind(), {"capabilities": {"elicitation": {"url": {}}}}
    assert (await (await connect(site, SESSION, **able)).call("work")).error["data"] == data
    asked = (await (await connect(site, LATEST, **able)).call("work")).result["inputRequests"]
    assert list(asked.values()) == [{"method": "elicitation/create", "params": visit}]
    refused = await (await connect(site, LATEST, capabilities=CAPABLE)).call("work")
    assert refused.error["data"] == {"requiredCapabilities": {"elicitation": {"url": {}}}}


async def test_a_question_outlives_the_call_that_it_was_wrongly_put_to(behind, server, connect):
    """A session's standalone stream does not say which call a question is about."""
    streams, releases = {}, []

    async def standalone(request, _):
        streams[request.headers["Mcp-Session-Id"]] = await stream(request)
        await asyncio.Event().wait()

    async def held(*_):
        releases.append(release := asyncio.Event())
        await release.wait()
        return DONE

    server.script |= {"GET": standalone, "tools/call": held}
    client = await connect(await behind(), LATEST, capabilities=CAPABLE)
    asker = asyncio.create_task(client.call("work"))
    await eventually(lambda: releases)
    newest = asyncio.create_task(client.call("work"))
    await eventually(lambda: releases[1:])
    await streams[used(server)[0]].write(event(QUESTION))
    asked = (await newest).result
    releases[1].set()
    await asyncio.sleep(0.1)
    assert (await client.request("tools/call", {"name": "work", **answered(asked)})).text == "done"
    (answer,) = await eventually(lambda: [each for each in server.messages if each.get("id") == "q"])
    assert answer["result"]["action"] == "accept"
    releases[0].set()
    assert (await asker).text == "done"


async def test_sessions_are_bounded_and_end_when_idle(behind, server, connect):
    site = await behind(max_sessions=2, idle_seconds=1)
    for _ in range(3):
        await (await connect(site, STATELESS)).call("work")
    await eventually(lambda: sorted(ended(server)) == sorted(used(server)))


async def test_a_busy_session_is_not_ended_to_make_room(behind, server, connect):
    asks_first(server)
    site = await behind(max_sessions=1)
    parked = await connect(site, LATEST, capabilities=CAPABLE)
    asked = (await parked.call("work")).result
    assert "All 1 sessions" in (await (await connect(site, STATELESS)).call("work")).failure
    assert (await parked.request("tools/call", {"name": "work", **answered(asked)})).text == "done"


@pytest.mark.parametrize("wire", [SESSION, LATEST], ids=str)
async def test_an_unanswered_question_ends_the_upstreams_call(behind, server, connect, wire):
    asks_first(server)
    client = await connect(await behind(input_seconds=0.1), wire, capabilities=CAPABLE)
    reply = await client.call("work")
    assert wire is LATEST or "did not answer" in reply.failure
    (cancelled,) = await eventually(lambda: server.sent("notifications/cancelled"))
    assert cancelled["params"]["requestId"] == server.sent("tools/call")[0]["id"]


async def test_the_wait_for_a_person_is_outside_the_timeout_and_survives_a_reload(behind, server, connect):
    asks_first(server)
    site = await behind(timeout=1)
    client, core = await connect(site, SESSION, capabilities=CAPABLE), site.replicas[0].core
    calling, old = asyncio.create_task(client.call("work")), core.catalog.backends["up"]
    question = await client.receive()
    site.configure(backends={"up": {**site.settings["backends"]["up"], "timeout": 30}})
    await asyncio.gather(asyncio.sleep(1.1), eventually(lambda: core.catalog.backends["up"] is not old))
    await client.send({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "decline"}})
    assert (await calling).text == "done"


async def test_the_session_goes_on_at_another_replica_when_its_holder_stops(behind, server, connect):
    site = await behind(top={"redis": True, "replicas": 2})
    account = await site.account()
    clients = [await connect(replica, STATELESS, account) for replica in site.replicas]
    for client in clients:
        await client.call("work")
    await clients[0].close()
    await site.stop(site.replicas[0])
    assert (await clients[1].call("work")).text == "done"
    assert (len(set(used(server))), used(server)[0] in ended(server)) == (1, False)
    leases = await site.redis.client.keys("mcp:upstream:*")
    assert leases
    assert -1 not in [await site.redis.client.ttl(key) for key in leases]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("protocol_version: 2023-01-01", "must be one of 2026-07-28"),
        ("transport: sse, protocol_version: 2026-07-28", "no `sse` transport"),
        ("forward_key: true, session_scope: shared", "own key"),
    ],
)
def test_impossible_settings_name_the_cause(tmp_path, settings, cause):
    (path := tmp_path / "bridge.yaml").write_text(f"backends: {{up: {{kind: mcp, url: 'http://a/mcp', {settings}}}}}")
    with pytest.raises(OperatorError, match=cause):
        config.load(path)


def test_the_documented_examples_load(tmp_path):
    for example in blocks("upstreams.md", "yaml"):
        (tmp_path / "bridge.yaml").write_text(example)
        assert config.load(tmp_path / "bridge.yaml").backends


def in_this_session(server, answer):
    """Give every later request of the session that was last used to `answer`. Other sessions work."""
    session = used(server)[-1]

    async def script(request, message):
        return await answer(request, message) if request.headers["Mcp-Session-Id"] == session else DONE

    server.script |= {"tools/call": script, "ping": script}


@pytest.mark.parametrize("broken", [lambda: web.Response(status=500), lambda: web.Response(content_type=EVENT_STREAM)])
async def test_a_session_that_a_cancellation_has_broken_is_replaced(behind, server, connect, broken):
    """As on the Python SDK 1.9, which keeps the session's id and fails every request in it."""
    client = await connect(await behind(), LATEST)
    await client.call("work")
    in_this_session(server, lambda *_: asyncio.Event().wait())
    call = asyncio.create_task(client.call("work"))
    await eventually(lambda: len(used(server)) == 2)
    call.cancel()
    await eventually(lambda: server.sent("notifications/cancelled"))
    in_this_session(server, always(broken))
    assert (await client.call("work")).text == "done"
    first, cancelled, last = used(server)
    assert first == cancelled != last


@pytest.mark.parametrize(("ping", "sessions"), [(200, 1), (502, 1), (500, 2)])
async def test_a_failed_call_costs_the_session_only_if_a_ping_fails_too(behind, server, connect, ping, sessions):
    client = await connect(await behind(), STATELESS)
    await client.call("work")
    statuses = iter([500, ping, 200])
    in_this_session(server, always(lambda: DONE if (status := next(statuses)) == 200 else web.Response(status=status)))
    assert "HTTP 500" in (await client.call("work")).failure
    assert (await client.call("work")).text == "done"
    assert len(set(used(server))) == sessions


async def test_a_drain_waits_for_a_call_that_awaits_input(behind, server, connect):
    asks_first(server)
    site = await behind(top={"redis": True, "replicas": 2})
    holder, other = site.replicas
    client = await connect(other, LATEST, await site.account(), capabilities=CAPABLE)
    asked = (await client.request("tools/call", {"name": "work"}, via=holder.url)).result
    stopping = asyncio.create_task(site.stop(holder))
    assert not (await asyncio.wait([stopping], timeout=0.5))[0]
    assert (await client.request("tools/call", {"name": "work"} | answered(asked))).text == "done"
    await stopping


async def test_so_does_a_backend_that_an_edit_has_replaced(behind, server, connect, monkeypatch):
    monkeypatch.setattr("bridge.core.reload.LOOK_EVERY", 0.01)
    asks_first(server)
    site = await behind()
    client = await connect(site, LATEST, capabilities=CAPABLE)
    asked = (await client.request("tools/call", {"name": "work"})).result
    site.configure(backends={"up": site.settings["backends"]["up"] | {"tools": {"work": {"title": "Edited"}}}})

    async def edited():
        return (await client.request("tools/list")).result["tools"][0].get("title")

    await eventually(edited)
    assert (await client.request("tools/call", {"name": "work"} | answered(asked))).text == "done"
    await eventually(lambda: used(server)[0] in ended(server))


async def test_fractions_keep_their_digits_on_every_replica_and_in_the_call_command(behind, server):
    exact = '{"total":12345678901234567890.12,"rate":0.10}'

    async def script(_, message):
        result = f'{{"content":[],"structuredContent":{exact}}}'
        return web.json_response(text=f'{{"jsonrpc":"2.0","id":"{message["id"]}","result":{result}}}')

    server.script["tools/call"] = script
    site = await behind(top={"redis": True, "replicas": 2})
    key = f"X-API-Key: {(await site.account()).key}"
    for replica in site.replicas:
        assert exact in (await run_cli("call", f"{replica.url}/mcp", "work", "--json", "-H", key)).stdout


@pytest.mark.parametrize("pins", [{}, {"protocol_version": "2025-06-18"}, {"transport": "sse"}], ids=str)
async def test_an_upstream_that_is_this_bridge_under_another_address_is_refused(deploy, connect, backend, pins, caplog):
    site = await deploy()
    account = await site.account()
    looped = {"kind": "mcp", "url": f"{site.url}/mcp", "headers": {"X-API-Key": account.key}, "prefix": "again_"}
    site.configure(backends={"center": backend.config(), "looped": looped | pins})
    client = await connect(await site.start(), STATELESS, account)
    await eventually(lambda: "points back at this bridge" in caplog.text)
    assert not [name for name in await client.tool_names() if name.startswith("again_")]


async def test_every_request_carries_the_oauth_token_and_a_user_agent(behind, server, connect):
    server.handlers["/token"] = always(lambda: web.json_response({"access_token": f"token-{len(server.calls)}"}))
    site = await behind(oauth={"token_url": f"{server.origin}/token", "client_id": "bridge"})
    assert (await (await connect(site, SESSION)).call("work")).text == "done"
    await site.stop(site.replicas[0])
    sent = [call for call in server.calls if call.request.path == "/mcp"]
    assert {call.request.method for call in sent} == {"POST", "GET", "DELETE"}
    shown = {(call.headers["Authorization"], call.headers.get("User-Agent", "").partition("/")[0]) for call in sent}
    assert shown == {("Bearer token-1", "mcp-bridge")}


@pytest.mark.parametrize("noticed_by", ["call", "stream"])
async def test_a_call_in_a_reopened_session_waits_for_the_stream_it_is_asked_on(behind, server, connect, noticed_by):
    """The TypeScript SDK asks on the standalone stream, and drops the question if that is not open."""
    listening, restart = set(), asyncio.Event()

    async def standalone(request, _):
        await asyncio.sleep(0.05)
        listening.add(session := request.headers["Mcp-Session-Id"])
        response = await stream(request, b": open\n")
        await (restart if session in used(server) or not used(server) else asyncio.Event()).wait()
        return response

    async def call(request, _):
        return DONE | {"isError": request.headers["Mcp-Session-Id"] not in listening}

    server.script |= {"GET": standalone, "tools/call": call}
    client = await connect(await behind(), STATELESS)
    assert (await client.call("work")).text == "done"
    server.sessions.remove(used(server)[0])
    if noticed_by == "stream":
        restart.set()
        await eventually(lambda: len(server.sent("ping")) == 2)
    assert not (await client.call("work")).result.get("isError")
