"""JSON that is large, deep or slow to check: it is refused clearly, or served without holding the event loop."""

import asyncio
import base64
import json
import random
import threading

import pytest
from aiohttp import web

from bridge.backends import base
from bridge.client import http
from bridge.protocol import outline
from bridge.protocol.jsonrpc import MAX_VALUES
from bridge.protocol.offload import LARGE
from bridge.protocol.redaction import MARK, Redactor
from bridge.protocol.revisions import META_LOG_LEVEL
from tests.support import scripted
from tests.support.backend import new_tag
from tests.support.clients import LATEST, SESSION, on
from tests.support.deployment import Deployment

NAMES = {"type": "array", "items": {"type": "string"}}
WORDS = {"type": "string", "pattern": r"^(?!\.)(?:(?!\.\.)[a-z.])*$"}
ROWS = json.dumps({"rows": [{"n": 1}] * 300_000, "token": "hidden"})
BLOCK = {"type": "text", "text": "a"}
BLOB = base64.b64encode(b'{"token":"hidden"}').decode()
FILE = {"type": "resource", "resource": {"uri": "x://a", "mimeType": "application/json", "blob": BLOB}}
INTERNAL = {"type": "text", "text": "db.internal token=hidden"}
STRANGERS = ",".join(f'"x{n}":0' for n in range(MAX_VALUES))
REPLIES = {
    "deep": '{"a":' * 250 + "1" + "}" * 250,
    "long": '{"a":%s}' % ("7" * 5000),
    "long_fraction": '{"a":%s.5}' % ("7" * 5000),
    "lookalike": json.dumps({"digits": "7" * 5000, "brackets": "[" * 500}),
    "rows": ROWS,
    "blocks": json.dumps({"content": [BLOCK] * 83_000}),
    "more_blocks": json.dumps({"content": [BLOCK] * 84_000}),
    "more_blocks_and_data": json.dumps({"content": [BLOCK] * 84_000, "structuredContent": {}}),
    "more_blocks_and_tools": json.dumps({"content": [BLOCK] * 84_000, "tools": []}),
    "more_blocks_and_file": json.dumps({"content": [FILE, *[BLOCK] * 84_000]}),
    "more_failed_blocks": json.dumps({"isError": True, "content": [INTERNAL, FILE, *[BLOCK] * 84_000]}),
    "rows_and_strangers": f'{{"content":[],"_meta":{{"a":1.10}},"structuredContent":{ROWS},{STRANGERS}}}',
    "400_failed_blocks": json.dumps({"isError": True, "content": [INTERNAL] * 400}),
    "4000_failed_blocks": json.dumps({"isError": True, "content": [INTERNAL] * 4000}),
    "failed_rows": f'{{"isError":true,"content":[{json.dumps(BLOCK)}],"structuredContent":{ROWS}}}',
    "wrong": json.dumps({"rows": [1] * 5000}),
}


def taking(**properties):
    return {"type": "object", "properties": properties}


@pytest.fixture(scope="module")
async def site(tmp_path_factory, backend):
    async def canned(call):
        body = REPLIES[call.arguments["reply"]]
        if call.arguments.get("as_result"):
            body = f'{{"content":[{{"type":"text","text":{json.dumps(body)}}}],"structuredContent":{body}}}'
        return web.json_response(text=body)

    tools = {
        "canned": {},
        "redacted": {"redact": {"fields": ["token"]}},
        "judged": {"error_when": "failed", "redact": {"fields": ["token"]}},
        "counted": {"result": "{count: length(rows)}"},
        "promised": {"output_schema": taking(rows={"items": {"type": "object"}}), "redact": {"fields": ["token"]}},
    }
    backend.handlers |= dict.fromkeys(tools, canned)
    tools["names"] = {"input_schema": taking(names=NAMES, words=WORDS, note={"type": "string"}), "fixed": {"via": "us"}}
    tools["reply"] = tools["redacted"]
    tools["quadratic"] = {"input_schema": taking(text={"pattern": r"(?=.*\d)a"})}
    async with Deployment(tmp_path_factory.mktemp("site"), backends={"center": backend.config(tools=tools)}) as site:
        await site.start()
        yield site


def random_json(chance, depth):
    if depth == 0 or chance.random() < 0.2:
        text = "".join(chance.choices(['"', "\\", "[", "}", ",", "x" * 70, "\\" * 40], k=chance.randrange(9)))
        return chance.choice([text, text, 12]), 1, 0
    items, counts, depths = zip(*(random_json(chance, depth - 1) for _ in range(chance.randint(1, 3))), strict=True)
    value = chance.choice([list(items), {f'{at}"[,\\': it for at, it in enumerate(items)}])
    return value, 1 + sum(counts), 1 + max(depths)


def test_the_outline_agrees_with_the_value_wherever_it_is_cut(monkeypatch):
    chance = random.Random(7)
    for _ in range(500):
        monkeypatch.setattr(outline, "_PIECE", chance.randint(64, 80))
        value, count, depth = random_json(chance, 5)
        document = json.dumps([value]).encode()
        assert outline.holds_more_than(document, count)
        assert not outline.holds_more_than(document, count + 1)
        assert outline.nests_deeper_than(document, depth)
        assert not outline.nests_deeper_than(document, depth + 1)


@on(SESSION)
async def test_a_message_of_too_many_values_is_refused_by_its_id(client):
    reply = await client.call("names", {"names": [""] * MAX_VALUES}, id="big")
    assert (reply.status, reply.message["id"]) == (400, "big")
    assert "more than 250000 JSON values" in reply.error["message"]
    text = ",[" * MAX_VALUES * 2
    assert (await client.call("names", {"note": text})).data["note"] == text


@on(SESSION)
@pytest.mark.parametrize("digits", [100, 617, 4000])
async def test_very_long_numbers_are_limited_by_their_digits(client, digits):
    number = int("7" * digits)
    within, past = [number] * (490_000 // digits), [number] * (550_000 // digits)
    assert (await client.call("names", {"numbers": within})).data["numbers"] == within
    assert "500000 digits in very long numbers" in (await client.call("names", {"numbers": past})).error["message"]
    for harmless in ([*map(str, past)], [2**256] * 10_000):
        assert (await client.call("names", {"numbers": harmless})).data["numbers"] == harmless


async def test_the_reader_of_a_fast_stream_takes_turns(backend, cleanup, monkeypatch):
    monkeypatch.setattr(http, "_TURN_SECONDS", 0)
    client = http.HttpClient(limit=2**24)
    cleanup.push_async_callback(client.close)
    wanted = {"tool_name": "reply", "input": {"body": "\n", "repeat": 2**20}}
    reply = await client.send("POST", backend.url, {}, json.dumps(wanted).encode())
    turns = [0]
    async for chunk in reply.chunks():
        turns[-1] += len(chunk)
        asyncio.get_running_loop().call_soon(turns.append, 0)
    assert (sum(turns), max(turns)) == (2**20, 16 * 1024)


@on(LATEST)
async def test_large_arguments_are_mended_and_faulted_like_small_ones(client):
    names = ["ada"] * 5000
    assert (await client.call("names", {"names": names, "note": None})).data == {"names": names, "via": "us"}
    assert "names.5000: " in (await client.call("names", {"names": [*names, 1]})).failure


@on(LATEST)
async def test_a_pattern_that_backtracks_judges_text_of_any_length(client):
    for words in ("a.b", "a.b" * 5000):
        assert (await client.call("names", {"words": words})).data["words"] == words
        assert "words: " in (await client.call("names", {"words": f"{words}..c"})).failure


@on(LATEST)
async def test_a_check_that_never_ends_is_given_up(client, backend, monkeypatch):
    monkeypatch.setattr(base, "CHECK_SECONDS", 0.5)
    reply = await client.call("quadratic", {"text": "a" * 2**20, "tag": (tag := new_tag())})
    assert "could not be checked" in reply.failure
    assert not backend.tagged(tag)


@on(LATEST)
async def test_a_large_reply_meets_expressions_redaction_and_its_schema(client):
    assert (await client.call("counted", {"reply": "rows"})).data == {"count": 300_000}
    result = (await client.call("promised", {"reply": "rows"})).result
    assert result["structuredContent"] == json.loads(ROWS) | {"token": "[redacted]"}
    assert "rows.0: " in (await client.call("promised", {"reply": "wrong"})).failure


@on(LATEST)
@pytest.mark.parametrize("as_result", [False, True])
async def test_what_a_client_could_not_parse_goes_as_text_alone(client, as_result):
    for name in ("deep", "long", "long_fraction"):
        reply = await client.call("canned", {"reply": name, "as_result": as_result})
        assert reply.text == REPLIES[name]
        assert "structuredContent" not in reply.result
    assert "structuredContent" in (await client.call("canned", {"reply": "lookalike", "as_result": as_result})).result
    assert "120 levels" in (await client.call("promised", {"reply": "deep", "as_result": as_result})).failure


@on(LATEST)
async def test_a_result_of_too_many_blocks_is_passed_on_whole_as_data(client):
    assert (await client.call("canned", {"reply": "blocks"})).result["content"] == [BLOCK] * 83_000
    assert (await client.call("canned", {"reply": "more_blocks"})).text == REPLIES["more_blocks"]


@on(LATEST)
async def test_a_result_of_too_many_blocks_shows_no_more_than_a_smaller_one(client):
    passed = (await client.call("redacted", {"reply": "more_blocks_and_file"})).data["content"]
    assert json.loads(base64.b64decode(passed[0]["resource"]["blob"])) == {"token": MARK}
    assert passed[1:] == [BLOCK] * 84_000
    for tool in ("redacted", "judged"):
        failure = (await client.call(tool, {"reply": "more_failed_blocks"})).failure
        assert f"[hidden] token={MARK}" in failure
        assert BLOB not in failure


@pytest.fixture
def searched(monkeypatch):
    """The texts that were searched for secrets in this process, by where."""
    texts, search = {"loop": [], "thread": []}, Redactor.text

    def noting(redactor, text):
        texts["loop" if threading.current_thread() is threading.main_thread() else "thread"].append(text)
        return search(redactor, text)

    monkeypatch.setattr(Redactor, "text", noting)
    return texts


@on(LATEST)
@pytest.mark.parametrize("count", [400, 4000])
async def test_a_failure_of_many_blocks_is_searched_off_the_loop(client, searched, count):
    result = (await client.call("redacted", {"reply": f"{count}_failed_blocks"})).result
    assert [block["text"] for block in result["content"]] == [f"[hidden] token={MARK}"] * count
    assert not searched["loop"]


@on(LATEST)
@pytest.mark.parametrize(
    ("form", "start"), [({"status": 400}, ""), ({"content_type": "text/event-stream"}, "event: error\ndata: ")]
)
async def test_a_long_refusal_is_searched_off_the_loop(client, searched, form, start):
    padding = "x" * 20_000
    reply = await client.call("reply", form | {"body": f"{start}token=hidden {padding}\n\n"})
    assert f"token={MARK}" in reply.failure
    assert [where for where, texts in searched.items() for it in texts if padding in it] == ["thread"]


@on(LATEST)
@pytest.mark.parametrize("size", [20_000, 300_000])
@pytest.mark.parametrize("way", ["error", "failure", "log", "progress", "question"])
async def test_a_long_text_from_an_upstream_is_searched_off_the_loop(
    cleanup, deploy, connect, wire, searched, way, size
):
    padding = "x" * size
    text = f"token=hidden {padding}"

    async def tools(*_):
        return {"tools": [{"name": "tell", "inputSchema": {"type": "object"}}]}

    async def discover(*_):
        return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}

    async def tell(request, message):
        if way == "error":
            return scripted.error(message["id"], -32603, "Failed.", data=text)
        if way == "failure":
            return {"isError": True, "content": [{"type": "text", "text": text}]}
        if way == "question":
            params = {"message": text, "requestedSchema": {"type": "object", "properties": {}}}
            question = {"method": "elicitation/create", "params": params}
            return {"resultType": "input_required", "inputRequests": {"a": question}}
        told = {"method": "notifications/message", "params": {"level": "error", "data": text}}
        if way == "progress":
            params = {"progressToken": message["id"], "progress": 1, "message": text}
            told = {"method": "notifications/progress", "params": params}
        return await scripted.stream(request, *map(scripted.event, [told, scripted.result(message, {"content": []})]))

    upstream = await cleanup.enter_async_context(scripted.Scripted())
    upstream.script |= {"server/discover": discover, "tools/list": tools, "tools/call": tell}
    backend = {"kind": "mcp", "url": f"{upstream.origin}/mcp", "trusted": True, "redact": {"fields": ["token"]}}
    client = await connect(await deploy(backends={"up": backend}), wire, capabilities={"elicitation": {}})
    reply = await client.call("tell", meta={"progressToken": 1, META_LOG_LEVEL: "info"})
    assert f"token={MARK}".encode() in reply.body
    assert b"token=hidden" not in reply.body
    assert not [it for it in searched["loop"] if padding in it]
    # A failure is searched in a helper, and then redacted like any result.
    if way != "failure":
        assert any(padding in it for it in searched["thread"]) == (size < 256 * 1024)


@pytest.fixture
async def upstream_client(backend, deploy, connect, wire):
    """Its upstream's list is past the limit on values, which lists may be."""
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("canned", "whole")]
    page = json.dumps({"tools": tools, "_meta": {"padding": [0] * MAX_VALUES}})

    async def upstream(call):
        request = json.loads(call.body)
        result = {
            "server/discover": '{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}}',
            "tools/list": page,
        }.get(request["method"], "{}")
        if request["method"] == "tools/call":
            result = REPLIES[request["params"]["arguments"]["reply"]]
            if request["params"]["name"] == "canned":
                result = f'{{"content":[],"structuredContent":{result}}}'
        return web.json_response(text=f'{{"jsonrpc":"2.0","id":{json.dumps(request["id"])},"result":{result}}}')

    backend.handlers["/large/mcp"] = upstream
    site = await deploy(backends={"up": {"kind": "mcp", "url": f"{backend.origin}/large/mcp", "trusted": True}})
    return await connect(site, wire)


@on(LATEST)
async def test_an_upstream_result_of_too_many_blocks_is_refused_by_its_cause(upstream_client):
    assert (await upstream_client.call("whole", {"reply": "blocks"})).result["content"] == [BLOCK] * 83_000
    for name in ("more_blocks", "more_blocks_and_data", "more_blocks_and_tools"):
        assert "more than 250000 JSON values outside" in (await upstream_client.call("whole", {"reply": name})).failure


@on(LATEST)
async def test_members_that_mcp_does_not_define_are_skipped_beside_large_structured_content(upstream_client):
    result = (await upstream_client.call("whole", {"reply": "rows_and_strangers"})).result
    assert (result["structuredContent"], result["_meta"]["a"]) == (json.loads(ROWS), 1.1)
    assert "x1" not in result


@on(LATEST)
async def test_an_upstreams_error_keeps_its_text_and_names_what_was_too_large(upstream_client):
    result = (await upstream_client.call("whole", {"reply": "failed_rows"})).result
    assert (result["isError"], result["content"][0], "structuredContent" in result) == (True, BLOCK, False)
    assert "left out" in result["content"][1]["text"]


@on(LATEST)
async def test_an_upstreams_structured_content_of_any_shape_gets_through(upstream_client):
    client = upstream_client
    assert (await client.call("canned", {"reply": "rows"})).result["structuredContent"] == json.loads(ROWS)
    for name in ("deep", "long", "long_fraction"):
        reply = await client.call("canned", {"reply": name})
        assert reply.text == REPLIES[name]
        assert "structuredContent" not in reply.result


@pytest.mark.parametrize("pattern", [r"\b\d{4}\b", r"^\d{4}$", r"\A\d{4}\z", r"(?-m)^\d{4}$"])
def test_a_number_in_a_series_is_redacted_as_it_would_be_alone(pattern):
    redactor = Redactor([], [pattern])
    assert redactor.text("[1, 2.50, 1234, 4, 5]") == '[1,2.50,"[redacted]",4,5]'
    assert redactor.text("[1, 2.50, 12345, 4, 5]") == "[1, 2.50, 12345, 4, 5]"


@on(LATEST)
async def test_a_large_reply_is_redacted_for_a_plain_caller(client):
    reply = await client.http("POST", "/tools/run", body={"tool_name": "promised", "input": {"reply": "rows"}})
    assert json.loads(reply.body) == json.loads(ROWS) | {"token": "[redacted]"}


@on(SESSION, LATEST)
async def test_a_reply_that_is_written_in_pieces_arrives_whole(site, connect, wire):
    client = await connect(site, wire)
    # No two pieces are alike, and their ends fall within characters.
    note = "".join(f"{n}汉字" for n in range(400_000))
    assert len(note.encode()) > 2 * LARGE
    assert (await client.call("names", {"note": note})).data == {"note": note, "via": "us"}
    assert (await client.call("names", {"note": "next"})).data["note"] == "next"
