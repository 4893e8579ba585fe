"""`POST /tools/run` and `GET /tools`."""

import asyncio
import base64
import json

import pytest
from aiohttp import web

from bridge.protocol.errors import OperatorError
from bridge.protocol.offload import LARGE
from tests.support.backend import TOOLS
from tests.support.clients import NO_KEY, STATELESS
from tests.support.deployment import Deployment, add_account
from tests.support.processes import free_port
from tests.support.waiting import eventually

SECRET = "backend-secret"


@pytest.fixture(scope="module")
async def site(tmp_path_factory, backend):
    backends = {
        "center": backend.config(headers={"X-API-Key": SECRET}, tools=TOOLS | {"sleep": {"timeout": 0.05}}),
        "careful": backend.config(prefix="careful_", redact={"fields": ["pin"]}),
        "dead": backend.config(prefix="dead_", url=f"http://127.0.0.1:{free_port()}/tools/run"),
    }
    async with Deployment(tmp_path_factory.mktemp("plain"), redis=None, backends=backends) as site:
        await site.start()
        yield site


@pytest.fixture
def wire():
    return STATELESS


def run(client, tool, arguments=None, **options):
    return client.http("POST", "/tools/run", body={"tool_name": tool, "input": arguments}, **options)


@pytest.mark.parametrize(
    ("status", "content_type", "body"),
    [
        (201, "application/json", b'{ "id": 12345678901234567890.10, "see": "http://example.com" }'),
        (200, "application/json", b'{ "success": false, "error": "no such planet" }'),
        (200, "text/plain; charset=gbk", "你好".encode("gbk")),
        (200, "image/png", b"\x89PNG\xff"),
        (200, "text/event-stream", b'event: progress\ndata: 1\n\nevent: result\ndata: {"a": 1}\n\n'),
        (204, "application/json", b""),
        (404, "application/json", b'{"detail": "Not found"}'),
        (500, "text/plain", b"It broke"),
    ],
)
async def test_a_script_gets_the_backends_own_reply(client, status, content_type, body):
    wanted = {"status": status, "content_type": content_type, "base64": base64.b64encode(body).decode()}
    for tool in ("reply", "careful_reply"):
        reply = await run(client, tool, wanted | {"headers": {"Set-Cookie": "a=b", "Retry-After": "7"}})
        assert (reply.status, reply.body, reply.headers["Retry-After"]) == (status, body, "7")
        assert status == 204 or reply.headers["Content-Type"] == content_type
        assert "Set-Cookie" not in reply.headers


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("application/json", b'\xef\xbb\xbf{"p\\u0069n": 98765, "kept": "visible"}'),
        ("text/plain; charset=utf-16", "visible\npin: 98765".encode("utf-16")),
        ("application/x-ndjson", b'{"kept": "visible"}\n{"p\\u0069n": 98765}\n'),
    ],
)
async def test_the_reply_is_redacted(client, status, content_type, body):
    wanted = {"status": status, "content_type": content_type, "base64": base64.b64encode(body).decode()}
    reply = await run(client, "careful_reply", wanted)
    text = reply.body.decode("utf-16" if "utf-16" in content_type else "utf-8")
    assert (reply.status, "visible" in text, "98765" in text) == (status, True, False)


async def test_a_failure_shows_no_credential_address_or_stack(client, backend):
    detail = [{"loc": ["input"], "msg": f'bad key "{SECRET}" at "{backend.url}"', "input": {"tenant": "hidden"}}]
    reply = await run(client, "reply", {"status": 422, "body": json.dumps({"detail": detail, "traceback": "File"})})
    assert reply.message == {"detail": [{"loc": ["input"], "msg": 'bad key "[hidden]" at "[hidden]"'}]}


@pytest.mark.parametrize(
    ("tool", "arguments", "status", "code"),
    [
        ("missing", {}, 404, "unknown"),
        ("greet", {}, 422, "invalid"),
        ("echo", [], 422, "invalid"),
        (None, {}, 422, "invalid"),
        ("drop", {}, 502, "backend_error"),
        ("dead_echo", {}, 502, "unreachable"),
        ("sleep", {}, 504, "timeout"),
    ],
)
async def test_the_bridges_own_errors_have_ordinary_statuses(client, tool, arguments, status, code):
    reply = await run(client, tool, arguments)
    assert (reply.status, reply.code) == (status, code)


async def test_a_redirect_is_the_backends_fault_and_not_the_scripts(client):
    assert (await run(client, "reply", {"status": 302, "body": "moved"})).status == 502


@pytest.mark.parametrize("shift", range(3))
async def test_a_stream_that_goes_on_after_its_result_is_cut_at_a_line(client, shift):
    result = f'{{"event":"result","data":"{"x" * shift}"}}\n'
    after = f'{{"event":"log","data":"{"語" * 20_000}"}}\n'
    reply = await run(client, "reply", {"content_type": "application/x-ndjson", "body": result + after})
    assert (reply.status, reply.body) == (200, result.encode())


async def test_a_wrong_body_is_named(client):
    reply = await client.http("POST", "/tools/run", body=b"{oops")
    assert (reply.status, reply.code) == (400, "invalid")
    reply = await client.http("POST", "/tools/run", body={"tool_name": "echo", "arguments": {}})
    assert (reply.status, "`arguments`" in reply.error["message"]) == (422, True)


async def test_access_is_checked_and_audited_as_on_mcp(site, connect, backend, tag):
    account = await site.account("echo", allow_mcp=False)
    client = await connect(site, STATELESS, account)
    assert [tool["name"] for tool in (await client.http("GET", "/tools")).message["tools"]] == ["echo"]
    assert (await client.http("GET", "/tools", headers=NO_KEY)).status == 401
    assert (await run(client, "echo", {"tag": tag}, headers=NO_KEY)).status == 401
    assert (await run(client, "reply", {"tag": tag})).status == 403
    assert not backend.tagged(tag)
    assert (await run(client, "echo", {"a": 1})).message == {"a": 1}
    assert (await client.call("echo")).status == 403

    async def audited():
        rows = await site.audit("--user", account.name)
        return sorted((row["transport"], row["outcome"]) for row in rows) == [("plain", "denied"), ("plain", "ok")]

    await eventually(audited)


async def test_another_kind_gives_the_mcp_result_and_the_rate_limit_holds(deploy, connect, backend):
    pets = {"kind": "rest", "url": backend.origin, "tools": {"pet": {"path": "/pet"}}}
    site = await deploy(redis=None, backends={"pets": pets}, limits={"calls_per_minute": 1})
    client = await connect(site, STATELESS)
    assert (await run(client, "pet")).message == {"content": [{"type": "text", "text": "null"}]}
    reply = await run(client, "pet")
    assert (reply.status, 0 < int(reply.headers["Retry-After"]) <= 60) == (429, True)


async def test_a_script_may_name_a_tool_as_its_backend_does(deploy, connect, backend, tag):
    names = ["text.summary", "摘要"]
    site = await deploy(redis=None, backends={"center": backend.config(tools={name: {} for name in names})})
    client = await connect(site, STATELESS, await site.change(add_account, "*"))
    for name in names:
        await run(client, name, {"tag": tag})
    assert [json.loads(call.body)["tool_name"] for call in backend.tagged(tag)] == names
    assert "'text.gone'" in (await run(client, "text.gone")).error["message"]


async def test_an_open_breaker_is_a_503(deploy, connect, backend):
    site = await deploy(redis=None, backends={"dead": backend.config(url=f"http://127.0.0.1:{free_port()}/tools/run")})
    client = await connect(site, STATELESS)

    async def is_paused():
        reply = await run(client, "echo")
        return (reply.status, reply.code) == (503, "paused")

    await eventually(is_paused)


async def test_a_backend_that_points_back_is_refused(deploy, connect, backend):
    port = free_port()
    looped = {"center": backend.config(url=f"http://127.0.0.1:{port}/tools/run", forward_key=True)}
    site = await deploy(replicas=0, listen=f"127.0.0.1:{port}", backends=looped)
    with pytest.raises(OperatorError, match=r"backends\.center\.url points back"):
        await site.start()

    site.configure(backends={})
    await site.start()
    site.configure(listen="127.0.0.1:0", backends=looped)
    client = await connect(await site.start(), STATELESS, await site.account())
    assert "points back at this bridge" in (await client.call("echo")).failure


async def test_an_error_that_is_written_in_pieces_arrives_whole(deploy, connect, backend):
    text = "x" * 3 * LARGE

    async def upstream(call):
        request = json.loads(call.body)
        result = {
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "fails", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": text}], "isError": True},
        }.get(request["method"], {})
        return web.json_response({"jsonrpc": "2.0", "id": request["id"], "result": result})

    backend.handlers["/wordy/mcp"] = upstream
    site = await deploy(redis=None, backends={"up": {"kind": "mcp", "url": f"{backend.origin}/wordy/mcp"}})
    reply = await asyncio.wait_for(run(await connect(site, STATELESS), "fails"), 20)
    assert json.loads(reply.body)["error"]["message"] == text
