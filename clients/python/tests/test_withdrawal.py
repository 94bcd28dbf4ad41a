"""The copies that a revocation waits for: their tallies, write-offs, and the ways to leave none behind."""

import socket
from datetime import timedelta

import pytest

import skilldesk
from skilldesk import Scope
from support import PATIENCE, typed, until, write_skill


def sync_once(desk, path):
    with desk.subscribe(id="syncer", manual_ack=True) as skills, skills.sync(path) as folder:
        return next(folder)


def skills_in(path):
    return sorted(manifest.parent.name for manifest in path.glob("*/SKILL.md"))


def test_a_stopped_folder_is_unconfirmed_until_it_is_synced_again(desk, admin, tmp_path):
    sync_once(desk, tmp_path / "skills")
    revision = admin.revoke("hedge", reason="wrong").revision
    (copy,) = typed(admin.confirmations(revision, timeout=PATIENCE)).unconfirmed
    assert (copy.kind, copy.subscriber, copy.stopped, copy.expires) == ("folder", "syncer", True, None)
    assert (copy.host, copy.path) == (socket.gethostname(), str(tmp_path / "skills"))
    assert typed(admin.revocations()) == (
        skilldesk.Revocation(
            name="hedge",
            content_digest=None,
            revision=revision,
            confirmed_count=0,
            unconfirmed_count=1,
            written_off_count=0,
        ),
    )
    assert "hedge" in sync_once(desk, tmp_path / "skills").removed
    assert admin.confirmations(revision, timeout=PATIENCE) == skilldesk.Confirmations(confirmed_count=1, unconfirmed=())


def test_absent_copies_are_listed_and_written_off(server, admin, tmp_path):
    admin.update_settings(Scope.desk("fx"), group="macro")
    for name in ("fx", "rates", "credit"):
        sync_once(skilldesk.Client(server.url).desk(name), tmp_path / name)
    credit, fx, rates = typed(admin.absent_copies())
    assert (admin.absent_copies(desk="rates"), admin.absent_copies(group="macro")) == ((rates,), (fx,))

    for which in ({}, {"ids": ["unknown"]}, {"ids": [], "desk": "fx"}, {"host": "", "desk": "fx"}):
        with pytest.raises(skilldesk.InvalidError):
            admin.write_off(**which, reason="gone")
    for which in ({"host": "elsewhere"}, {"absent_for": timedelta(days=1)}):
        assert admin.write_off(**which, reason="gone").outcome == "unchanged"
    assert admin.absent_copies() == (credit, fx, rates)

    admin.write_off([fx.id], reason="gone")
    admin.write_off(desk="rates", host=rates.host, absent_for=0, reason="gone")
    assert admin.absent_copies() == (credit,)
    admin.write_off(all=True, reason="gone")
    assert admin.absent_copies() == ()


def test_a_folder_that_differs_is_shown(desk, admin, tmp_path):
    with desk.subscribe(manual_ack=True) as skills, skills.sync(write_skill(tmp_path / "skills", "hedge")) as folder:
        next(folder)
        assert until(
            lambda: [one.differences for one in typed(admin.subscribers()).subscribers if one.differences]
        ) == [("hedge",)]
    assert [one.differences for one in typed(admin.absent_copies())] == [("hedge",)]


def test_a_subscription_that_is_closed_while_it_names_a_new_folder_still_says_goodbye(desk, admin, tmp_path):
    for number in range(30):
        with desk.subscribe() as skills, skills.sync(tmp_path / str(number)):
            skills.catalog()
    assert [copy for copy in admin.absent_copies() if copy.kind == "subscription"] == []


def test_remove_all_leaves_only_what_others_wrote(desk, admin, tmp_path):
    path = write_skill(tmp_path / "skills", "mine")
    with desk.subscribe(manual_ack=True) as skills, skills.sync(path) as folder:
        written = next(folder).written
        removal = typed(folder.remove_all())
        assert (removal.acked, sorted(removal.removed), skills_in(path)) == (True, list(written), ["mine"])
        assert list(folder) == []
        with pytest.raises(skilldesk.ClosedError):
            folder.remove_all()
        assert skills.load("hedge")
    assert admin.absent_copies() == ()


def test_remove_all_works_after_the_passes_have_failed(desk, admin, tmp_path):
    with desk.subscribe(manual_ack=True) as skills, skills.sync(tmp_path / "skills") as folder:
        next(folder)
        admin.retire("fx", reason="closed")
        with pytest.raises(skilldesk.PermissionDeniedError):
            list(folder)
        assert list(folder) == []
        assert "hedge" in folder.remove_all().removed
    assert skills_in(tmp_path / "skills") == []


async def test_asyncio_tallies_writes_off_and_removes(server, tmp_path):
    client = skilldesk.AsyncClient(server.url)
    desk, admin = client.desk("fx"), client.admin()
    options = {"manual_ack": True, "cache": tmp_path / "cache", "max_age_after_close": timedelta(days=1)}
    async with desk.subscribe(**options) as skills, skills.sync(tmp_path / "skills") as folder:
        await folder.next()
        assert "hedge" in (await folder.remove_all()).removed
    await admin.revoke("hedge", reason="wrong")
    (cache,) = await admin.absent_copies()
    assert (cache.kind, [one.unconfirmed_count for one in await admin.revocations()]) == ("cache", [1])
    await admin.write_off([cache.id], reason="gone")
    assert [one.unconfirmed_count for one in await admin.revocations()] == [0]


@pytest.mark.parametrize(
    ("options", "hours"),
    [({}, 1), ({"max_age": timedelta(days=2)}, 48), ({"max_age": timedelta(days=2), "max_age_after_close": 7200}, 2)],
)
def test_a_closed_cache_is_waited_for_as_long_as_it_may_be_started_from(desk, admin, tmp_path, options, hours):
    desk.subscribe(cache=tmp_path / "cache", **options).close()
    (cache,) = typed(admin.absent_copies())
    assert round((cache.expires - cache.last_contact) / timedelta(hours=1)) == hours


def test_a_cache_that_expired_at_its_close_starts_nothing(server, desk, tmp_path):
    desk.subscribe(cache=tmp_path / "cache", max_age_after_close=0).close()
    server.stop()
    with pytest.raises(skilldesk.UnavailableError):
        skilldesk.Client(server.url, timeout=0.2).desk("fx").subscribe(cache=tmp_path / "cache")


def test_a_copy_past_the_desks_limit_is_refused(serve):
    desk = skilldesk.Client(serve("--max-copies=2").url).desk("fx")
    with desk.subscribe(), desk.subscribe(), pytest.raises(skilldesk.LimitError, match="write off") as refused:
        desk.subscribe()
    assert refused.value.reason == "TOO_MANY_COPIES"
