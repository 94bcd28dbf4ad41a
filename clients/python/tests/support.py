"""What the tests share: the server's process, waiting for a condition, and a check of values against their types."""

import dataclasses
import os
import re
import subprocess
import sys
import textwrap
import threading
import time
import types
import typing
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples"
BINARY = Path(os.environ.get("SKILLDESK_BINARY", ROOT / "target/debug/skilldesk")).absolute()
# Only a test that has failed waits this long.
PATIENCE = 60


def until(condition):
    """Gives the condition's value once it is true."""
    deadline, pause = time.monotonic() + PATIENCE, threading.Event()
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        pause.wait(0.01)
    return value


class Server:
    def __init__(self, folder, *flags):
        folder.mkdir()
        self.folder, self.flags, self.address = folder, flags, "127.0.0.1:0"
        self.start()

    def start(self):
        log = self.folder / "log"
        command = [BINARY, "serve", "--data", self.folder / "data", "--listen", self.address, *self.flags]
        with log.open("w") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output)

        def listening():
            assert self.process.poll() is None, log.read_text()
            return re.search(r"listening on \S*?(127\.0\.0\.1:\d+)\D", log.read_text())

        self.address = until(listening)[1]
        self.url = f"http://{self.address}"

    def stop(self):
        self.process.kill()
        self.process.wait()


def python(script, server):
    """Starts a program of its own, in which `desk` is a desk at the server."""
    script = "import skilldesk\ndesk = skilldesk.Client().desk('fx')\n" + textwrap.dedent(script)
    environment = {**os.environ, "SKILLDESK_SERVER": server.url}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-u", "-c", script], env=environment, text=True, **pipes)


def ended(process):
    """Its exit code, its output and its errors."""
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    return process.returncode, output, errors


def names(things):
    return [thing.name for thing in things]


def write_skill(folder, name, body="Do it.", header=""):
    (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / name / "SKILL.md").write_text(f"---\nname: {name}\ndescription: Does {name}.\n{header}---\n\n{body}\n")
    return folder


def typed(value):
    """The value, once every field in it is seen to have the type that its class declares."""
    for one in value if isinstance(value, tuple) else [value]:
        assert fits(one, type(one))
    return value


def fits(value, hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return value in arguments
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, one) for one in arguments)
    if hint is typing.Any:
        return True
    if not isinstance(value, origin or hint):
        return False
    if origin is tuple and arguments[-1] is not ...:
        return all(fits(*pair) for pair in zip(value, arguments, strict=True))
    if origin and isinstance(value, Mapping):
        return all(fits(pair, tuple[arguments]) for pair in value.items())
    if origin:
        return all(fits(item, arguments[0]) for item in value)
    if dataclasses.is_dataclass(value):
        hints = typing.get_type_hints(hint)
        for name, wanted in ((field.name, hints[field.name]) for field in dataclasses.fields(value)):
            assert fits(getattr(value, name), wanted), f"{hint.__name__}.{name} is no {wanted}"
    return True
