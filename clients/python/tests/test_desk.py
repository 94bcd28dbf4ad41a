"""A desk's reads and writes, its values and errors, and the client's settings."""

import copy
import dataclasses
import pickle
import subprocess
from datetime import timedelta

import pytest

import skilldesk
from support import BINARY, names, typed


def test_a_catalog_lists_usable_and_hidden_skills(desk):
    catalog = typed(desk.catalog())
    assert names(catalog.skills) == ["earnings-screen", "end-of-day", "hedge", "pre-trade-checks", "curve-check"]
    assert [(one.name, one.reason) for one in catalog.hidden] == [("venue-status", "needs")]
    assert catalog.get("End Of Day").manifest.tags == ("operations",)
    assert catalog.get("absent") is None


def test_host_facts_stand_in_for_this_machine(server):
    host = skilldesk.HostFacts(programs={"curl"}, variables=["VENUE_STATUS_URL"])
    entry = typed(skilldesk.Client(server.url, host=host).desk("fx").catalog()).get("venue-status")
    assert skilldesk.Need(kind="program", any_of=("curl",)) in entry.manifest.needs


def test_skills_are_loaded_searched_and_explained(desk, workspace):
    skill = typed(desk.load("pre-trade-checks"))
    assert skill.supporting_files == ("scripts/notional.sh",)
    assert "<file>scripts/notional.sh</file>" in skill.render()
    assert "(1 more not listed)" in skill.render(max_files=0)
    script = workspace / "shared/skills/installed/pre-trade-checks/scripts/notional.sh"
    assert desk.read_file(skill.name, "scripts/notional.sh") == script.read_bytes()
    assert [hit.entry.name for hit in typed(desk.search("earnings", limit=1))] == ["earnings-screen"]
    assert [one.standing for one in typed(desk.explain("hedge")).candidates] == ["winner", "shadowed"]


@pytest.mark.parametrize("format", ["index", "xml", "agentskills", "full"])
def test_a_prompt_is_what_the_command_line_prints(server, desk, format):
    command = [BINARY, "prompt", "--server", server.url, "--desk", "fx", "--format", format, "--budget", "900"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert desk.prompt(format=format, budget=900).strip() == printed.strip()


def test_a_desk_writes_its_own_skills(desk):
    made = typed(desk.create("roll", "Rolls.", "Check the spread.", reason="learnt", request_id="one"))
    assert desk.create("roll", "Rolls.", "Check the spread.", reason="learnt", request_id="one") == made
    desk.patch("roll", "spread", "basis", reason="better", expect=made.content_digest)
    with pytest.raises(skilldesk.ConflictError) as refused:
        desk.patch("roll", "basis", "spread", reason="late", expect=made.content_digest)
    assert refused.value.reason == "DIGEST_MISMATCH"

    desk.put_file("roll", "run.sh", "écho", executable=True, reason="script")
    assert desk.read_own_file("roll", "run.sh") == "écho".encode()
    assert [file.path for file in desk.load_own("roll").files if file.executable] == ["run.sh"]
    desk.delete_file("roll", "run.sh", reason="unused")
    desk.archive("roll", reason="done")
    assert [own.standing for own in typed(desk.own_skills())] == ["archived"]
    desk.restore("roll", reason="again")
    assert desk.load("roll").body == "Check the basis."


def test_the_past_is_read_by_cursor_revision_or_time(desk, admin):
    made = desk.create("roll", "Rolls.", "First.", reason="learnt")
    desk.patch("roll", "First", "Second", reason="better")
    (time,) = (entry.time for entry in admin.audit().entries if entry.revision == made.revision)
    for past in desk.at_cursor(made.cursor), desk.as_of(made.revision), desk.as_of(time):
        assert past.load("roll").body == "First."
    assert desk.as_of(time.astimezone().replace(tzinfo=None)).catalog().revision == made.revision


def test_values_are_frozen_comparable_and_printable(desk):
    skill = desk.load("hedge")
    assert {skill, desk.load("hedge"), pickle.loads(pickle.dumps(skill))} == {skill}
    assert "name='hedge'" in repr(skill)
    assert copy.deepcopy(skill).render() == skill.render()
    with pytest.raises(dataclasses.FrozenInstanceError):
        skill.body = ""
    with pytest.raises(skilldesk.InvalidError, match="LoadedSkill that skilldesk returned"):
        dataclasses.replace(skill, body="").render()


def test_errors_have_a_class_a_reason_and_metadata(desk):
    with pytest.raises(skilldesk.NotFoundError, match="hedge"):
        desk.load("hedgy")
    with pytest.raises(skilldesk.SkillHiddenError):
        desk.load("venue-status")
    desk.create("roll", "Rolls.", "Twice. Twice.", reason="learnt")
    with pytest.raises(skilldesk.ConflictError) as refused:
        desk.patch("roll", "Twice", "Once", reason="shorter")
    error = pickle.loads(pickle.dumps(refused.value))
    assert (error.reason, error.metadata, error.transient) == ("PATCH_MISMATCH", {"matches": "2"}, False)


def test_a_server_that_is_down_is_a_transient_error(server, desk):
    server.stop()
    with pytest.raises(skilldesk.UnavailableError, match=server.address) as failed:
        desk.catalog()
    error = pickle.loads(pickle.dumps(failed.value))
    assert (error.reason, error.transient, str(error)) == ("UNREACHABLE", True, str(failed.value))


def test_bad_arguments_are_refused(server, desk):
    for bad in (
        lambda: skilldesk.Client("ftp://127.0.0.1"),
        lambda: skilldesk.Client(server.url, timeout=timedelta(seconds=-1)),
        lambda: skilldesk.Client(server.url, timeout=float("nan")),
        lambda: skilldesk.Client(server.url, cert="alone.crt"),
        lambda: skilldesk.Client(server.url).desk("No Desk"),
        lambda: desk.prompt(format="poem"),
        lambda: desk.prompt(budget=-1),
        lambda: desk.archive("roll", reason="done", expect="short"),
    ):
        with pytest.raises(skilldesk.InvalidError):
            bad()
    for bad in lambda: desk.load(7), lambda: desk.as_of("yesterday"), lambda: skilldesk.Local(deny="hedge"):
        with pytest.raises(TypeError):
            bad()


def test_the_environment_gives_the_server_the_token_and_the_certificates(serve, tmp_path, monkeypatch):
    def certificate(name, *flags):
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt", *flags]
        subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
        return tmp_path / f"{name}.crt", tmp_path / f"{name}.key"

    (ca, ca_key), (other_ca, _) = certificate("ca"), certificate("other")
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
    cert, key = certificate("leaf", "-CA", ca, "-CAkey", ca_key, *leaf)
    (tmp_path / "token").write_text(token := "t" * 40)
    tls = ["--tls-cert", cert, "--tls-key", key, "--tls-client-ca", ca]
    server = serve(*tls, "--admin-token-file", tmp_path / "token")
    settings = {"SERVER": f"https://{server.address}", "TOKEN": token, "CA": ca, "CERT": cert, "KEY": key}
    for name, value in settings.items():
        monkeypatch.setenv(f"SKILLDESK_{name}", str(value))

    assert skilldesk.Client().admin().status().authentication
    with pytest.raises(skilldesk.AuthenticationError):
        skilldesk.Client(token="").admin().status()
    with pytest.raises(skilldesk.TlsError):
        skilldesk.Client(ca=other_ca).admin().status()
