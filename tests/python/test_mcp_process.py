"""`skilldesk mcp` as a process: what it writes, what it puts up with, and how it ends."""

import json
import re
from pathlib import Path
from subprocess import PIPE

import pytest

HEDGE = "skill://hedge/SKILL.md"


class Session:
    """A host that speaks in bare lines."""

    def __init__(self, firm, *flags):
        self.process = firm.spawn("mcp", "--desk", "fx", *flags, stdin=PIPE, stdout=PIPE, stderr=PIPE)

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, method, **params):
        self.write(json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}).encode())

    def wait_for(self, key, value):
        """Every line on the way must be JSON-RPC."""
        while True:
            message = json.loads(self.process.stdout.readline())
            assert message["jsonrpc"] == "2.0"
            if message.get(key) == value:
                return message

    def ask(self, method, **params):
        self.send(method, **params)
        return self.wait_for("id", method)

    def begin(self, version="2025-06-18"):
        host = {"name": "test", "version": "1"}
        agreed = self.ask("initialize", protocolVersion=version, capabilities={}, clientInfo=host)
        assert agreed["result"]["protocolVersion"] == version
        self.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}')
        return self

    def stall(self, firm):
        """Leaves the server in the middle of a write that is larger than the pipe."""
        firm.write({"hedge/large.txt": "x" * 2_000_000})
        self.wait_for("method", "notifications/tools/list_changed")
        self.send("resources/read", uri="skill://hedge/large.txt")
        assert self.process.stdout.peek(1)


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18"])
def test_hosts_of_the_earliest_protocols_are_served_and_told(firm, version):
    session = Session(firm).begin(version)
    assert session.ask("resources/subscribe", uri=HEDGE)["result"] == {}
    firm.run("revoke", "hedge", "--reason", "a test")
    assert session.wait_for("method", "notifications/resources/updated")["params"] == {"uri": HEDGE}
    session.wait_for("method", "notifications/tools/list_changed")
    assert session.ask("resources/read", uri=HEDGE)["error"]["code"] == -32002

    session.ask("resources/unsubscribe", uri=HEDGE)
    firm.run("reinstate", "hedge", "--reason", "a test")
    assert json.loads(session.process.stdout.readline())["method"] == "notifications/resources/list_changed"


def test_malformed_lines_end_nothing(firm):
    lines = [b"", b"{", b"\xff\xfe", b"[]", b'{"id": 1}', b'{"jsonrpc": "2.0", "id": 1, "result": {}}', b"[" * 100_000]
    session = Session(firm)
    for line in lines:
        session.write(line)
    session.begin()
    for line in lines:
        session.write(line)
    assert session.ask("no/such/method")["error"]["code"] == -32601
    assert "error" in session.ask("tools/call", name=7)
    assert session.ask("tools/list")["result"]["tools"]


@pytest.mark.parametrize("ending", ["stdin", "signal"])
def test_it_ends_with_its_last_loads_and_a_goodbye(firm, ending):
    session = Session(firm, "--id", "host").begin()
    session.ask("resources/read", uri=HEDGE)
    assert firm.subscribers() == ["host"]
    if ending == "stdin":
        session.process.stdin.close()
    else:
        session.process.terminate()
    assert session.process.wait() == 0
    assert (firm.loads(), firm.subscribers()) == ({"hedge": 1}, [])
    assert (session.process.stdout.read(), session.process.stderr.read()) == (b"", b"")


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_loaded_skills_folder_goes_at_the_exit_or_with_the_next_process(firm, ending):
    session = Session(firm).begin()
    loaded = session.ask("tools/call", name="load_skill", arguments={"name": "pre-trade-checks"})
    folder = Path(re.search(r"in the folder (\S+),", loaded["result"]["content"][0]["text"])[1])
    assert (folder / "scripts/notional.sh").stat().st_mode & 0o100
    getattr(session.process, ending)()
    session.process.wait()
    assert folder.exists() == (ending == "kill")
    firm.run("sync", str(firm.folder / "synced"), "--desk=fx", "--once")
    assert not folder.exists()


def test_requests_that_came_before_the_end_of_stdin_are_answered(firm):
    session = Session(firm).begin()
    session.send("skills/list")
    session.process.stdin.close()
    assert session.wait_for("id", "skills/list")["result"]["skills"]
    assert session.process.wait() == 0


def test_a_host_that_says_nothing_is_no_error(firm):
    process = Session(firm).process
    assert (process.communicate(), process.returncode) == ((b"", b""), 0)


def test_a_host_that_has_stopped_reading_holds_up_no_revocation_and_is_told_later(firm):
    session = Session(firm).begin()
    session.stall(firm)
    firm.run("revoke", "end-of-day", "--wait", "--reason", "a test")
    firm.run("revoke", "hedge", "--wait", "--reason", "a test")
    session.wait_for("method", "notifications/tools/list_changed")
    assert "error" in session.ask("resources/read", uri=HEDGE)


def test_a_host_that_has_stopped_reading_holds_up_no_exit(firm):
    session = Session(firm).begin()
    session.stall(firm)
    session.process.terminate()
    assert (session.process.wait(), firm.subscribers()) == (0, [])


def test_skills_are_still_served_when_the_coordinator_is_gone(firm):
    session = Session(firm).begin()
    listed = session.ask("skills/list")["result"]
    firm.server.kill()
    firm.server.wait()
    assert session.ask("skills/list")["result"] == listed
    assert "name: hedge" in session.ask("resources/read", uri=HEDGE)["result"]["contents"][0]["text"]


def test_an_outage_fails_a_list_of_skills_that_were_never_fetched_and_shortens_none(firm):
    session = Session(firm, "--no-cache", "--timeout", "3s").begin()
    firm.server.kill()
    firm.server.wait()
    assert session.ask("skills/list")["error"]["data"] == {"reason": "UNREACHABLE"}
    assert HEDGE in [resource["uri"] for resource in session.ask("resources/list")["result"]["resources"]]


def test_a_revoked_token_ends_it_with_the_cause(unstarted):
    firm, admin = unstarted, "an-admin-token-for-this-test-alone-0123456789"
    (firm.folder / "admin").write_text(admin)
    firm.serve("--admin-token-file", "admin")
    firm.env["SKILLDESK_TOKEN"] = admin
    token = firm.run("token", "create", "--role", "desk", "--desk", "fx").strip()
    session = Session(firm, "--token", token).begin()
    [issued] = [one for one in firm.json("token", "list") if one["role"] == "desk"]
    firm.run("token", "revoke", issued["id"])
    assert session.process.wait() == 1
    [complaint] = session.process.stderr.read().decode().splitlines()
    assert complaint.startswith("error: ") and "token" in complaint


def test_a_budget_that_holds_no_index_is_wrong_usage(firm):
    process = Session(firm, "--budget", "499").process
    assert b"from 500 up" in process.communicate()[1]
    assert process.returncode == 2
