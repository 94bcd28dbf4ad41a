"""A grpcio client that is generated from proto/ follows a watch, with no code of ours."""

import hashlib
import queue
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import grpc
import pytest


@pytest.fixture(scope="module")
def stubs(tmp_path_factory):
    proto, out = Path(__file__).resolve().parents[2] / "proto", tmp_path_factory.mktemp("stubs")
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{proto}"]
    subprocess.run([*protoc, f"--python_out={out}", f"--grpc_python_out={out}", *proto.rglob("*.proto")], check=True)
    # So that an installed package of the same name does not win.
    (out / "skilldesk/__init__.py").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(out)
        yield import_module("skilldesk.v1.desk_pb2"), import_module("skilldesk.v1.desk_pb2_grpc")


@pytest.fixture
def pb(stubs):
    return stubs[0]


@pytest.fixture
def desk(stubs, firm):
    with grpc.insecure_channel(firm.env["SKILLDESK_SERVER"].removeprefix("http://")) as channel:
        yield stubs[1].DeskServiceStub(channel)


class Watch:
    def __init__(self, pb, desk, cursor=""):
        self.pb, self.requests = pb, queue.SimpleQueue()
        self.send(start={"desk": "fx", "subscriber_id": "python", "cursor": cursor})
        self.responses = desk.Watch(iter(self.requests.get, None))

    def send(self, **request):
        self.requests.put(self.pb.WatchRequest(**request))

    def update(self):
        """The next update, with its chunks merged."""
        whole = self.pb.Update()
        while not whole.last:
            whole.MergeFrom(next(self.responses).update)
        return whole

    def leave(self):
        self.send(goodbye={})
        assert not any(response.HasField("update") for response in self.responses)
        self.requests.put(None)


def names(entries):
    return sorted(entry.name for entry in entries)


def test_a_watch_gives_a_snapshot_then_changes_and_resumes_from_its_cursor(firm, pb, desk):
    watch = Watch(pb, desk)
    first = watch.update()
    assert first.snapshot
    assert {"hedge", "curve-check"} <= set(names(first.upserted))

    firm.write({"roll/SKILL.md": "---\nname: roll\ndescription: Rolls.\n---\nRoll it.\n"})
    second = watch.update()
    assert (second.snapshot, names(second.upserted)) == (False, ["roll"])
    assert second.revision > first.revision
    watch.leave()

    firm.run("overlay", "set", "roll", "--desk", "fx", "--description", "Rolls early.")
    watch = Watch(pb, desk, second.cursor)
    missed = watch.update()
    assert (missed.snapshot, [entry.description for entry in missed.upserted]) == (False, ["Rolls early."])
    watch.leave()
    assert firm.subscribers() == []


def test_a_revocation_waits_for_the_ack(firm, pb, desk):
    watch = Watch(pb, desk)
    watch.send(ack={"cursor": watch.update().cursor})
    revoking = firm.spawn("revoke", "hedge", "--wait=100s", "--reason", "a test")
    update = watch.update()
    assert (update.urgent, names(update.hidden)) == (True, ["hedge"])
    assert [one["lagging"] for one in firm.json("status")["subscribers"]] == [True]
    assert revoking.poll() is None

    watch.send(ack={"cursor": update.cursor})
    assert revoking.wait() == 0
    with pytest.raises(grpc.RpcError, match="revoked"):
        desk.GetSkill(pb.GetSkillRequest(desk="fx", name="hedge"))
    watch.leave()


def test_a_client_that_names_no_copy_is_waited_for_after_its_goodbye(firm, pb, desk):
    watch = Watch(pb, desk)
    watch.send(ack={"cursor": watch.update().cursor})
    watch.leave()
    assert [(one["id"], one["kind"]) for one in firm.json("status")["absent"]] == [("python", "unnamed")]
    assert firm.spawn("revoke", "hedge", "--wait=100s").wait() == 1

    watch = Watch(pb, desk)
    watch.send(ack={"cursor": watch.update().cursor})
    watch.leave()
    assert firm.json("revoke", "hedge", "--wait=100s")["confirmed_count"] == 1


def test_a_skill_and_its_files_are_read_at_a_cursor(pb, desk):
    loaded = desk.GetSkill(pb.GetSkillRequest(desk="fx", name="pre-trade-checks"))
    assert [file.path for file in loaded.skill.files] == ["SKILL.md", "scripts/notional.sh"]
    for file in loaded.skill.files:
        request = pb.ReadFileRequest(desk="fx", name="pre-trade-checks", path=file.path)
        request.read.at_cursor = loaded.cursor
        assert hashlib.sha256(b"".join(piece.data for piece in desk.ReadFile(request))).hexdigest() == file.digest
