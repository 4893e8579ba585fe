"""A broken stream is resumed with `Last-Event-ID`, on any replica, and gets what it missed exactly once."""

import asyncio

import pytest

from bridge.core.parking import Release
from tests.support.clients import NO_KEY, SESSION, SSE, on
from tests.support.deployment import Deployment, add_key
from tests.support.network import FaultyProxy
from tests.support.waiting import eventually

anywhere = pytest.mark.parametrize("where", [0, 1], ids=["same replica", "other replica"])


@pytest.fixture(scope="module")
async def site(tmp_path_factory, backend):
    """A slow POST becomes a stream after 50 ms."""
    settings = {"backends": {"center": backend.config()}, "sessions": {"keepalive": 0.05}}
    async with Deployment(tmp_path_factory.mktemp("site"), **settings) as site:
        await site.start()
        await site.start()
        yield site


@pytest.fixture
async def proxy(site):
    async with FaultyProxy(site.replicas[0].address.port) as proxy:
        yield proxy


async def resume(client, replica, event_id=None):
    await client.open_stream(headers={"Last-Event-ID": event_id or client.events[-1].id}, via=replica.url)


async def post_call(client, tool, arguments, **options):
    """POST without waiting for the reply, which will be in the inbox."""
    message = client.message("tools/call", {"name": tool, "arguments": arguments})
    assert (await client.http("POST", body=message, **options)).status == 202
    return message["id"]


async def received_ids(client, count):
    """The ids of the next `count` replies. A ping then shows that nothing else was on its way."""
    ids = [(await client.receive())["id"] for _ in range(count)]
    await client.request("ping")
    assert client.inbox.empty()
    return ids


async def parked(site, client):
    async def has_no_holder():
        return (await site.session_record(client.session_id))["holder"] is None

    await eventually(has_no_holder)


def owes_nothing(replica):
    return not replica.core.running


@anywhere
@on(SSE)
async def test_replies_that_finish_before_and_after_the_resume_both_arrive(site, client, backend, tag, where):
    session_id = client.session_id
    ids = [await post_call(client, "sleep", {"tag": tag + each}) for each in "ab"]
    first, second = await backend.received(tag + "a"), await backend.received(tag + "b")
    await client.close_stream()
    await parked(site, client)
    first.release()
    await eventually(lambda: site.redis.client.keys(f"mcp:waiting:{client.events[-1].id.partition('.')[0]}"))
    await resume(client, site.replicas[where])
    second.release()
    assert await received_ids(client, 2) == ids
    assert client.session_id == session_id
    assert await site.redis.client.ttl(f"mcp:session:{session_id}") > 7000


@anywhere
async def test_what_went_into_a_half_open_stream_is_replayed_in_order(site, proxy, connect, account, where):
    client = await connect(proxy.url, SSE, account)
    client.url = site.url
    proxy.go_silent()
    ids = [await post_call(client, "missing", {}) for _ in range(5)]
    await resume(client, site.replicas[where])
    assert await received_ids(client, 5) == ids


async def test_a_holder_too_slow_to_park_hands_over_what_was_missed_later(site, proxy, connect, account):
    client = await connect(proxy.url, SSE, account)
    client.url, core = site.url, site.replicas[0].core
    proxy.go_silent()
    ids = [await post_call(client, "missing", {}) for _ in range(2)]
    overdue = []
    core.mail.on(Release, overdue.append)
    try:
        await resume(client, site.replicas[1])
    finally:
        core.mail.on(Release, core.streams._release)
    # Only the holder knew which tools the client has seen.
    assert (await client.receive())["method"] == "notifications/tools/list_changed"
    await core.mail.send(core.mail.replica, *overdue)
    assert await received_ids(client, 2) == ids


@on(SSE)
async def test_a_stream_that_breaks_again_and_again_under_load_loses_and_repeats_nothing(site, client):
    async def keep_calling(number):
        urls = [replica.url for replica in site.replicas]
        return [await post_call(client, "echo", {}, via=urls[(number + n) % 2]) for n in range(25)]

    calls = asyncio.gather(*map(keep_calling, range(4)))
    turns = 0
    while not calls.done() or turns < 5:
        await client.close_stream()
        await resume(client, site.replicas[(turns := turns + 1) // 2 % 2])
        await asyncio.sleep(0.01)
    assert sorted(await received_ids(client, 100)) == sorted(each for ids in await calls for each in ids)


@on(SSE)
async def test_a_post_between_two_connections_waits_for_the_second(site, client):
    await client.close_stream()
    await parked(site, client)
    call = asyncio.create_task(client.call("echo", {"n": 1}))
    await resume(client, site.replicas[1])
    assert (await call).data == {"n": 1}


@on(SSE)
async def test_an_event_id_opens_nothing_without_the_same_key(site, client, account, connect):
    event_id = client.events[-1].id
    assert client.session_id.removeprefix("mcp_sess_")[:8] not in event_id
    assert (await client.stream("/mcp/sse", headers={"Last-Event-ID": event_id, **NO_KEY})).status == 401
    for who in (await site.account(), await site.change(add_key, account.name)):
        other = await connect(site, SSE, who, handshake=False)
        await resume(other, site.replicas[1], event_id)
        assert other.session_id != client.session_id
    assert (await client.call("echo", {"n": 1})).data == {"n": 1}


@on(SSE)
@pytest.mark.parametrize("event_id", ["7", "s" + "0" * 24 + ".1", "s.-1", "é" * 99])
async def test_an_unknown_event_id_gets_a_new_session(site, client, event_id):
    before = client.session_id
    await resume(client, site.replicas[1], event_id)
    assert client.session_id != before
    assert (await client.call("echo", {"n": 1})).data == {"n": 1}


async def test_replay_keeps_the_newest_messages_that_fit(deploy, connect, caplog):
    site = await deploy(redis=None, limits={"replay_bytes": 2500})
    client = await connect(site, SSE)
    before = client.events[-1].id
    ids = [(await client.call("echo", {"text": "x" * 1000})).message["id"] for _ in range(5)]
    await resume(client, site.replicas[0], before)
    assert await received_ids(client, 2) == ids[-2:]
    assert "missed more than is kept" in caplog.text


async def slow_post(client, tag, **options):
    """A call whose reply has become a stream, and the id of that stream's first event."""
    message = client.message("tools/call", {"name": "sleep", "arguments": {"tag": tag}}, id="slow")
    stream = await client.stream(body=message, **options)
    return stream, (await stream.event()).id


async def rest_of(stream):
    return [event.message for event in await stream.ended() if event.data]


@anywhere
@on(SESSION)
@pytest.mark.parametrize("finishes", ["before", "after", "into a half-open connection"])
async def test_the_reply_to_a_broken_post_comes_on_a_get(site, client, proxy, backend, tag, where, finishes):
    _, event_id = await slow_post(client, tag, via=proxy.url)
    call = await backend.received(tag)
    if finishes == "into a half-open connection":
        proxy.go_silent()
    else:
        proxy.cut()
    if finishes != "after":
        call.release()
        await eventually(lambda: owes_nothing(site.replicas[0]))
    resumed = await client.stream(headers={"Last-Event-ID": event_id}, via=site.replicas[where].url)
    call.release()
    (reply,) = await rest_of(resumed)
    assert reply["id"] == "slow"
    assert tag in reply["result"]["content"][0]["text"]
    assert len(backend.tagged(tag)) == 1


@on(SESSION)
async def test_cancelling_through_another_replica_ends_a_resumed_reply(site, client, backend, tag):
    stream, event_id = await slow_post(client, tag)
    call = await backend.received(tag)
    stream.close()
    resumed = await client.stream(headers={"Last-Event-ID": event_id}, via=site.replicas[1].url)
    await client.notify("notifications/cancelled", {"requestId": "slow"}, via=site.replicas[1].url)
    assert await rest_of(resumed) == []
    await eventually(lambda: call.aborted)


@on(SESSION)
async def test_a_reply_is_resumed_only_in_its_own_session(site, client, connect, account, backend, tag):
    stream, event_id = await slow_post(client, tag)
    other = await connect(site, SESSION, account)
    assert (await other.stream(headers={"Last-Event-ID": event_id})).status == 400
    (await backend.received(tag)).release()
    assert len(await rest_of(stream)) == 1


@on(SESSION)
async def test_resuming_a_reply_leaves_the_notification_stream_in_place(site, client, account, backend, tag):
    notifications = await client.stream()
    await notifications.event()
    stream, event_id = await slow_post(client, tag)
    stream.close()
    resumed = await client.stream(headers={"Last-Event-ID": event_id}, via=site.replicas[1].url)
    await site.cli("subscriptions", "remove", account.name, "*")
    assert (await notifications.event()).message["method"] == "notifications/tools/list_changed"
    (await backend.received(tag)).release()
    assert [each["id"] for each in await rest_of(resumed)] == ["slow"]


@on(SSE)
async def test_a_change_of_tools_while_the_stream_is_broken_is_told_after_it(site, client, account):
    await client.close_stream()
    await parked(site, client)
    await site.cli("subscriptions", "remove", account.name, "*")
    await resume(client, site.replicas[1])
    assert (await client.receive())["method"] == "notifications/tools/list_changed"


async def test_closed_legacy_sessions_never_push_out_a_live_one(deploy, connect):
    site = await deploy(limits={"sessions_per_user": 2})
    account = await site.account()
    live = await connect(site, SESSION, account)
    aside = f"mcp:user-parked:{(await site.session_record(live.session_id))['user_id']}"
    for _ in range(4):
        gone = await connect(site, SSE, account)
        await gone.close_stream()
        await eventually(lambda it=gone: site.redis.client.zscore(aside, it.session_id))
    assert (await live.call("echo", {"n": 1})).data == {"n": 1}

    async def sessions_are_bounded():
        return len(await site.redis.client.keys("mcp:session:*")) == 3

    await eventually(sessions_are_bounded)
