"""What the client writes to disk: a synced folder and a backup."""

import subprocess

import pytest

import skilldesk
from support import BINARY, PATIENCE, typed, write_skill


def test_a_folder_follows_the_catalog_and_keeps_what_others_wrote(desk, admin, tmp_path):
    path = write_skill(tmp_path / "skills", "end-of-day", "Mine.")
    with desk.subscribe(manual_ack=True) as skills, skills.sync(path) as folder:
        first = typed(next(folder))
        assert first.acked
        assert "hedge" in first.written
        assert [(problem.name, problem.kind) for problem in first.problems] == [("end-of-day", "clash")]
        (path / "hedge/notes").write_text("Mine.")
        revoked = admin.revoke("hedge", reason="wrong")
        (kept,) = typed(next(one for one in folder if one.revision >= revoked.revision)).set_aside
        tally = admin.confirmations(revoked.revision, timeout=PATIENCE, on_confirmed=(told := []).append)
        assert (sorted(copy.kind for copy in told), tally.unconfirmed) == (["folder", "subscription"], ())
    assert ((path / "hedge").exists(), (kept.path / "notes").read_text()) == (False, "Mine.")


def test_a_folder_is_locked_until_it_is_closed(desk, tmp_path):
    with desk.subscribe(manual_ack=True) as skills:
        with skills.sync(tmp_path / "skills") as folder:
            next(folder)
            with pytest.raises(skilldesk.Error, match="sync"):
                skills.sync(tmp_path / "skills")
        folder = skills.sync(tmp_path / "skills")
        assert next(folder).written == ()
    assert list(folder) == []


async def test_a_folder_is_synced_from_asyncio(server, tmp_path):
    desk = skilldesk.AsyncClient(server.url).desk("fx")
    async with desk.subscribe(manual_ack=True) as skills, skills.sync(tmp_path / "skills") as folder:
        await desk.create("roll", "Rolls.", "Body.", reason="learnt")
        async for one in folder:
            if "roll" in one.written:
                break
    assert "Body." in (tmp_path / "skills/roll/SKILL.md").read_text()


def test_a_restored_backup_is_on_hold_until_it_is_resumed(server, desk, admin, tmp_path):
    written = desk.create("roll", "Rolls.", "Body.", reason="learnt")
    assert admin.backup(tmp_path / "backup") == written.revision
    with pytest.raises(skilldesk.PathError):
        admin.backup(tmp_path / "absent/backup")
    server.stop()
    (server.folder / "data").rename(tmp_path / "lost")
    subprocess.run([BINARY, "restore", tmp_path / "backup", "--data", server.folder / "data"], check=True)
    server.start()
    assert "on-hold" in [warning.code for warning in admin.status().warnings]
    assert admin.resume(reason="checked").outcome == "applied"
    assert desk.subscribe().load("roll").body == "Body."
