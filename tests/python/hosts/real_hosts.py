"""The real Claude Code and Codex, each with a home of its own, set up by the lines in docs/connect.md."""

import os
import queue
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from conftest import Firm
from model import Call, Json, Model


def all_text(value: Any) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return "\n".join(all_text(item) for item in value)
    return value if isinstance(value, str) else ""


class Conversation:
    """The test plays the model. `first` is all the text of the first request."""

    def __init__(self, process: subprocess.Popen[bytes], model: Model, log: Path) -> None:
        self.process, self.model, self.log = process, model, log
        self.request = self.next_request()
        self.first = all_text(self.request)

    def next_request(self) -> Json:
        while self.process.poll() is None:
            with suppress(queue.Empty):
                return self.model.requests.get(timeout=0.1)
        raise AssertionError(f"the host ended: {self.log.read_text()}")

    def call(self, tool: str, **arguments: Any) -> str:
        """Calls a tool, and gives the text that the host adds to the conversation."""
        key = "messages" if "messages" in self.request else "input"
        before = len(self.request[key])
        self.model.answers.put(Call(tool, arguments))
        self.request = self.next_request()
        return all_text(self.request[key][before + 1 :])


class Host:
    title: str
    skills: str

    def __init__(self, firm: Firm) -> None:
        self.firm, self.model, self.home = firm, Model(), firm.folder / "home"
        firm.cleanup.callback(self.model.shutdown)
        self.work = self.home / "work"
        self.work.mkdir(parents=True)
        path = f"{Path(firm.binary).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = {"HOME": str(self.home), "PATH": path, "SKILLDESK_SERVER": firm.env["SKILLDESK_SERVER"]}

    def command(self, prompt: str) -> list[str]:
        raise NotImplementedError

    def shell(self, chat: Conversation, command: str) -> str:
        raise NotImplementedError

    def read_skill(self, chat: Conversation, name: str) -> str:
        """What the model does to follow a skill in the host's folder."""
        raise NotImplementedError

    def paste(self, way: str) -> subprocess.Popen[bytes]:
        """Starts the lines of the manual that follow the comment `# way`, under this host's heading."""
        section = (self.firm.root / "docs/connect.md").read_text().split(f"\n### {self.title}\n")[1]
        lines = re.search(rf"```sh\n# {way}\b.*?\n(.*?)```", section, re.DOTALL)
        assert lines
        command = ["bash", "-ec", lines[1].strip()]
        process = subprocess.Popen(command, env=self.env, cwd=self.work, stdout=subprocess.PIPE)
        self.firm.cleanup.callback(process.communicate)
        self.firm.cleanup.callback(process.kill)
        return process

    def connect_by_folder(self) -> None:
        self.sync = self.paste("By folder")
        self.wait_for_sync("revision")

    def wait_for_sync(self, words: str) -> None:
        assert self.sync.stdout and any(words in line.decode() for line in self.sync.stdout)

    def connect_by_mcp(self) -> None:
        assert self.paste("By MCP").wait() == 0

    @contextmanager
    def conversation(self, prompt: str = "Look after the book.") -> Iterator[Conversation]:
        log = self.firm.folder / "host.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                self.command(prompt),
                env=self.env,
                cwd=self.work,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.firm.cleanup.callback(process.wait)
        self.firm.cleanup.callback(process.terminate)
        yield Conversation(process, self.model, log)
        self.model.answers.put(None)
        assert process.wait() == 0, log.read_text()


class ClaudeCode(Host):
    title = "Claude Code"
    skills = ".claude/skills"

    def __init__(self, firm: Firm) -> None:
        super().__init__(firm)
        self.env |= {
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": "none",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            # It defers MCP tools by itself only with Anthropic's own address.
            "ENABLE_TOOL_SEARCH": "true",
        }

    def command(self, prompt: str) -> list[str]:
        return ["claude", "--print", prompt, "--allowedTools", "mcp__skilldesk Bash Read Skill"]

    def shell(self, chat: Conversation, command: str) -> str:
        return chat.call("Bash", command=command)

    def read_skill(self, chat: Conversation, name: str) -> str:
        return chat.call("Skill", skill=name)


class Codex(Host):
    title = "Codex"
    skills = ".agents/skills"

    def command(self, prompt: str) -> list[str]:
        settings = [
            f'model_providers.stand-in={{name="stand-in", base_url="{self.model.url}/v1", wire_api="responses"}}',
            'model_provider="stand-in"',
            "analytics.enabled=false",
            "check_for_update_on_startup=false",
        ]
        flags = ["--skip-git-repo-check", "--sandbox=danger-full-access", *(f"--config={one}" for one in settings)]
        return ["codex", "exec", *flags, prompt]

    def shell(self, chat: Conversation, command: str) -> str:
        return chat.call("exec_command", cmd=command, login=False)

    def read_skill(self, chat: Conversation, name: str) -> str:
        return self.shell(chat, f"cat ~/{self.skills}/{name}/SKILL.md")
