"""Subscriptions, their updates and turns, blocking and in asyncio."""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import skilldesk
from support import PATIENCE, names, typed, until


@pytest.fixture
def async_desk(server):
    return skilldesk.AsyncClient(server.url).desk("fx")


def test_updates_begin_with_a_snapshot_and_end_at_close(desk):
    with desk.subscribe(id="one") as skills:
        updates = skills.updates()
        first = typed(next(updates))
        assert (skills.id, first.snapshot, first.upserted) == ("one", True, skills.catalog().skills)
        skills.desk.create("roll", "Rolls.", "Body.", reason="learnt")
        assert names(next(updates).upserted) == ["roll"]
        assert skills.turn_at(first).catalog().get("roll") is None
        with pytest.raises(skilldesk.WaitTimeoutError):
            updates.next(timeout=0)
    assert list(updates) == []
    with pytest.raises(skilldesk.ClosedError):
        skills.load("hedge")
    skills.close()


def test_a_turn_is_fixed_except_for_a_revocation(desk, admin):
    desk.create("roll", "Rolls.", "First.", reason="learnt")
    with desk.subscribe() as skills:
        turn = skills.turn()
        skills.wait_for(desk.patch("roll", "First", "Second", reason="better").revision)
        assert (turn.peek("roll").body, skills.load("roll").body) == ("First.", "Second.")
        skills.wait_for(admin.revoke("hedge", reason="wrong").revision, timeout=timedelta(seconds=PATIENCE))
        with pytest.raises(skilldesk.SkillHiddenError):
            turn.load("hedge")


def test_a_manual_ack_confirms_a_revocation(desk, admin):
    with desk.subscribe(id="one", manual_ack=True) as skills:
        updates = skills.updates()
        skills.ack(next(updates))
        revision = admin.revoke("hedge", reason="wrong").revision
        update = next(updates)
        assert typed(admin.confirmations(revision, timeout=0.05)).unconfirmed == (
            skilldesk.Awaited(desk="fx", id="one", connected=True),
        )
        skills.ack(update)
        assert admin.confirmations(revision, timeout=PATIENCE, on_confirmed=(told := []).append).confirmed_count == 1
        assert [one.id for one in told] == ["one"]


def test_closing_ends_the_waits_of_other_threads(desk):
    with ThreadPoolExecutor() as threads, desk.subscribe() as skills:
        updates = skills.updates()
        waiting, reading = threads.submit(skills.wait_for, 1000), threads.submit(list, updates)
        until(lambda: waiting.running() and reading.running())
        skills.close()
        assert isinstance(waiting.exception(PATIENCE), skilldesk.ClosedError)
        reading.result(PATIENCE)


def test_being_replaced_is_an_error_and_no_quiet_end(desk):
    with desk.subscribe(id="one") as first, desk.subscribe(id="one"), pytest.raises(skilldesk.ClosedError) as ended:
        list(first.updates())
    assert ended.value.reason == "SUBSCRIBER_REPLACED"


def test_a_subscription_lives_as_long_as_something_refers_to_it(desk, admin):
    turn, updates = desk.subscribe().turn(), desk.subscribe().updates()
    gc.collect()
    assert turn.load("hedge") and next(updates)
    del turn, updates
    until(lambda: not admin.subscribers().subscribers)


def test_a_disk_cache_serves_while_the_server_is_down(server, desk, tmp_path):
    with desk.subscribe(cache=tmp_path / "cache") as skills:
        hedge = skills.load("hedge")
    server.stop()
    with desk.subscribe(cache=tmp_path / "cache", max_age=timedelta(days=1)) as skills:
        assert skills.turn().stale
        assert skills.load("hedge") == hedge
    with pytest.raises(skilldesk.UnavailableError, match="too old"):
        skilldesk.Client(server.url, timeout=0.2).desk("fx").subscribe(cache=tmp_path / "cache", max_age=0.001)


def test_warnings_reach_logging(server, desk, caplog):
    with desk.subscribe():
        server.stop()
        record = until(lambda: [record for record in caplog.records if "reconnecting" in record.getMessage()])[0]
    assert (record.name, record.levelname) == ("skilldesk", "WARNING")


async def test_asyncio_follows_a_desk(async_desk):
    async with async_desk.subscribe() as skills:
        turn, seen = await skills.turn(), []
        assert "hedge" in await turn.prompt()
        async for update in skills.updates():
            seen.append(names(update.upserted))
            if update.snapshot:
                await skills.desk.create("roll", "Rolls.", "Body.", reason="learnt")
            else:
                await skills.close()
        assert seen[1:] == [["roll"]]


async def test_many_calls_share_one_loop(async_desk):
    skills = await asyncio.create_task(async_desk.subscribe())
    await skills.load("hedge")
    assert len(set(await asyncio.gather(*(skills.load("hedge") for _ in range(2000))))) == 1
    await skills.close()


def test_a_client_serves_one_loop_after_another(async_desk):
    assert len({asyncio.run(async_desk.catalog()) for _ in range(3)}) == 1


async def test_cancelling_a_task_cancels_its_call(silent):
    task = asyncio.create_task(skilldesk.AsyncClient(silent.url, timeout=10 * PATIENCE).desk("fx").subscribe())
    connection, _ = await asyncio.to_thread(silent.socket.accept)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    with connection:
        connection.settimeout(PATIENCE)
        while connection.recv(4096):
            pass


async def test_a_wait_that_is_cancelled_at_the_last_moment_loses_no_update(async_desk, desk):
    async with async_desk.subscribe() as skills:
        updates, witness = skills.updates(), skills.updates()
        await updates.next()
        await witness.next()
        waiting = updates.next()
        waiting.send(None)
        desk.create("roll", "Rolls.", "Body.", reason="learnt")
        await witness.next()
        with pytest.raises(asyncio.CancelledError):
            waiting.throw(asyncio.CancelledError())
        assert names((await updates.next(timeout=PATIENCE)).upserted) == ["roll"]
