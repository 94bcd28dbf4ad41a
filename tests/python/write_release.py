"""Writes tests/released/VERSION with a debug build: its protos and flags, its data, and what it answers from that.

test_released.py and `buf breaking` hold every later build to it. Once VERSION is out, its folder never changes.
"""

import argparse
import io
import json
import lzma
import re
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import database
import help_pages
import tour
from answers import answer
from conftest import BINARY, ROOT, Firm
from google.protobuf import descriptor_pb2, message_factory
from terminal import Terminal, until

# From this many acks of one revision on, they are stored in buckets.
CROWD = 64


class Release:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder, self.scratch = folder, scratch
        image = subprocess.check_output(["buf", "build", "--exclude-source-info", "--output=-"], cwd=ROOT)
        self.save("protos.binpb", image)
        self.messages = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(image).file)

    def save(self, name: str, content: bytes) -> None:
        # A cache or a folder is stored with its absolute path. A root must not be, since the tests move the store.
        roots = (str(self.scratch / firm / root) for firm in ("sled", "postgres") for root in ("workspace", "more"))
        for private in (*roots, str(ROOT), "xyzzy"):
            assert private.encode() not in content, f"{name} has {private} in it"
        (self.folder / name).write_bytes(lzma.compress(content) if name.endswith(".xz") else content)

    def save_json(self, name: str, value: dict[str, Any]) -> None:
        """With a line for each key."""
        lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(item)}" for key, item in value.items())
        self.save(name, f"{{\n{lines}\n}}\n".encode())

    def save_folders(self, name: str, firm: Firm, *folders: str) -> None:
        def unowned(entry: tarfile.TarInfo) -> tarfile.TarInfo:
            entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
            return entry

        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as tar:
            for folder in folders:
                tar.add(firm.folder / folder, folder, filter=unowned)
        self.save(f"{name}.tar.xz", packed.getvalue())

    def backup(self, terminal: Terminal) -> list[Any]:
        """Takes a backup into the file `backup`, and gives its parts."""
        terminal.ask("backup backup")
        parts, file = [], io.BytesIO((terminal.firm.folder / "backup").read_bytes())
        file.readline()
        while length := int.from_bytes(file.read(4), "big"):
            parts.append(self.messages["skilldesk.store.v1.BackupPart"].FromString(file.read(length)))
        return parts

    def crowd(self, terminal: Terminal) -> None:
        """Has enough subscribers confirm one change together."""
        terminal.ask("desk set --desk=crowd --declare --allow=margin")
        # Enough for the desk's use of its daily quota to be stored.
        terminal.ask("traces add - --desk=crowd", stdin=b'{"tools": ["get_quote"]}\n' * 1100)
        watches = [terminal.start(f"watch --desk=crowd --id={number} --no-cache") for number in range(CROWD)]
        for attempt in range(10):
            assert all(watch.stdout.readline() for watch in watches)
            revision = terminal.ask(f"overlay set margin --desk=crowd --note='Change {attempt}.'")[0]["revision"]

            # Not by `audit`, which would have the acks so far stored without the rest.
            def all_have_acked(revision: int = revision) -> bool:
                subscribers = terminal.ask("status --desk=crowd")[0]["subscribers"]
                return sum(one["acked_revision"] == revision for one in subscribers) == CROWD

            until(all_have_acked, "the acks")
            if any(part.side.table == ord("f") and part.side.key[0] == 1 for part in self.backup(terminal)):
                break
        else:
            raise AssertionError("the acks were never stored together")
        for watch in watches:
            watch.terminate()
        assert not any(watch.wait() for watch in watches)

    def sled(self, terminal: Terminal) -> None:
        firm = terminal.firm
        tokens = tour.take(terminal, "--data=data")
        self.crowd(terminal)
        fold(terminal)
        terminal.ask("sync synced --desk=rates --id=mirror --once --cache=released-cache")
        parts = self.backup(terminal)
        self.check_rows(parts)
        self.save("backup.xz", (firm.folder / "backup").read_bytes())
        self.save_json("sled.json", facts(terminal, tokens) | {"exports": exports(terminal)})
        self.save_folders("evidence", firm, "evidence")
        firm.stop()
        self.save_folders("sled", firm, "data")
        self.save_folders("roots", firm, "workspace", "more", "tools.json")
        self.save_folders("synced", firm, "synced")

        # With the server gone, a run leaves its events in the cache.
        run = f"{tour.RUN} --tools=tools.json --report-payloads"
        offline = {"watch": terminal.first_line("watch --desk=rates --cache=released-cache")}
        offline |= {"command": run, "run": terminal.ask(f"{run} --cache=released-cache")[0]}
        self.save_json("cache.json", offline | {"server": firm.env["SKILLDESK_SERVER"]})
        self.save_folders("cache", firm, "released-cache")

    def check_rows(self, parts: list[Any]) -> None:
        records = [self.messages["skilldesk.store.v1.Record"].FromString(part.record) for part in parts if part.record]
        kinds = {field.name for field in self.messages["skilldesk.store.v1.Row"].DESCRIPTOR.fields}
        # Only 0.1.0 wrote these, and its folder has them.
        kinds.remove("proposal")
        missing = kinds - {row.WhichOneof("thing") for record in records for row in record.rows}
        assert not missing, f"tour.py writes no row of {missing}"
        assert any(record.commits for record in records)

    def postgres(self, terminal: Terminal, url: str) -> None:
        tokens = tour.take(terminal, f"--store={url}")
        self.crowd(terminal)
        self.save_json("postgres.json", facts(terminal, tokens))
        # While it runs, since a replica that stops takes its own row away.
        self.save("postgres.sql.xz", database.dump(url).encode())
        listed = "".join(re.findall(r"^\| `t.*", (ROOT / "docs/storage.md").read_text(), re.MULTILINE))
        # Vectors are left out, since the server asks for them again if they are gone.
        tables = set(re.findall(r"`t(\w)`", listed)) - {"y"}
        missing = tables - set(database.sql(url, "SELECT chr(kind) FROM skilldesk_side").split())
        assert tables and not missing, f"tour.py writes nothing to the side tables {missing}"


def fold(terminal: Terminal) -> None:
    """Writes until all so far is in sled's blocks, and then leaves frames that add, replace and delete."""
    data, traces = terminal.firm.folder / "data", b'{"tools": ["get_quote"]}\n' * 10
    terminal.ask("traces add - --desk=equities", stdin=traces)
    for _ in range(20):
        terminal.ask("traces add - --desk=crowd", stdin=traces)
    assert (data / "sled/seal").exists(), "the index was not folded; this needs a debug build"
    terminal.ask("traces clear --desk=equities --yes")
    terminal.ask("overlay set end-of-day --firm --note='Report by 17:30.'")


def exports(terminal: Terminal) -> dict[str, Any]:
    """Writes evidence into the folder `evidence`. Gives the commands that check it, with what they print."""
    key = terminal.ask("audit --public-key")[0]["public_key"]
    (terminal.firm.folder / "evidence").mkdir()
    terminal.ask("audit --export=evidence/all")
    terminal.ask("audit --export=evidence/fx --desk=fx")
    checks = (f"verify evidence/{name} --public-key={key}" for name in ("all", "fx"))
    # The sentences are for people, and a later release may reword them.
    sentences = ("proves", "does_not_prove", "forks")
    return {check: [{k: v for k, v in terminal.ask(check)[0].items() if k not in sentences}] for check in checks}


def facts(terminal: Terminal, tokens: dict[str, str]) -> dict[str, Any]:
    verified = terminal.ask("audit --verify")[0]
    last = verified["revision"]
    questions = [
        *tour.READS,
        *(f"list --desk={desk}" for desk in ("rates", "equities")),
        *(f"list --desk={desk} --at={at}" for desk in ("fx", "equities") for at in (last // 3, 2 * last // 3, last)),
        *(f"desk show --desk={desk}" for desk in ("credit", "equities")),
        "explain hedge --desk=equities",
        "audit --desk=crowd --limit=1000",
        "traces list --desk=equities",
        "diff roll --desk=fx --from=0",
        "diff hedge --from=0",
        "show hedge --desk=fx",
        "show hedge --desk=fx --at=1 --file=SKILL.md",
        "show pre-trade-checks --desk=fx --file=scripts/notional.sh",
        "show settle --desk=fx --file=assets/bytes.bin",
        "show basis --desk=fx --file=SKILL.md",
        "show roll --desk=fx --file=scripts/size.sh",
        "show price --desk=rates --file=skill.toml",
        "agent show fixing --desk=fx --file=SKILL.md",
        *(line for line, _ in terminal.transcript if line.startswith("review show")),
    ]
    return {
        "revision": last,
        "head": verified["head"],
        "checkpoint": terminal.ask("audit --checkpoint")[0]["checkpoint"],
        "public_key": terminal.ask("audit --public-key")[0]["public_key"],
        "tokens": {"live": tokens["fx"], "revoked": tokens["lost"]},
        "subscribers": terminal.firm.subscribers(),
        "retried": [tour.RETRIED, dict(terminal.transcript)[tour.RETRIED]],
    } | {f"? {question}": answer(terminal, question) for question in questions}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="write over the folder of a version that is not out yet")
    version = subprocess.check_output([BINARY, "--version"], text=True).split()[1]
    target = ROOT / "tests/released" / version
    if not parser.parse_args().replace and target.exists():
        parser.error(f"{target} is there already; if {version} is not out yet, give --replace")
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory())).resolve()
        postgres = cleanup.enter_context(database.running())
        (scratch / version).mkdir()
        release = Release(scratch / version, scratch)
        release.save_json("flags.json", help_pages.flags())
        release.sled(Terminal(Firm(scratch / "sled", cleanup)))
        release.postgres(Terminal(Firm(scratch / "postgres", cleanup)), postgres.create())
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(release.folder, target)
    print(f"wrote {target}")


if __name__ == "__main__":
    main()
