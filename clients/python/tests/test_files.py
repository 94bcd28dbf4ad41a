"""What the client writes to disk: a synced folder, a skill's folder and a backup."""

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


def test_a_folder_has_a_skill_as_written_unless_it_is_strict_and_one_for_people_only_if_asked(desk, admin, tmp_path):
    write_skill(tmp_path / "new", "guard", header="context: fork\n")
    write_skill(tmp_path / "new", "flatten", header="disable-model-invocation: true\n")
    admin.install(skilldesk.Bundle.skills(tmp_path / "new"))

    def synced(name, **options):
        with desk.subscribe(manual_ack=True) as skills, skills.sync(tmp_path / name, **options) as folder:
            return "flatten" in next(folder).written, "\ncontext:" in (tmp_path / name / "guard/SKILL.md").read_text()

    assert synced("plain") == (False, True)
    assert synced("strict", strict=True) == (False, False)
    assert synced("people", with_user_only=True) == (True, True)


def test_a_turn_gives_a_folder_of_a_skills_files_until_the_skill_is_revoked(desk, admin, tmp_path):
    (write_skill(tmp_path / "new", "size") / "size/size.sh").write_text("echo 5")
    admin.install(skilldesk.Bundle.skills(tmp_path / "new"))
    assert desk.turn().folder("size") is None
    assert skilldesk.Local(tmp_path / "new").turn().folder("size").samefile(tmp_path / "new/size")
    with desk.subscribe(cache=tmp_path / "cache") as skills:
        folder = skills.turn().folder("size")
        assert (folder / "size.sh").read_text() == "echo 5"
        assert admin.confirmations(admin.revoke("size").revision, timeout=PATIENCE).unconfirmed == ()
        assert not folder.exists()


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
