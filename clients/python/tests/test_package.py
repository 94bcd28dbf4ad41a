"""The installed package: its types, its example and its benchmark."""

import importlib.metadata
import inspect
import os
import subprocess
import sys

import pytest

import skilldesk
from support import EXAMPLES, PATIENCE, ROOT


def run(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=5 * PATIENCE, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_stubs_match_the_native_module(tmp_path):
    run("-m", "mypy.stubtest", "skilldesk._native", cwd=tmp_path)


def test_a_type_checker_tells_blocking_from_asyncio(tmp_path):
    program = """
import skilldesk
async def main() -> None:
    body: str = skilldesk.Client().desk("fx").load("hedge").body
    async with skilldesk.AsyncClient().desk("fx").subscribe() as skills:
        body = (await skills.load("hedge")).body
        body = skills.load("hedge").body  # type: ignore[attr-defined]
        await skills.prompt(format="poem")  # type: ignore[arg-type]
"""
    run("-m", "mypy", "--strict", "-c", program, cwd=tmp_path)


def test_the_package_imports_no_framework():
    modules = run("-c", "import sys, skilldesk; print(*sys.modules)").split()
    assert "skilldesk" in modules
    assert not {"agents", "deepagents", "langchain", "langchain_core", "pydantic", "pydantic_ai"} & set(modules)


@pytest.mark.parametrize("extra", ["deepagents", "openai-agents", "pydantic-ai"])
def test_an_adapter_without_its_framework_names_its_extra(extra):
    program = f"""
import sys
sys.modules.update(agents=None, langchain=None, pydantic_ai=None)
try:
    import skilldesk.{extra.replace("-", "_")}
except ImportError as error:
    print(error)
"""
    assert f"pip install 'skilldesk[{extra}]'" in run("-c", program)
    assert extra in importlib.metadata.metadata("skilldesk").get_all("Provides-Extra")


def test_methods_are_real_functions_with_docs():
    assert inspect.iscoroutinefunction(skilldesk.AsyncDesk.load)
    assert not inspect.iscoroutinefunction(skilldesk.Desk.load)
    assert inspect.signature(skilldesk.Desk.load).return_annotation == "LoadedSkill"
    assert "counts as a use" in skilldesk.Desk.load.__doc__


def test_the_version_is_the_servers(admin):
    assert skilldesk.__version__ == admin.status().version


def test_the_example_runs(server):
    output = run(EXAMPLES / "connect/agent.py", env={**os.environ, "SKILLDESK_SERVER": server.url})
    assert '<skill_content name="hedge">' in output


def test_the_benchmark_runs(server):
    output = run(ROOT / "clients/python/bench.py", "--server", server.url, "--desk", "fx", "--rounds", "3")
    assert (output.count("blocking"), output.count("asyncio")) == (3, 3)
