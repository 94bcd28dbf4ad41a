"""What a release answered from a store, and whether another release answers the same."""

import base64
from typing import Any

from terminal import Terminal


def answer(terminal: Terminal, question: str) -> Any:
    """The lines of JSON, or for `--file` its bytes in base64."""
    if "--file=" not in question:
        return terminal.ask(question)
    done = terminal.call(question)
    assert done.returncode == 0, f"{question}: {done.stderr.decode()}"
    return base64.b64encode(done.stdout).decode()


def differences(old: Any, new: Any, place: str = "") -> list[str]:
    """A later release may add keys, and may reword a `detail`, which is for people."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{place}.{key} is gone" for key in old if key not in new]
        return gone + [one for key in old if key in new for one in differences(old[key], new[key], f"{place}.{key}")]
    if isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            return [f"{place} had {len(old)} items, and has {len(new)}"]
        return [one for at, pair in enumerate(zip(old, new)) for one in differences(*pair, f"{place}[{at}]")]
    if type(old) is type(new) and (old == new or place.endswith(".detail")):
        return []
    return [f"{place} was {old!r}, and is {new!r}"]
