"""Metrics, logs and traces."""

import asyncio
import json
import logging
import os
import signal

import aiohttp
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from bridge.telemetry import logs, metrics
from bridge.telemetry.scoreboard import Scoreboard, WorkerSlot
from tests.support.backend import TOOLS
from tests.support.clients import SSE, STATELESS
from tests.support.waiting import eventually
from tests.test_workers import serving, workers_of

TOKEN = "a-token-for-the-scraper"
TRACE_ID, SPAN_ID = "a1" * 16, "b2" * 8
PARENT = f"00-{TRACE_ID}-{SPAN_ID}-01"


async def scrape(url):
    """By name and label values, in order of the labels' names. A new connection each time, to meet any worker."""
    headers = {"Authorization": f"Bearer {TOKEN}", "Host": "pod.internal"}
    async with aiohttp.request("GET", f"{url}/metrics", headers=headers, raise_for_status=True) as response:
        families = text_string_to_metric_families(await response.text())
    samples = [sample for family in families for sample in family.samples]
    return {(it.name.removeprefix("bridge_"), *dict(sorted(it.labels.items())).values()): it.value for it in samples}


async def test_metrics_are_off_by_default_and_then_need_their_token(site, deploy, connect):
    refusal = await (await connect(site, STATELESS)).http("GET", "/metrics")
    assert (refusal.status, "metrics.token" in refusal.error["message"]) == (404, True)
    client = await connect(await deploy(metrics={"token": TOKEN}, redis=None), STATELESS)
    for wrong in (None, "Bearer", f"Bearer {TOKEN}x", "Bearer é", f"Bearer {client.headers['X-API-Key']}"):
        assert (await client.http("GET", "/metrics", headers={"Authorization": wrong})).status == 401


async def test_metrics_count_what_happens_under_labels_that_no_client_chooses(deploy, connect, backend, tag):
    tools = {**TOOLS, "broken": {"input_schema": {"type": "array"}}}
    site = await deploy(metrics={"token": TOKEN}, backends={"center": backend.config(tools=tools)})
    client = await connect(site, SSE)
    for tool in ("echo", "echo", "fail", "made-up-1", "made-up-2"):
        await client.call(tool)
    await client.call("echo", headers={"X-API-Key": "tc_wrong"})
    call = asyncio.create_task(client.call("sleep", {"tag": tag}))
    held = await backend.received(tag)
    page = await scrape(site.url)
    held.release()
    await call
    assert {key[1:]: value for key, value in page.items() if key[0] == "calls_total"} == {
        ("center", "ok", "echo"): 2,
        ("center", "backend_error", "fail"): 1,
        ("", "unknown", ""): 2,
    }
    expected = {
        ("call_duration_seconds_count", "center"): 3,
        ("call_duration_seconds_bucket", "center", "300.0"): 3,
        ("calls_in_flight", "center"): 1,
        ("tools_withheld", "fault"): 1,
        ("streams",): 1,
        ("failed_logins_total",): 1,
        ("store_up", "database"): 1,
        ("store_up", "sessions"): 1,
    }
    assert {key: page[key] for key in expected} == expected
    assert not any(client.headers["X-API-Key"][:11] in str(key) for key in page)


async def test_resources_count_by_method_whatever_their_uri(deploy, connect):
    notes = {"kind": "content", "resources": {"note": {"uri": "notes://{name}", "text": "A note"}}}
    site = await deploy(metrics={"token": TOKEN}, backends={"notes": notes}, redis=None)
    client = await connect(site, STATELESS)
    for uri in ("notes://a", "notes://b", "nowhere://c"):
        await client.request("resources/read", {"uri": uri})
    counts = {(key[1], key[3]): value for key, value in (await scrape(site.url)).items() if key[0] == "calls_total"}
    assert counts == {("notes", "resources/read"): 2, ("", "resources/read"): 1}


async def test_any_worker_answers_for_all_and_a_death_lowers_no_counter(deploy, connect):
    site = await deploy(replicas=0, metrics={"token": TOKEN})
    process, seen = await serving(site, 2), [0]
    client = await connect(site, STATELESS)

    async def call_and_expect(total):
        await asyncio.gather(*(client.call("echo", headers={"Connection": "close"}) for _ in range(40)))

        async def counted():
            page = await scrape(site.url)
            seen.append(page.get(("calls_total", "center", "ok", "echo"), 0))
            return (seen[-1], page["workers",]) == (total, 2)

        await eventually(counted)

    await call_and_expect(40)
    for pid in workers_of(process):
        os.kill(pid, signal.SIGKILL)
    await call_and_expect(80)
    assert seen == sorted(seen)


def test_a_post_that_was_cut_short_leaves_the_one_before():
    board = Scoreboard(2)
    for worker, count in enumerate((1, 10)):
        WorkerSlot(board, worker).post({("failed_logins_total",): count, ("tools",): 7})
    WorkerSlot(board, 0).post({("failed_logins_total",): 100})
    assert board.total() == {("failed_logins_total",): 111, ("tools",): 7}
    board._pages[0][0][12] ^= 1
    assert board.total() == {("failed_logins_total",): 11, ("tools",): 7}


def test_tools_past_the_limit_share_a_label():
    meters = metrics.Meters()
    for number in range(metrics.MAX_TOOLS + 50):
        meters["center", f"tool{number}"].count("ok", 0.01)
    assert len(meters) == metrics.MAX_TOOLS + 1
    assert meters.samples()["calls_total", "center", metrics.OTHER_TOOLS, "ok"] == 50


async def test_every_line_is_json_and_a_call_has_the_id_that_its_backend_saw(deploy, connect, backend, tag):
    site = await deploy(replicas=0, redis=None, logs={"format": "json", "calls": True})
    process = await site.spawn()
    client = await connect(site, SSE)
    await client.call("echo", {"tag": tag}, meta={"traceparent": PARENT})
    await client.call("fail")
    await process.stop()
    lines = [json.loads(line) for line in process.output.splitlines()]
    echo, fail = [line for line in lines if line["message"] == "tools/call"]
    assert (echo["request_id"], echo["trace_id"]) == (backend.tagged(tag)[0].headers["X-Request-Id"], TRACE_ID)
    assert (fail["level"], fail["outcome"], "trace_id" in fail) == ("warning", "backend_error", False)
    assert not any(secret in process.output for secret in (client.headers["X-API-Key"], client.session_id, tag))


async def test_a_backends_refusal_is_logged_with_its_status_and_without_its_text(site, connect, caplog, tag):
    client = await connect(site, STATELESS)
    with caplog.at_level(logging.INFO, "bridge.core.observer"):
        for status in (200, 401, 404, 500):
            await client.call("reply", {"status": status, "body": json.dumps({"message": tag})})
    lines = [it.fields for it in caplog.records if it.name == "bridge.core.observer"]
    assert [it["backend_status"] for it in lines] == [401, 404, 500]
    assert tag not in f"{lines}{caplog.text}"


@pytest.mark.parametrize("formatter", [logs.TextFormatter(), logs.JsonFormatter()])
def test_a_message_stays_one_line_and_loses_its_secrets(formatter):
    key = "tc_" + "5" * 64
    record = logging.makeLogRecord({"msg": "a\nb\x1b[2J\u2028 %s", "args": (key,), "fields": {"user": f"\n {key}"}})
    line = formatter.format(record)
    assert line.isprintable()
    assert key[:20] not in line


async def test_trace_context_reaches_the_backend_with_tracing_off(client, site, backend, tag):
    other = PARENT.replace("a1", "c3")
    headers = {"traceparent": PARENT, "tracestate": "a=1, b=2", "baggage": "private=1"}
    for meta in (None, {"traceparent": other}, {"traceparent": "nonsense"}):
        await client.call("echo", {"tag": tag}, headers=headers, meta=meta, via=site.replicas[1].url)
    sent = [tuple(map(call.headers.get, headers)) for call in backend.tagged(tag)]
    assert sent == [(PARENT, "a=1,b=2", None), (other, None, None), (PARENT, "a=1,b=2", None)]


@pytest.mark.parametrize(
    ("parent", "state", "sent"),
    [
        *[(it, "a=1", None) for it in (7, {}, PARENT.upper(), f"{PARENT}\n", f"{PARENT}-x", f"ff{PARENT[2:]}")],
        (PARENT.replace(TRACE_ID, "0" * 32), "a=1", None),
        (PARENT.replace(SPAN_ID, "0" * 16), "a=1", None),
        (f"01{PARENT[2:]}-more", None, PARENT),
        *[(PARENT, it, PARENT) for it in (7, "a=1\r\nX-Bridge-User: root", "a=é", "a", "a=" + "1" * 600)],
    ],
)
async def test_wrong_trace_context_is_dropped_and_the_call_goes_on(site, connect, backend, tag, parent, state, sent):
    client = await connect(site, STATELESS)
    assert (await client.call("echo", {"tag": tag}, meta={"traceparent": parent, "tracestate": state})).text
    headers = backend.tagged(tag)[0].headers
    assert (headers.get("traceparent"), headers.get("tracestate")) == (sent, None)


async def test_a_span_joins_the_callers_trace_and_is_the_backends_parent(deploy, connect, backend, tag):
    spans = []

    async def collect(call):
        for resource in ExportTraceServiceRequest.FromString(call.body).resource_spans:
            spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        return web.Response()

    backend.handlers[f"/{tag}"] = collect
    site = await deploy(traces={"endpoint": f"{backend.origin}/{tag}"}, redis=None)
    client = await connect(site, STATELESS)
    await client.call("echo", {"tag": tag}, meta={"traceparent": PARENT, "tracestate": "a=1"})
    await client.call("fail", {"tag": tag})
    await client.call("echo", {"tag": tag}, meta={"traceparent": f"{PARENT[:-2]}00"})
    await site.stop(site.replicas[0])
    (joined, fresh), (first, second, unsampled) = spans, (call.headers for call in backend.tagged(tag))
    assert (joined.name, joined.trace_id.hex(), joined.parent_span_id.hex()) == ("tools/call echo", TRACE_ID, SPAN_ID)
    assert (first["traceparent"], first["tracestate"]) == (f"00-{TRACE_ID}-{joined.span_id.hex()}-01", "a=1")
    assert second["traceparent"].split("-")[1:3] == [fresh.trace_id.hex(), fresh.span_id.hex()]
    assert (joined.status.code, fresh.status.code) == (0, 2)
    assert (TRACE_ID in unsampled["traceparent"], unsampled["traceparent"][-2:]) == (True, "00")
    assert not any(secret in str(spans) for secret in (client.headers["X-API-Key"], tag))
