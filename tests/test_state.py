"""One suite for both forms of short-lived state."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest

from bridge.protocol.errors import Unavailable
from bridge.state import open_state
from bridge.state.base import LOG_CAPACITY, MAILBOX_CAPACITY
from tests.support.processes import RedisServer

LONG, SHORT = 60, 0.05


@asynccontextmanager
async def opened(url):
    state = open_state(url)
    try:
        yield state
    finally:
        await state.close()


async def outlive_short():
    await asyncio.sleep(SHORT + 0.02)


@pytest.fixture(scope="module")
async def redis():
    async with RedisServer() as server:
        yield server


@pytest.fixture(params=["redis", "memory"])
async def state(request, redis):
    await redis.client.flushall()
    async with opened(redis.url if request.param == "redis" else None) as state:
        yield state


async def test_a_value_is_kept_byte_for_byte_until_deleted(state):
    assert await state.get("k") is None
    await state.put("k", b"\x00\xff9007199254740993", LONG)
    assert await state.get("k") == b"\x00\xff9007199254740993"
    await state.delete("k")
    assert await state.get("k") is None


async def test_everything_expires(state):
    await state.put("value", b"v", SHORT)
    await state.count("counter", 5, SHORT)
    await state.enrol("roster", "a", 1, SHORT)
    await state.append("log", b"v", SHORT)
    await state.open_mailbox("mailbox", SHORT)
    await outlive_short()
    assert [key for key in await state.keys("") if not key.startswith("mcp:receipt:")] == []
    assert await state.get("value", renew=LONG) is None
    assert not await state.swap("value", b"v", b"w", LONG)
    assert (await state.count("counter", 1, LONG))[0] == 1
    assert await state.enrol("roster", "b", 1, LONG) == []
    assert await state.take("log") == []
    assert not await state.post("mailbox", b"late")


async def test_reading_can_set_a_new_lifetime(state):
    await state.put("k", b"v", LONG)
    assert await state.get("k", renew=SHORT) == b"v"
    await outlive_short()
    assert await state.get("k") is None


async def test_one_of_many_swaps_wins(state):
    await state.put("k", b"start", LONG)
    won = await asyncio.gather(*(state.swap("k", b"start", b"%d" % n, LONG) for n in range(20)))
    assert [b"%d" % n for n, it in enumerate(won) if it] == [await state.get("k")]


async def test_keys_are_found_by_prefix(state):
    await asyncio.gather(*(state.put(f"{group}:{n}", b"v", LONG) for group in "ab" for n in range(1500)))
    assert sorted(await state.keys("a:")) == sorted(f"a:{n}" for n in range(1500))


async def test_a_counter_loses_nothing_and_keeps_its_first_window(state):
    await state.count("k", 1, 10)
    counts = await asyncio.gather(*(state.count("k", 2, LONG) for _ in range(300)))
    assert sorted(total for total, _ in counts) == list(range(3, 602, 2))
    assert all(0 < left <= 10 for _, left in counts)


async def test_a_roster_pushes_out_the_least_recently_used(state):
    assert [await state.enrol("k", member, 2, LONG) for member in "abac"] == [[], [], [], ["b"]]
    await state.withdraw("k", "a")
    assert await state.enrol("k", "d", 2, LONG) == []
    assert await state.enrol("k", "e", 1, LONG) == ["c", "d"]


async def test_a_log_keeps_its_newest_entries_and_is_taken_once(state):
    entries = [b"%d" % n for n in range(LOG_CAPACITY + 5)]
    await asyncio.gather(*(state.append("k", entry, LONG) for entry in entries))
    assert await state.take("k") == entries[5:]
    assert await state.take("k") == []


async def test_a_mailbox_gives_each_letter_once_and_in_order(state):
    assert not await state.post("k", b"too early")
    await state.open_mailbox("k", LONG)
    sent = [b"%d" % n for n in range(600)]
    assert all(await asyncio.gather(*(state.post("k", letter) for letter in sent)))
    async with aclosing(state.letters("k")) as letters:
        assert [await anext(letters) for _ in sent] == sent
        waiting = asyncio.ensure_future(anext(letters))
        await state.open_mailbox("k", LONG)
        await state.post("k", b"later")
        assert await waiting == b"later"


async def test_a_sealed_mailbox_ends_with_its_last_letter(state):
    await state.open_mailbox("k", LONG)
    await state.post("k", b"first")
    await state.seal("k", b"last")
    assert not await state.post("k", b"late")
    async with aclosing(state.letters("k")) as letters:
        assert [await anext(letters), await anext(letters)] == [b"first", b"last"]


async def test_a_full_mailbox_refuses_a_letter(state):
    await state.open_mailbox("k", LONG)
    await asyncio.gather(*(state.post("k", b"x") for _ in range(MAILBOX_CAPACITY)))
    with pytest.raises(Unavailable):
        await state.post("k", b"x")


async def test_a_full_mailbox_has_room_again_as_soon_as_it_is_read(state, monkeypatch):
    # As for a reader that is quicker than the pause between two tidyings.
    monkeypatch.setattr("bridge.state.redis._TIDY_EVERY", LONG)
    await state.open_mailbox("k", LONG)
    await asyncio.gather(*(state.post("k", b"x") for _ in range(MAILBOX_CAPACITY)))
    async with aclosing(state.letters("k")) as letters:
        for _ in range(MAILBOX_CAPACITY):
            await anext(letters)
        assert await state.post("k", b"later")
        assert await anext(letters) == b"later"


async def test_a_cancelled_read_leaves_no_reply_for_the_next_caller(state):
    await asyncio.gather(*(state.put(str(n), b"%d" % n, LONG) for n in range(100)))
    reads = [asyncio.ensure_future(state.get(str(n))) for n in range(100)]
    await asyncio.sleep(0)
    for read in reads[::2]:
        read.cancel()
    assert await asyncio.gather(*reads[1::2]) == [b"%d" % n for n in range(1, 100, 2)]
    assert await state.get("0") == b"0"


async def test_redis_is_unavailable_while_down_and_works_again_after(monkeypatch):
    async with RedisServer() as server, opened(server.url) as state:
        await state.put("k", b"v", LONG)
        await server.stop()
        with monkeypatch.context() as patch, pytest.raises(Unavailable):  # noqa: PT012
            patch.setattr("bridge.state.pipeline.PATIENCE", 0.1)
            await state.get("k")
        await server.start()
        assert await state.get("k") is None
