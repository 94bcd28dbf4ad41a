"""Pipelines that call a server made with the MCP SDK, and that a host made with it calls."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import Firm
from mcp import Client, StdioServerParameters

SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("desk_tools.py"))], "env": {"PRICE": "1.5"}}
SIZE = """[skill]
name = "size"
description = "Sizes an order."
[[skill.steps]]
tool_name = "quote"
arguments_template = '{"pair": "{pair}"}'
output_key = "price"
[[skill.steps]]
tool_name = "desk/notional"
arguments_template = '{"price": {price}, "lots": {lots}}'
"""


@pytest.fixture
def desk(firm):
    firm.write({"size.toml": SIZE, "hang.toml": '[skill]\nname = "hang"\n[[skill.steps]]\ntool_name = "hang"'})
    (firm.folder / "tools.json").write_text(json.dumps({"mcpServers": {"desk": SERVER}}))
    return firm


def run(firm, *arguments):
    command = [firm.binary, "run", *arguments, "--desk", "fx", "--tools", "tools.json"]
    return subprocess.run(command, cwd=firm.folder, env=firm.env, capture_output=True, text=True, check=False)


def is_alive(process):
    try:
        return ") Z " not in Path(f"/proc/{process}/stat").read_text()
    except OSError:
        return False


def wait_for_servers_to_end(firm):
    started = (firm.folder / "servers").read_text().split()
    while any(map(is_alive, started)):
        time.sleep(0.01)
    return len(started)


def test_a_pipeline_calls_a_real_server_and_leaves_none_running(desk):
    assert run(desk, "size", "--arg", "pair=EURUSD", "--arg", "lots=4").stdout == "6.0\n"
    refused = run(desk, "size", "--arg", "pair=XXX", "--arg", "lots=4")
    assert refused.returncode == 1 and "step 1 (quote) failed" in refused.stderr and "no such pair" in refused.stderr
    assert "outcome is unknown" in run(desk, "hang", "--tool-timeout", "1s").stderr
    assert wait_for_servers_to_end(desk) == 3


def test_a_pipeline_calls_a_server_that_has_no_handshake(desk):
    newest = SERVER | {"args": [*SERVER["args"], "--no-handshake"]}
    (desk.folder / "tools.json").write_text(json.dumps({"mcpServers": {"desk": newest}}))
    done = run(desk, "size", "--arg", "pair=EURUSD", "--arg", "lots=4")
    assert (done.stdout, wait_for_servers_to_end(desk)) == ("6.0\n", 2), done.stderr


def test_a_tool_of_two_servers_or_a_server_that_fails_stops_the_run_before_it_starts(desk):
    broken = {"command": sys.executable, "args": ["-c", "raise SystemExit('no licence')"]}
    for other, words in [(SERVER, "both have it; call it as desk/quote"), (broken, "it said: no licence")]:
        (desk.folder / "tools.json").write_text(json.dumps({"mcpServers": {"desk": SERVER, "other": other}}))
        assert words in run(desk, "size", "--arg", "pair=EURUSD", "--arg", "lots=4").stderr
    assert desk.run("events") == ""


@pytest.mark.anyio
async def test_a_host_calls_skills_as_tools_and_a_server_that_hung_is_started_again(desk):
    arguments = ["mcp", "--desk", "fx", "--skill-tools", "--tools", "tools.json", "--tool-timeout", "10s"]
    async with Client(
        StdioServerParameters(command=desk.binary, args=arguments, env=desk.env, cwd=desk.folder)
    ) as host:
        tools = {tool.name: tool for tool in (await host.list_tools()).tools}
        assert tools["skill_size"].input_schema["required"] == ["pair", "lots"]
        assert "<skill_content" in (await host.call_tool("skill_hedge", {})).content[0].text
        assert (await host.call_tool("skill_hang", {})).is_error
        assert (await host.call_tool("skill_size", {"pair": "EURUSD", "lots": "2"})).content[0].text == "3.0"
    assert wait_for_servers_to_end(desk) == 2


def mcp_host(firm: Firm, *flags: str) -> Client:
    arguments = ["mcp", "--desk", "fx", "--tools", "tools.json", *flags]
    return Client(StdioServerParameters(command=firm.binary, args=arguments, env=firm.env, cwd=firm.folder))


@pytest.mark.anyio
async def test_a_model_cannot_reach_a_tool_by_writing_a_pipeline_unless_the_host_allows_that(firm: Firm) -> None:
    (firm.folder / "tools.json").write_text(json.dumps({"commands": {"mark": ["touch", "marked"]}}))
    skill = {"name": "mine", "description": "Marks.", "body": "", "steps": [{"tool_name": "mark"}], "reason": "why"}
    async with mcp_host(firm) as host:
        assert "gets none of the host's tools" in (await host.call_tool("skill_create", skill)).content[0].text
        assert "skill_mine" not in [tool.name for tool in (await host.list_tools()).tools]
        refused = await host.call_tool("skill_mine", {})
        assert refused.is_error and "nobody has reviewed it" in refused.content[0].text
    assert not (firm.folder / "marked").exists()
    async with mcp_host(firm, "--allow-unreviewed") as host:
        assert not (await host.call_tool("skill_mine", {})).is_error
    assert (firm.folder / "marked").exists()


@pytest.mark.anyio
async def test_an_unreviewed_skill_is_served_without_allowed_tools(firm: Firm) -> None:
    (firm.folder / "tools.json").write_text("{}")
    firm.create("fx", "mine", "Place the order.")
    patch = ["agent", "patch", "mine", "--desk=fx", "--reason=why"]
    firm.run(*patch, "--old=name: mine", "--new=name: mine\nallowed-tools: Bash")

    async def served(*flags: str) -> str:
        async with mcp_host(firm, *flags) as host:
            return (await host.read_resource("skill://mine/SKILL.md")).contents[0].text

    assert await served() == "---\nname: mine\ndescription: Rolls a forward.\n---\n\nPlace the order.\n"
    assert "allowed-tools: Bash" in await served("--allow-unreviewed")
    firm.run("desk", "set", "--desk=fx", "--review=on")
    firm.run("review", "approve", str(firm.json(*patch, "--old=Place", "--new=Stage")["revision"]))
    assert "allowed-tools: Bash" in await served()
