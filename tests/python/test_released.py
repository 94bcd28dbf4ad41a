"""What each release wrote, in tests/released, opens whole in this build. write_release.py adds a release."""

import hashlib
import json
import lzma
import os
import socket
import subprocess
import tarfile
from pathlib import Path

import database
import help_pages
import pytest
from answers import answer, differences
from terminal import Terminal, until

RELEASES = sorted(Path(__file__).parents[1].glob("released/*/"))
assert RELEASES, "tests/released is empty"


class Released:
    """One release's files, for a terminal whose roots are the ones that it had."""

    def __init__(self, folder, terminal):
        self.folder, self.terminal = folder, terminal
        (terminal.firm.folder / "workspace").rename(terminal.firm.folder / "unused")
        self.unpack("roots")
        # The flag with which `sync` writes skills in the form that this release did by default.
        self.sync_form = "--strict" if folder.name == "0.1.0" else ""

    def json(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def bytes(self, name):
        return lzma.decompress((self.folder / f"{name}.xz").read_bytes())

    def unpack(self, name):
        with tarfile.open(self.folder / f"{name}.tar.xz") as tar:
            tar.extractall(self.terminal.firm.folder, filter="data")

    def serve_sled(self):
        self.unpack("sled")
        self.terminal.serve("--data=data")

    def load_dump(self, postgres):
        url = postgres.create()
        database.sql(url, self.bytes("postgres.sql").decode())
        return url

    def unpack_cache(self):
        """Moves it to where the release would have kept it for the server that is now in use."""
        self.unpack("cache")
        firm = self.terminal.firm
        old, new = (
            f"rates-{hashlib.sha256(url.encode()).hexdigest()[:16]}"
            for url in (self.json("cache")["server"], firm.env["SKILLDESK_SERVER"])
        )
        (firm.folder / "cache").mkdir()
        cache = (firm.folder / "released-cache" / old).rename(firm.folder / "cache" / new)
        # Its id file must name its own inode and birth time, or it counts as copied. That file's time is the expiry.
        if (id_file := cache / "copy").exists():
            facts = id_file.stat()
            born = subprocess.check_output(["stat", "--format=%.9W", id_file], text=True).replace(".", "")
            id_file.write_text(f"{id_file.read_text().split()[0]} {facts.st_ino} {int(born)}\n")
            os.utime(id_file, ns=(facts.st_atime_ns, facts.st_mtime_ns))
        return cache


@pytest.fixture
def terminal(unstarted):
    return Terminal(unstarted)


def version(folder):
    return folder.name


@pytest.fixture(params=RELEASES, ids=version)
def released(request, terminal):
    return Released(request.param, terminal)


@pytest.fixture(scope="module")
def postgres():
    with database.running() as server:
        yield server


def assert_answers(terminal, facts, restored=False):
    found = []
    for question, old in facts.items():
        if not question.startswith("? "):
            continue
        new = answer(terminal, question[2:])
        # The server adds events of its own, such as a backup being read or a revocation's all-clear.
        if question.startswith("? audit"):
            old, new = ([line for line in it if line["kind"] in ("change", "load", "confirmed")] for it in (old, new))
        # The hold and its end are two more revisions.
        if restored and question.startswith("? audit"):
            new = [line for line in new if line["revision"] <= facts["revision"]]
        elif restored and question.startswith(("? list", "? inventory")) and "--at" not in question:
            old = [{key: value for key, value in old[0].items() if key not in ("revision", "cursor")}]
        found += differences(old, new, f"`{question[2:]}`")
    assert not found, "\n".join(found)
    # Of these, only swap went through review.
    own = {skill["name"]: skill["reviewed"] for skill in terminal.ask("agent list --desk=fx")[0]}
    assert (own["swap"], own["roll"]) == (True, False)
    assert_names_actors(terminal)
    assert terminal.call(f"audit --verify --head={facts['head']}").returncode == 0
    assert_gives_evidence(terminal, facts, restored)
    assert terminal.call("list --desk=fx", token=facts["tokens"]["live"]).returncode == 0
    assert terminal.call("list --desk=fx", token=facts["tokens"]["revoked"]).returncode == 1


def assert_gives_evidence(terminal, facts, restored):
    key, extends = terminal.ask("audit --public-key")[0]["public_key"], ""
    # Release 0.1.0 had no ledger, so its history is adopted into one. No backup has the signing key.
    has_ledger = "checkpoint" in facts
    if has_ledger and not restored:
        assert key == facts["public_key"]
        terminal.put({"checkpoint": facts["checkpoint"]})
        extends = "--extends=checkpoint"
    for folder, flags in [("all-evidence", ""), ("fx-evidence", "--desk=fx")]:
        terminal.ask(f"audit --export={folder} {flags} {extends}")
        (proven,) = terminal.ask(f"verify {folder} --public-key={key}")
        assert proven["confirmations"] >= 2 and proven["loads"] >= 1
        assert not proven["adopted"] if has_ledger else proven["adopted"] >= facts["revision"]


def assert_names_actors(terminal):
    """Release 0.1.0 stored neither who issued a token, which is derived from the log, nor an actor's name."""
    tokens = {token["name"]: token for token in terminal.ask("token list")[0]}
    # A desk's token counts as its desk, so its issuer is not derived.
    assert [tokens[name]["issued_by"] for name in ("macro", "audit", "publish", "lost")] == ["admin-token-file"] * 4
    fx = f"token:{tokens['fx']['id']}"
    changes = [line for line in terminal.ask("audit --limit=1000") if line.get("actor") == fx]
    assert len(changes) >= 4 and {change["actor_name"] for change in changes} == {"fx"}
    assert terminal.ask("audit --actor=fx") == terminal.ask(f"audit --actor={fx}") == changes


def assert_takes_a_write(terminal, facts, store, revision):
    """One that builds on a stored skill, and is there after a restart."""
    patch = "agent patch auction --desk=equities --old=closing --new=opening --reason=later"
    assert terminal.ask(patch)[0]["revision"] == revision
    terminal.firm.stop()
    terminal.serve(store)
    assert terminal.ask("show auction --desk=equities")[0]["body"] == "Join the opening auction."
    assert terminal.ask(f"audit --verify --head={facts['head']}")[0]["revision"] == revision


def files(folder):
    """Each file's bytes and execute bit, without the record."""
    paths = (path for path in folder.rglob("*") if path.is_file() and "..skilldesk" not in path.parts)
    return {str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mode & 0o100) for path in paths}


def test_a_sled_folder_opens_whole(released, terminal):
    facts = released.json("sled")
    released.serve_sled()
    assert_answers(terminal, facts)
    assert terminal.firm.subscribers() == facts["subscribers"]
    assert_takes_a_write(terminal, facts, "--data=data", facts["revision"] + 1)


def test_a_postgresql_store_opens_whole(released, terminal, postgres):
    facts, store = released.json("postgres"), f"--store={released.load_dump(postgres)}"
    terminal.serve(store)
    assert_answers(terminal, facts)
    assert terminal.firm.subscribers() == facts["subscribers"]
    assert_takes_a_write(terminal, facts, store, facts["revision"] + 1)
    # A replica of 0.1.0 that was cut off during the upgrade may come back, and would list an ack like this.
    with pytest.raises(AssertionError, match="has a ledger"):
        database.sql(store.removeprefix("--store="), "INSERT INTO skilldesk_side VALUES (ascii('t'), 'key', '')")


@pytest.mark.parametrize("released", RELEASES[:1], indirect=True, ids=version)
def test_tables_are_not_migrated_under_a_running_replica(released, terminal, postgres):
    url = released.load_dump(postgres)
    keep_alive = "UPDATE skilldesk_side SET value = int8send((random() * 1e15)::bigint) WHERE kind = ascii('p')"
    replica = subprocess.Popen(["psql", "-Xq", url], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
    terminal.firm.cleanup.callback(replica.wait)
    terminal.firm.cleanup.callback(replica.kill)
    read = "SELECT value FROM skilldesk_side WHERE kind = ascii('p')"
    dumped = database.sql(url, read)
    replica.stdin.write(f"{keep_alive} \\watch 0.1\n")
    replica.stdin.close()
    until(lambda: database.sql(url, read) != dumped, "the keep-alives")
    refused = terminal.call(f"serve --store={url} --listen=127.0.0.1:0")
    assert refused.returncode == 1 and b"stop every old replica" in refused.stderr
    assert database.sql(url, "SELECT max(version) FROM skilldesk_migrations").strip() == "1"


@pytest.mark.parametrize("kind", ["sled", "postgres"])
def test_a_backup_restores_whole(released, terminal, postgres, kind):
    facts, store = released.json("sled"), "--data=data" if kind == "sled" else f"--store={postgres.create()}"
    terminal.ask(f"restore - {store}", stdin=released.bytes("backup"))
    terminal.serve(store)
    resumed = terminal.ask("resume")[0]["revision"]
    assert_answers(terminal, facts, restored=True)
    assert terminal.firm.subscribers() == facts["subscribers"]
    assert_takes_a_write(terminal, facts, store, resumed + 1)


@pytest.mark.parametrize("released", [one for one in RELEASES if one.name != "0.1.0"], indirect=True, ids=version)
def test_exported_evidence_still_verifies(released, terminal):
    released.unpack("evidence")
    exports = released.json("sled")["exports"]
    assert len(exports) == 2
    assert differences(exports, {check: terminal.ask(check) for check in exports}) == []


def test_a_request_is_not_applied_again_after_an_upgrade(released, terminal, postgres):
    url, (request, first) = released.load_dump(postgres), released.json("postgres")["retried"]
    # A request id is kept for a day or two, under its day, so the upgrade is made to be today.
    today = "int8send(floor(extract(epoch FROM now()) / 86400)::bigint)"
    database.sql(url, f"UPDATE skilldesk_side SET key = {today} || substring(key FROM 9) WHERE kind = ascii('r')")
    terminal.serve(f"--store={url}")
    assert differences(first, terminal.ask(request)) == []


def in_any_order(folder):
    """Release 0.1.0 put the desk's note below the instructions, which then had no heading."""

    def lines(text):
        return sorted(line for line in text.splitlines() if line not in (b"", b"## Instructions"))

    return {name: (lines(text) if name.endswith("/SKILL.md") else text, mode) for name, (text, mode) in folder.items()}


def test_a_cache_serves_with_no_coordinator(released, terminal):
    facts, firm = released.json("cache"), terminal.firm
    released.unpack("synced")
    whole = files(firm.folder / "synced")
    # With no coordinator a sync only repairs, so every byte of every skill has to come from the cache.
    for name in whole:
        (firm.folder / "synced" / name).write_bytes(b"Damaged.")
        (firm.folder / "synced" / name).chmod(0o644)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        firm.env["SKILLDESK_SERVER"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        released.unpack_cache()
        assert differences(facts["watch"], terminal.first_line("watch --desk=rates")) == []
        ran = terminal.ask(facts["command"])[0]
        assert differences(facts["run"], ran | {"run_id": facts["run"]["run_id"]}) == []
        repaired = terminal.first_line(f"sync synced --desk=rates {released.sync_form}")
    assert (repaired["stale"], repaired["problems"]) == (True, [])
    assert repaired["written"] == sorted({Path(name).parts[0] for name in whole})
    assert in_any_order(files(firm.folder / "synced")) == in_any_order(whole)


def test_the_events_that_wait_in_a_cache_are_sent(released, terminal):
    run = released.json("cache")["run"]
    released.serve_sled()
    waiting, events = released.unpack_cache() / "events", f"events --run={run['run_id']}"
    assert any(waiting.iterdir())
    assert terminal.ask(events) == []
    terminal.start("watch --desk=rates")
    until(lambda: terminal.ask(f"{events} --kind=run-end"), "the run's end to be reported")
    assert run["output"] in [event["output"] for event in terminal.ask(events)]


def test_a_synced_folder_is_taken_up_where_it_was_left(released, terminal):
    released.serve_sled()
    released.unpack("synced")
    folder, sync = terminal.firm.folder / "synced", "sync synced --desk=rates --once"
    before = files(folder)
    assert terminal.call("sync synced --desk=fx --once").returncode == 1
    terminal.ask(f"{sync} {released.sync_form}")
    assert in_any_order(files(folder)) == in_any_order(before)
    assert terminal.ask(sync)[0]["set_aside"] == []
    # Only what the record owns is replaced or deleted. Anything else would be a clash, or be set aside.
    terminal.ask("overlay set hedge --desk=rates --note='After the upgrade.'")
    terminal.ask("revoke settle")
    done = terminal.ask(sync)[0]
    assert (done["written"], done["removed"], done["set_aside"]) == (["hedge"], ["settle"], [])
    assert "After the upgrade." in (folder / "hedge/SKILL.md").read_text()
    assert not (folder / "settle").exists()


def test_every_command_and_flag_is_still_there(released):
    old, new = (
        {f"{command} {flag}" for command, its in flags.items() for flag in its}
        for flags in (released.json("flags"), help_pages.flags())
    )
    assert "list --desk" in old
    assert old - new == set()
