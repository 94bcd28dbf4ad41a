"""The scripts of examples/pull-request.yaml, on a checkout like the one that GitHub makes for a pull request."""

import json
import os
import subprocess
from pathlib import Path

import yaml
from conftest import BINARY, ROOT

JOB = yaml.safe_load((ROOT / "examples/pull-request.yaml").read_text())["jobs"]["skills"]
STEPS = {step["name"]: step for step in JOB["steps"] if "run" in step}
# The other two need GitHub, or build this program again.
RUN = [name for name in STEPS if name not in ("Install skilldesk", "Comment")]


def pull_request(firm, name, text):
    """Merges a branch that adds one skill into a base that has a broken one. Gives each step's exit code."""
    checkout, scratch = firm.folder / "checkout", firm.folder / "runner"
    scratch.mkdir()

    def git(*words):
        subprocess.run(
            ["git", "-C", checkout, "-c", "user.name=A", "-c", "user.email=a@example.com", *words], check=True
        )

    def commit(folder, content):
        path = checkout / "shared/skills/installed" / folder / "SKILL.md"
        path.parent.mkdir()
        path.write_text(content)
        git("add", ".")
        git("commit", "--message", f"Add {folder}")

    subprocess.run(["cp", "-R", firm.folder / "workspace", checkout], check=True)
    git("init", "--initial-branch=main")
    commit("broken-before", "---\nname: [\n")
    git("switch", "--create", "branch")
    commit(name, text)
    git("switch", "--detach", "main")
    git("merge", "--no-ff", "--no-edit", "branch")

    path = f"{Path(BINARY).parent}{os.pathsep}{os.environ['PATH']}"
    planner = {"SKILLDESK_SERVER": firm.env["SKILLDESK_SERVER"], "SKILLDESK_TOKEN": firm.issue("planner")}

    def run(step):
        own = {key: planner.get(key, value) for key, value in step.get("env", {}).items()}
        env = {"PATH": path, "RUNNER_TEMP": str(scratch), **JOB["env"], **own}
        return subprocess.run(["bash", "-e", "-c", step["run"]], cwd=checkout, env=env, check=False).returncode

    return {step: run(STEPS[step]) for step in RUN}


def test_a_good_skill_passes_despite_an_old_problem_and_is_in_the_comment(guarded):
    codes = pull_request(guarded, "roll", "---\nname: roll\ndescription: Rolls a forward.\n---\n\nRoll it.\n")
    assert list(codes.values()) == [0, 0, 0]
    assert "Gained: `roll`" in (guarded.folder / "runner/plan.md").read_text()


def test_a_new_problem_fails_the_check_and_is_shown_on_its_file(guarded):
    codes = pull_request(guarded, "roll", "---\nname: [\n")
    assert [step for step, code in codes.items() if code] == ["Fail on new problems"]
    (run,) = json.loads((guarded.folder / "runner/skills.sarif").read_text())["runs"]
    files = {result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for result in run["results"]}
    assert "shared/skills/installed/roll/SKILL.md" in files
