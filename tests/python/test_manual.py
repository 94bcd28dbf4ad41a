"""The README's tour and the guides run as they are written, and every link in the manual leads somewhere.

A page's `sh` blocks are typed into one shell. The `text` block after one lists lines that must then be printed, in that
order, with `…` for any text. The shell has a network of its own, so the pages' ports are free. That needs `bwrap`.
"""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import database
import pytest
from conftest import BINARY, ROOT

GUIDES = ["getting-started", "production", "writing-skills", "connect", "fleet", "compliance"]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "clients/python/README.md", *sorted(ROOT.glob("docs/*.md"))]
SANDBOX_LINK = "(getting-started.md#start-a-sandbox)"
# The first needs what CI lacks. tests/python/hosts runs the other two with the real hosts.
NOT_RUN = ("# Needs ", "# By folder", "# By MCP")
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
# Only so that a step which waits in vain fails with its output, before pytest's own time-out.
PATIENCE_SECONDS = 60


@dataclass
class Step:
    commands: str
    shown: str = ""


def steps_of(page: Path) -> list[Step]:
    steps = []
    for language, block in FENCE.findall(page.read_text()):
        if language == "sh":
            steps.append(Step(block))
        elif language == "text":
            assert not steps[-1].shown, f"this output follows no command:\n{block}"
            steps[-1].shown = block
    return [step for step in steps if not step.commands.startswith(NOT_RUN)]


def first_missing(shown: str, printed: str) -> str | None:
    """The first shown line that was not printed after those before it. A run of spaces counts as one."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for wanted in shown.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(wanted.split()).split("…")))
        if not any(re.fullmatch(pattern, line) for line in lines):
            return wanted
    return None


class Shell:
    """A reader's terminal, which ends at the first command that fails."""

    def __init__(self, process: subprocess.Popen[str], screen: Path, done: Path) -> None:
        self.process, self.screen, self.done = process, screen, done

    def follow(self, step: Step) -> None:
        """Types a step's commands, and waits until they have ended and its lines are printed."""
        start = self.screen.stat().st_size
        self.done.unlink(missing_ok=True)
        # The braces keep the commands from reading what is typed next.
        self.process.stdin.write(f"{{\n{step.commands}\n}} </dev/null\n: >'{self.done}'\n")
        self.process.stdin.flush()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            printed = self.screen.read_bytes()[start:].decode(errors="replace")
            missing = first_missing(step.shown, printed)
            if self.done.exists() and missing is None:
                return
            assert self.process.poll() is None, f"a command failed:\n{step.commands}\n{self.screen.read_text()}"
            assert time.monotonic() < deadline, f"waited for {missing or 'the end'!r} of:\n{step.commands}\n{printed}"
            time.sleep(0.02)


@contextmanager
def shell_in(folder: Path, **variables: str) -> Iterator[Shell]:
    """At the top of a checkout that has only its examples. All that it starts is killed with it."""
    shutil.copytree(ROOT / "examples", folder / "checkout/examples")
    for name in ("bin", "home", "tmp"):
        (folder / name).mkdir()
    (folder / "bin/skilldesk").symlink_to(BINARY)
    (folder / "home/.gitconfig").write_text("[user]\nname = Ana\nemail = ana@example.com\n")
    env = variables | {
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(folder / "home"),
        "TMPDIR": str(folder / "tmp"),
        "SKILLDESK_TIMEOUT": "60",
    }
    isolated = [
        "bwrap",
        "--unshare-net",
        "--unshare-pid",
        "--die-with-parent",
        "--dev-bind",
        "/",
        "/",
        "--proc",
        "/proc",
    ]
    # Bash does not stop for a failure before `&&`, but then the commands that follow it fail.
    command = [*isolated, "bash", "-eu", "-o", "pipefail"]
    with (
        (folder / "screen").open("ab") as screen,
        subprocess.Popen(
            command, cwd=folder / "checkout", env=env, stdin=subprocess.PIPE, stdout=screen, stderr=screen, text=True
        ) as process,
    ):
        try:
            yield Shell(process, folder / "screen", folder / "done")
        finally:
            process.kill()


@pytest.mark.parametrize("has_checkout", [True, False])
def test_the_tour_runs_as_written(tmp_path, has_checkout):
    first, *tour = steps_of(ROOT / "README.md")
    run, test = first.commands.splitlines()
    assert test.startswith("cargo test")
    serve = run.replace("cargo run --release --", "skilldesk")
    if not has_checkout:
        serve = re.search(r"`(skilldesk serve[^`]*)`", (ROOT / "docs/getting-started.md").read_text())[1]
    with shell_in(tmp_path) as shell:
        # In a subshell, as the reader has it in another terminal.
        shell.follow(Step(f"({serve} &)", "… listening on 127.0.0.1:7420 …"))
        for step in tour:
            shell.follow(step)


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_runs_as_written(guide, tmp_path):
    page = ROOT / f"docs/{guide}.md"
    steps, variables = steps_of(page), {}
    assert any(step.shown for step in steps)
    if SANDBOX_LINK in page.read_text():
        steps.insert(0, steps_of(ROOT / "docs/getting-started.md")[0])
    with ExitStack() as cleanup:
        if "$DATABASE_URL" in page.read_text():
            postgres = cleanup.enter_context(database.running())
            variables["DATABASE_URL"] = postgres.by_socket(postgres.create())
        shell = cleanup.enter_context(shell_in(tmp_path, **variables))
        for step in steps:
            shell.follow(step)


def test_only_signing_in_with_a_provider_is_left_unrun():
    pages = [ROOT / "README.md", *(ROOT / f"docs/{guide}.md" for guide in GUIDES)]
    needs = [line for page in pages for line in page.read_text().splitlines() if line.startswith("# Needs ")]
    assert needs == ["# Needs your provider."]


@pytest.mark.parametrize(
    ("shown", "missing"),
    [("a b\nc …", None), ("a", "a"), ("c d\na b", "a b"), ("a b\na b", "a b"), ("a .", "a .")],
)
def test_shown_lines_must_be_printed_whole_and_in_order(shown, missing):
    assert first_missing(shown, "a   b\nother\nc d\n") == missing


def prose(page: Path) -> str:
    return FENCE.sub("", page.read_text())


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> Iterator[tuple[Path, str]]:
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {file for file, _ in links(ROOT / "README.md")} == {ROOT / "README.md"}


def test_every_page_that_the_source_names_exists():
    files = [file for folder in ("src", "proto", "deploy", "benches") for file in (ROOT / folder).rglob("*")]
    texts = (file.read_text(errors="replace") for file in files if file.is_file())
    named = {name for text in texts for name in re.findall(r"\bdocs/[\w-]+\.md", text)}
    assert named and [name for name in named if not (ROOT / name).exists()] == []
