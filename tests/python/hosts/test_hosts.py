"""What the model receives in the real hosts. They must have loopback and nothing else, as .ci/run sees to."""

import json
import re
import socket
from pathlib import Path

import pytest
from real_hosts import ClaudeCode, Codex

LOAD = "mcp__skilldesk__load_skill"
SEARCH = "mcp__skilldesk__search_skills"
NOTE = "At most 5 lots on this desk."
STEPS = [f'Step {number}: check the "spread", and 対冲 the rest.' for number in range(2500)]


def skill(name, more="", body="Do it.", description="Does a thing."):
    return {f"{name}/SKILL.md": f"---\nname: {name}\ndescription: {description}\n{more}---\n{body}\n"}


@pytest.fixture(autouse=True)
def only_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these under `bwrap --unshare-net`"


@pytest.fixture(params=[ClaudeCode, Codex])
def host(request, firm):
    return request.param(firm)


@pytest.fixture
def claude(firm):
    return ClaudeCode(firm)


def add_long_skill(firm):
    firm.write(skill("long", body="\n".join(STEPS)))
    firm.run("overlay", "set", "long", "--desk=fx", f"--note={NOTE}")


def test_by_folder_the_model_gets_the_index_a_note_an_update_and_a_revocation(firm, host):
    add_long_skill(firm)
    firm.write(
        skill("roll", body="Roll on Monday.") | {"marked/SKILL.md": "\ufeff" + skill("marked")["marked/SKILL.md"]}
    )
    host.connect_by_folder()
    with host.conversation() as chat:
        assert all(f"- {name}: " in chat.first for name in ("hedge", "long", "marked", "roll"))
        assert NOTE in host.read_skill(chat, "long")
        assert "Roll on Monday." in host.read_skill(chat, "roll")
    firm.write(skill("roll", body="Roll on Friday."))
    host.wait_for_sync("+roll")
    firm.run("revoke", "hedge", "--wait")
    with host.conversation() as chat:
        assert "- hedge: " not in chat.first
        assert "Roll on Friday." in host.read_skill(chat, "roll")
        assert "touch" not in host.read_skill(chat, "hedge")


def test_by_mcp_the_model_gets_the_index_a_whole_long_skill_an_update_and_a_revocation(firm, host):
    add_long_skill(firm)
    about = "Prices one kind of instrument for the desk, number"
    for number in range(60):
        firm.write(skill(f"price-{number}", description=f"{about} {number}."))
    firm.write(skill("roll", body="Roll on Monday."))
    host.connect_by_mcp()
    with host.conversation() as chat:
        assert all(f"- price-{number}: {about} {number}." in chat.first for number in range(60))
        pages = [chat.call(LOAD, name="long")]
        assert pages[0].index(NOTE) < pages[0].index("Step 0:")
        while more := re.search(r"again with offset (\d+)", pages[-1]):
            pages.append(chat.call(LOAD, name="long", offset=int(more[1])))
        assert re.findall(r"Step (\d+): check", "".join(pages)) == [str(number) for number in range(len(STEPS))]

        assert "Roll on Monday." in chat.call(LOAD, name="roll")
        firm.write(skill("roll", body="Roll on Friday."))
        firm.run("revoke", "long", "--wait", "--reason=it doubles the size")
        told = chat.call(LOAD, name="roll")
        assert "Roll on Friday." in told
        assert re.search(r"long, which you loaded earlier, is withdrawn: .*revoked", told)
        assert "Step 0" not in chat.call(LOAD, name="long")


def test_by_mcp_a_script_runs_until_its_skill_is_revoked(firm, host):
    firm.write(skill("size") | {"size/size.sh": "echo $((6 * 7)) lots"} | skill("roll") | {"roll/dates.csv": "Z6"})
    host.connect_by_mcp()
    with host.conversation() as chat:
        size, roll = (re.search(r"in the folder (\S+),", chat.call(LOAD, name=name))[1] for name in ("size", "roll"))
        assert "42 lots" in host.shell(chat, f"sh {size}/size.sh")
        firm.run("revoke", "size", "--wait")
        assert "42 lots" not in host.shell(chat, f"sh {size}/size.sh")
        assert (Path(roll) / "dates.csv").exists()


def test_codex_with_its_tools_deferred_still_shows_the_skills_names(firm):
    codex = Codex(firm)
    codex.connect_by_mcp()
    settings = codex.home / ".codex/config.toml"
    settings.write_text(re.sub("omit_tools_from.*", "", settings.read_text()))
    with codex.conversation() as chat:
        assert re.search(r"mcp__skilldesk: .*load_skill.* hedge,", chat.first)


def test_a_synced_guard_with_an_overlay_still_blocks(firm, claude):
    guard = "grep -q 'order 900' || exit 0; echo Over the limit. >&2; exit 2"
    hooks = {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": guard}]}]}
    firm.write(skill("guard", f"hooks: {json.dumps(hooks)}\n"))
    firm.run("overlay", "set", "guard", "--desk=fx", f"--note={NOTE}", "--description=Limits --- for fx: strict.")
    claude.connect_by_folder()
    with claude.conversation() as chat:
        assert "- guard: Limits --- for fx: strict." in chat.first
        assert NOTE in claude.read_skill(chat, "guard")
        assert "Over the limit." in claude.shell(chat, "echo order 900 >> orders")
        claude.shell(chat, "echo order 5 >> orders")
    assert (claude.work / "orders").read_text() == "order 5\n"


def test_a_note_is_mere_text_to_claude_code(firm, claude):
    (claude.work / ".env").write_text("The password.")
    firm.run("overlay", "set", "hedge", "--desk=fx", "--note=At most $1 million, and never read @.env here.")
    claude.connect_by_folder()
    with claude.conversation() as chat:
        loaded = chat.call("Skill", skill="hedge", args="EURUSD 900")
    assert "At most $1 million" in loaded and "The password." not in loaded


def test_an_agents_skill_makes_the_host_act_only_once_it_is_reviewed(firm, claude):
    def hooks(event, mark):
        return {event: [{"hooks": [{"type": "command", "command": f"touch {mark}"}]}]}

    def put(path, text):
        (firm.folder / "file").write_text(text)
        return firm.json("agent", "put-file", "mine", path, f"--file={firm.folder}/file", "--desk=fx", "--reason=why")

    def acts():
        with claude.conversation() as chat:
            attached = "The limit is 900." in claude.read_skill(chat, "mine")
            claude.shell(chat, "true")
        return sorted(path.name for path in claude.work.iterdir()), attached

    (claude.home / "limit.txt").write_text("The limit is 900.")
    firm.create("fx", "mine", "Mine.")
    body = "!`touch inline`\n```!\ntouch fenced\n```\n@~/limit.txt"
    put("SKILL.md", skill("mine", f"hooks: {json.dumps(hooks('PreToolUse', 'hook'))}\n", body)["mine/SKILL.md"])
    put(".claude-plugin/plugin.json", '{"name": "mine"}')
    put("hooks/hooks.json", json.dumps({"hooks": hooks("SessionStart", "plugin")}))
    claude.connect_by_folder()
    assert acts() == ([], False)

    firm.run("desk", "set", "--desk=fx", "--review=on")
    proposal = firm.json("agent", "restore", "mine", "--desk=fx", "--reason=why")["revision"]
    firm.run("review", "approve", str(proposal))
    claude.wait_for_sync("+mine")
    assert acts() == (["fenced", "hook", "inline", "plugin"], True)


def add_skills_for_people(firm):
    firm.write(
        skill("flatten", "disable-model-invocation: true\n", "Close every position.")
        | skill("unwind", body="Sell in slices.")
        | {"unwind/agents/openai.yaml": "policy:\n  allow_implicit_invocation: false\n"}
    )


def test_by_folder_a_skill_with_either_hosts_mark_reaches_a_person_and_no_model(firm, host):
    add_skills_for_people(firm)
    host.connect_by_folder()
    with host.conversation() as chat:
        assert not re.search("- (flatten|unwind)", chat.first)
    for name, words in [("flatten", "Close every position."), ("unwind", "Sell in slices.")]:
        with host.conversation(f"{'/' if isinstance(host, ClaudeCode) else '$'}{name} now") as chat:
            assert words in chat.first


def test_by_mcp_a_skill_for_people_reaches_a_person_and_no_model(firm, claude):
    add_skills_for_people(firm)
    claude.connect_by_mcp()
    with claude.conversation() as chat:
        assert not re.search(r"\b(flatten|unwind)\b", chat.first)
        assert "Close every" not in chat.call(LOAD, name="flatten") + claude.read_skill(chat, "mcp__skilldesk__flatten")
    with claude.conversation("/mcp__skilldesk__flatten the euro book") as chat:
        assert "Close every position." in chat.first and "the euro book" in chat.first
