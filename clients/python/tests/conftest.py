"""Fixtures: a real server over a copy of the example workspace, and clients of it."""

import os
import shutil
import socket
import sys
from types import SimpleNamespace

import pytest

import skilldesk
from support import EXAMPLES, PATIENCE, Server

# Two of the frameworks need Python 3.11.
collect_ignore = ["frameworks"] if sys.version_info < (3, 11) else []


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("SKILLDESK_") and name != "SKILLDESK_BINARY":
            monkeypatch.delenv(name)
    monkeypatch.delenv("VENUE_STATUS_URL", raising=False)


@pytest.fixture
def workspace(tmp_path):
    return shutil.copytree(EXAMPLES / "workspace", tmp_path / "workspace")


@pytest.fixture
def serve(tmp_path, workspace):
    servers = []

    def serve(*flags):
        servers.append(Server(tmp_path / f"server-{len(servers)}", "--workspace", workspace, *flags))
        return servers[-1]

    yield serve
    for server in servers:
        server.stop()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def desk(server):
    return skilldesk.Client(server.url).desk("fx")


@pytest.fixture
def admin(server):
    return skilldesk.Client(server.url).admin()


@pytest.fixture
def silent():
    """A port that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        yield SimpleNamespace(socket=listener, url=f"http://127.0.0.1:{listener.getsockname()[1]}")
