"""Fixtures: a subscription with its firm, and no tracing."""

import asyncio
import os

import agents
import pytest
from firm import Firm


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    """Pydantic AI traces only when its caller asks. LangSmith does when the environment does."""
    agents.set_tracing_disabled(True)
    for name in list(os.environ):
        if name.startswith(("LANGCHAIN_", "LANGSMITH_", "OPENAI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


@pytest.fixture(autouse=True)
def own_loop():
    """A framework's `run_sync` would make a loop for the thread, and leave it open."""
    with asyncio.Runner() as runner:
        runner.get_loop()
        yield


@pytest.fixture
def skills(desk):
    with desk.subscribe() as skills:
        yield skills


@pytest.fixture
def firm(admin, skills, tmp_path):
    return Firm(admin, skills, tmp_path / "new")
