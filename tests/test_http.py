"""Routes, content negotiation, handshakes, keep-alives, and the Host and Origin checks."""

import asyncio
import json
import re
import socket
import time
from email.utils import parsedate_to_datetime

import pytest

from bridge import config
from bridge.app import Bridge
from tests.support.backend import TOOLS
from tests.support.clients import LATEST, LEGACY_REVISIONS, MODERN, NO_KEY, SESSION, SSE, STATELESS, Stream, Wire, on
from tests.support.deployment import Deployment
from tests.support.waiting import eventually

PUBLIC = "https://tools.example.com"


@pytest.fixture(scope="module")
async def proxied(tmp_path_factory, backend):
    """A bridge set up as if behind a proxy that strips `/api`."""
    async with Deployment(
        tmp_path_factory.mktemp("proxied"),
        name="tool-center",
        redis=None,
        public_url=f"{PUBLIC}/api/",
        allowed_hosts=["inside.example.com"],
        allowed_origins=["https://app.example.com"],
        sessions={"keepalive": 0.03},
        backends={"center": backend.config()},
    ) as site:
        await site.start()
        yield site


@pytest.mark.parametrize("path", ["/mcp", "/mcp/", "/mcp/sse", "/mcp/sse/"])
async def test_either_url_serves_either_kind_of_client_without_a_redirect(site, connect, path):
    streamable = await connect(site, SESSION, handshake=False)
    streamable.path = path
    await streamable.open()
    legacy = await connect(site, SSE, handshake=False)
    await legacy.open_stream(path)
    for client in (streamable, legacy):
        assert (await client.call("echo", {"n": 1})).data == {"n": 1}


@on(SSE)
async def test_a_legacy_stream_names_a_relative_endpoint_once(client):
    await client.call("echo")
    assert re.fullmatch(r"/mcp/messages\?session_id=mcp_sess_[\w-]{43,}", client.events[0].data)
    assert [event.name for event in client.events] == ["endpoint", "message", "message"]


@on(SSE)
async def test_a_stream_tells_proxies_not_to_buffer(client):
    headers = client.sse.response.headers
    assert (headers["X-Accel-Buffering"], client.sse.response.content_type) == ("no", "text/event-stream")
    assert "no-cache" in headers["Cache-Control"] or "no-store" in headers["Cache-Control"]
    assert "Content-Encoding" not in headers


@on(SSE)
@pytest.mark.parametrize("path", ["/mcp/messages/?session_id=", "/mcp/messages?sessionId="])
async def test_other_spellings_of_the_endpoint_work(client, path):
    client.path = path + client.session_id
    reply = await client.request("ping")
    assert (reply.status, reply.body, reply.result) == (202, b"", {})


@on(SSE)
async def test_a_legacy_post_without_a_session_id_is_400(client):
    client.path = "/mcp/messages"
    assert (await client.request("ping")).status == 400


async def test_the_endpoint_carries_the_public_prefix(proxied, connect):
    client = await connect(proxied, SSE, handshake=False)
    await client.open_stream()
    assert client.path.startswith("/api/mcp/messages?session_id=")
    client.path = client.path.removeprefix("/api")
    assert (await client.request("ping")).result == {}


async def test_the_endpoint_is_absolute_only_on_request(deploy, connect):
    site = await deploy(redis=None, public_url=f"{PUBLIC}:8443/api", sessions={"absolute_endpoint": True})
    client = await connect(site, SSE, handshake=False)
    await client.open_stream()
    assert client.path.startswith(f"{PUBLIC}:8443/api/mcp/messages?session_id=")


@on(SSE, SESSION)
@pytest.mark.parametrize("asked", ["1999-01-01", MODERN])
async def test_initialize_offers_the_newest_legacy_revision_for_one_it_cannot_serve(client, asked):
    params = {"protocolVersion": asked, "capabilities": {}, "clientInfo": {"name": "x", "version": "1"}}
    result = (await client.request("initialize", params, headers={"Mcp-Session-Id": None})).result
    assert result["protocolVersion"] == "2025-11-25"
    assert "tools" in result["capabilities"]
    assert result["serverInfo"].keys() >= {"name", "version"}


@on(SSE, SESSION)
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"protocolVersion": 5},
        {"protocolVersion": "2025-11-25", "clientInfo": "me", "capabilities": []},
        {"protocolVersion": "2025-11-25", "clientInfo": {"name": {"a": 1}, "version": 2}, "capabilities": None},
    ],
)
async def test_an_odd_initialize_is_served_or_refused_cleanly(client, params):
    reply = await client.request("initialize", params)
    assert "result" in reply.message or reply.code == -32602
    assert (await client.request("ping")).result == {}


@on(STATELESS)
async def test_stateless_requests_get_no_session_and_assume_2025_03_26(client):
    reply = await client.call("echo", headers={"MCP-Protocol-Version": None})
    assert "Mcp-Session-Id" not in reply.headers
    assert reply.result == {"content": [{"type": "text", "text": "{}"}]}


@on(Wire("session", "2025-03-26"))
@pytest.mark.parametrize("header", [None, "2025-11-25"])
async def test_a_session_keeps_the_revision_that_it_negotiated(client, header):
    assert "structuredContent" not in (await client.call("echo", headers={"MCP-Protocol-Version": header})).result


@on(SESSION, STATELESS)
async def test_an_unknown_version_header_is_400(client):
    assert (await client.request("ping", headers={"MCP-Protocol-Version": "1999-01-01"})).status == 400


@pytest.mark.parametrize("method", [b"GET", b"DELETE"])
async def test_a_version_header_that_is_not_text_is_400(site, cleanup, method):
    reader, writer = await asyncio.open_connection(*site.replicas[0].address)
    cleanup.callback(writer.close)
    writer.write(b"%b /mcp HTTP/1.1\r\nHost: localhost\r\nMCP-Protocol-Version: \xff\r\n\r\n" % method)
    assert b" 400 " in await reader.readline()


@on(SSE, SESSION, STATELESS)
@pytest.mark.parametrize(
    "message",
    [
        {"method": "notifications/initialized"},
        {"method": "notifications/unheard_of"},
        {"id": 1, "result": {}},
        {"id": 1, "error": {"code": 1, "message": "no"}},
    ],
)
async def test_notifications_and_client_responses_get_an_empty_202(client, message):
    reply = await client.send({"jsonrpc": "2.0", **message})
    assert (reply.status, reply.body) == (202, b"")


@on(SESSION, LATEST)
@pytest.mark.parametrize(
    ("accept", "answer"),
    [
        (None, "application/json"),
        ("*/*", "application/json"),
        ("application/*", "application/json"),
        ("application/json", "application/json"),
        ("application/json, text/event-stream", "application/json"),
        ("text/event-stream", "text/event-stream"),
    ],
)
async def test_a_quick_call_is_json_unless_the_client_cannot_read_that(client, accept, answer):
    reply = await client.call("echo", headers={"Accept": accept})
    assert reply.headers["Content-Type"].startswith(answer)
    assert reply.data == {}


@on(SESSION)
async def test_initialize_issues_a_session_to_a_client_that_reads_only_sse(client):
    earlier = client.session_id
    await client.initialize(headers={"Accept": "text/event-stream", "Mcp-Session-Id": None})
    assert client.session_id not in (None, earlier)


@on(SESSION, LATEST)
async def test_unusable_media_types_are_406_and_415(client):
    assert (await client.call("echo", headers={"Accept": "text/html"})).status == 406
    assert (await client.call("echo", headers={"Content-Type": "text/plain"})).status == 415
    assert (await client.call("echo", headers={"Content-Type": "Application/JSON; charset=utf-8"})).status == 200


def assert_only_lone_comments(stream: Stream):
    # A blank line after a comment reads as an empty message to older Python SDKs.
    assert not re.search(rb"(?m)^:.*\r?\n\r?\n", stream.raw)


async def test_an_idle_legacy_stream_gets_comment_lines_with_no_blank_line(proxied, connect):
    client = await connect(proxied, SSE, handshake=False)
    await client.open_stream()
    await eventually(lambda: client.sse.raw.count(b"\n:") >= 3)
    assert_only_lone_comments(client.sse)
    assert len(client.events) == 1


@on(SESSION, STATELESS, LATEST)
async def test_a_slow_call_turns_into_a_stream_with_keep_alives(proxied, wire, connect):
    client = await connect(proxied, wire)
    reply = await client.call("sleep", {"seconds": 0.15})
    assert reply.headers["Content-Type"].startswith("text/event-stream")
    assert re.search(rb"(?m)^:", reply.body)
    assert not re.search(rb"(?m)^:.*\n\n", reply.body)
    assert reply.data == {"seconds": 0.15}


async def test_a_slow_call_stays_json_for_a_client_that_reads_only_json(proxied, connect):
    client = await connect(proxied, SESSION)
    reply = await client.call("sleep", {"seconds": 0.1}, headers={"Accept": "application/json"})
    assert (reply.headers["Content-Type"].partition(";")[0], reply.data) == ("application/json", {"seconds": 0.1})


@on(Wire("session", "2025-06-18"))
async def test_a_session_stream_is_kept_alive_without_empty_events(proxied, wire, connect):
    stream = await (await connect(proxied, wire)).stream()
    async with asyncio.timeout(10):
        while stream.raw.count(b":") < 3:
            assert await stream.read_more()
    assert_only_lone_comments(stream)
    assert b"data" not in stream.raw


async def test_info_is_public(proxied, connect):
    info = (await (await connect(proxied, STATELESS, None)).http("GET", "/mcp/info")).message
    assert info["name"] == "tool-center"
    assert info["endpoint"].startswith(f"{PUBLIC}/api/mcp")
    assert info["auth"] == {"type": "api_key", "header": "X-API-Key"}
    assert sorted(info["protocolVersions"]) == [*LEGACY_REVISIONS, MODERN]
    assert info["protocolVersion"] in info["protocolVersions"]
    assert info["transports"]
    assert "tools" in info["capabilities"]
    assert info["mcpServers"]["tool-center"]["url"].startswith(f"{PUBLIC}/api/mcp")
    assert not {"user", "tools"} & info.keys()


@on(STATELESS)
async def test_info_describes_a_valid_key_and_refuses_a_wrong_one(client, account):
    reply = await client.http("GET", "/mcp/info/")
    assert reply.message["user"] == account.name
    assert len(reply.message["tools"]) == len(TOOLS)
    assert account.prefix in reply.body.decode()
    assert account.key not in reply.body.decode()
    assert (await client.http("GET", "/mcp/info", headers={"X-API-Key": "tc_wrong"})).status == 401


@on(STATELESS)
@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
async def test_health_routes_skip_every_check(client, path):
    foreign = {**NO_KEY, "Host": "pod.invalid", "Origin": "https://elsewhere.invalid"}
    assert (await client.http("GET", path, headers=foreign)).status == 200


async def read_head(reader):
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    return int(status.split()[1]), {name.lower(): value for name, value in (it.split(": ", 1) for it in lines)}


@pytest.mark.parametrize(
    ("version", "asked", "told"),
    [("1.1", "", None), ("1.1", "close", "close"), ("1.0", "", "close"), ("1.0", "keep-alive", "keep-alive")],
)
async def test_a_connection_stays_open_only_if_its_client_wants_that(site, cleanup, version, asked, told):
    reader, writer = await asyncio.open_connection(*site.replicas[0].address)
    cleanup.callback(writer.close)
    wish = f"Connection: {asked}\r\n" if asked else ""
    request = f"GET /healthz HTTP/{version}\r\nHost: localhost\r\n{wish}\r\n".encode()
    writer.write(request)
    status, headers = await read_head(reader)
    assert (status, headers.get("connection"), headers["content-type"]) == (200, told, "application/json")
    assert abs(parsedate_to_datetime(headers["date"]).timestamp() - time.time()) < 60
    assert await reader.readexactly(int(headers["content-length"])) == b'{"status":"ok"}'
    if told == "close":
        assert await reader.read() == b""
    else:
        writer.write(request)
        assert (await read_head(reader))[0] == 200


async def test_a_stream_to_an_http_1_0_client_ends_with_its_connection(site, account, cleanup):
    reader, writer = await asyncio.open_connection(*site.replicas[0].address)
    cleanup.callback(writer.close)
    ping = '{"jsonrpc":"2.0","id":1,"method":"ping"}'
    headers = f"Connection: keep-alive\r\nAccept: text/event-stream\r\nX-API-Key: {account.key}"
    writer.write(f"POST /mcp HTTP/1.0\r\n{headers}\r\nContent-Length: {len(ping)}\r\n\r\n{ping}".encode())
    assert (await asyncio.wait_for(reader.read(), 10)).endswith(b'"result":{}}\n\n')


async def test_a_call_without_a_session_runs_though_its_client_leaves_at_once(site, account, connect, backend, tag):
    # Its key is known from here on, so nothing is waited for.
    await (await connect(site, STATELESS, account)).request("ping")
    params = {"name": "echo", "arguments": {"tag": tag}}
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    head = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {account.key}\r\nContent-Length: {len(call)}"
    for _ in range(5):
        with socket.create_connection(tuple(site.replicas[0].address)) as connection:
            connection.sendall(f"{head}\r\n\r\n{call}".encode())
    await eventually(lambda: len(backend.tagged(tag)) == 5)


async def test_head_gets_the_length_and_no_body(site, cleanup):
    reader, writer = await asyncio.open_connection(*site.replicas[0].address)
    cleanup.callback(writer.close)
    writer.write(b"HEAD /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
    assert (await read_head(reader))[1]["content-length"] == "15"
    assert await reader.read() == b""


@on(STATELESS)
async def test_requests_that_are_sent_ahead_are_answered_in_order_whatever_their_size(site, client, account, cleanup):
    reader, writer = await asyncio.open_connection(*site.replicas[0].address)
    cleanup.callback(writer.close)
    sizes = [10, 20_000, 3_000_000, 10, 600_000, 10]
    for size in sizes:
        body = json.dumps(client.message("tools/call", {"name": "echo", "arguments": {"text": "x" * size}})).encode()
        head = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {account.key}\r\nContent-Length: {len(body)}\r\n"
        writer.write(f"{head}\r\n".encode() + body)
    for size in sizes:
        _, headers = await read_head(reader)
        reply = json.loads(await reader.readexactly(int(headers["content-length"])))
        assert json.loads(reply["result"]["content"][0]["text"]) == {"text": "x" * size}


@on(STATELESS)
@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/.well-known/oauth-protected-resource"),
        ("GET", "/.well-known/oauth-protected-resource/mcp"),
        ("GET", "/.well-known/oauth-authorization-server"),
        ("POST", "/register"),
    ],
)
async def test_oauth_discovery_gets_a_json_404_that_asks_for_a_key(client, method, path):
    reply = await client.http(method, path, headers=NO_KEY)
    assert reply.status == 404
    assert "API key" in str(reply.message)


@on(STATELESS)
async def test_a_401_does_not_advertise_oauth(client):
    reply = await client.request("ping", headers=NO_KEY)
    assert reply.status == 401
    assert "resource_metadata" not in reply.headers.get("WWW-Authenticate", "")


@on(STATELESS)
async def test_another_http_method_is_405(client):
    assert (await client.http("PUT", body={})).status == 405


@pytest.mark.parametrize(
    ("header", "value", "setting"),
    [("Host", "elsewhere.invalid", "allowed_hosts"), ("Origin", "https://elsewhere.invalid", "allowed_origins")],
)
async def test_a_foreign_host_or_origin_is_403_and_names_the_setting(client, header, value, setting):
    for reply in (
        await client.call("echo", headers={header: value}),
        await client.http("GET", headers={header: value}),
    ):
        assert reply.status == 403
        assert setting in reply.error["message"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1234"}, 200),
        ({"Host": "[::1]:1234"}, 200),
        ({"Host": "tools.example.com"}, 200),
        ({"Host": "Tools.Example.com:443"}, 200),
        ({"Host": "inside.example.com:8080"}, 200),
        ({"Origin": "http://localhost:6274"}, 200),
        ({"Origin": PUBLIC}, 200),
        ({"Origin": "https://app.example.com"}, 200),
        ({"Host": "inside.example.com", "Origin": "http://inside.example.com"}, 200),
        ({"Host": "localhost.example.com"}, 403),
        ({"Host": "127.0.0.1.example.com"}, 403),
        ({"Host": "[", "Origin": "http://["}, 403),
        ({"Host": "other.example.com", "Origin": "http://other.example.com"}, 403),
        ({"Host": "other.example.com", "X-Forwarded-Host": "localhost"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://["}, 403),
        ({"Origin": "https://app.example.com.example.org"}, 403),
    ],
    ids=str,
)
async def test_hosts_and_origins_are_matched_whole(proxied, connect, headers, status):
    client = await connect(proxied, STATELESS)
    assert (await client.request("ping", headers=headers)).status == status


async def test_a_bridge_set_to_listen_beyond_loopback_accepts_any_host_but_not_any_origin(deploy, cleanup, connect):
    site = await deploy(replicas=0, redis=None, listen="0.0.0.0:0")
    # The setting decides, so the socket itself can stay on loopback.
    bridge = await cleanup.enter_async_context(Bridge(config.load(site.path), socket.create_server(("127.0.0.1", 0))))
    client = await connect(bridge, STATELESS, await site.account())
    assert (await client.request("ping", headers={"Host": "service.invalid"})).status == 200
    assert (await client.request("ping", headers={"Origin": "https://elsewhere.invalid"})).status == 403


async def test_cors_works_for_an_allowed_origin(proxied, connect):
    origin = {"Origin": "https://app.example.com"}
    client = await connect(proxied, SESSION, handshake=False)
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key,mcp-param-region"}
    preflight = await client.http("OPTIONS", headers={**origin, **asking, **NO_KEY})
    assert preflight.status in (200, 204)
    assert "mcp-param-region" in preflight.headers["Access-Control-Allow-Headers"].lower()
    served = await client.initialize(headers=origin)
    assert "mcp-session-id" in served.headers["Access-Control-Expose-Headers"].lower()
    refused = await client.request("ping", headers={**origin, "X-API-Key": "tc_wrong"})
    for response in (preflight, served, refused, (await client.stream(headers=origin)).response):
        assert response.headers["Access-Control-Allow-Origin"] == origin["Origin"]
