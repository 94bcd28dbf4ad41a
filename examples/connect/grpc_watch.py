"""Follows a desk's catalog with gRPC alone, while it creates a skill and archives it again.

    skilldesk serve --workspace examples/workspace &
    pip install grpcio grpcio-tools
    python examples/connect/grpc_watch.py

It uses one stream, on loopback with no TLS. A watcher that stays also reconnects with its last cursor, stops
handing out skills once it has heard nothing for its `max_age`, and checks each entry's `needs` against its machine:
see `Watch` in proto/skilldesk/v1/desk.proto.
"""

import os
import queue
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import grpc

PROTO = Path(__file__).resolve().parents[2] / "proto"
ADDRESS = os.environ.get("SKILLDESK_SERVER", "http://127.0.0.1:7420").removeprefix("http://")
DESK = os.environ.get("SKILLDESK_DESK", "fx")
TOKEN = os.environ.get("SKILLDESK_TOKEN", "").strip()
METADATA = (("authorization", f"Bearer {TOKEN}"),) if TOKEN else ()


def generate() -> tuple[Any, Any]:
    """The modules of the messages and of the service. A real program generates them when it is built."""
    with tempfile.TemporaryDirectory() as out:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}"]
        subprocess.run(
            [*protoc, f"--python_out={out}", f"--grpc_python_out={out}", *PROTO.rglob("*.proto")], check=True
        )
        # So that an installed package of the same name does not win.
        Path(out, "skilldesk", "__init__.py").touch()
        sys.path.insert(0, out)
        return import_module("skilldesk.v1.desk_pb2"), import_module("skilldesk.v1.desk_pb2_grpc")


pb, services = generate()


def catalogs(responses: Iterator[Any], requests: queue.SimpleQueue[Any]) -> Iterator[set[str]]:
    """The skills' names after each whole update."""
    names: set[str] = set()
    chunks = []
    for response in responses:
        if not response.HasField("update"):
            continue
        chunks.append(response.update)
        if not response.update.last:
            continue
        names = set() if response.update.snapshot else set(names)
        for chunk in chunks:
            names |= {entry.name for entry in chunk.upserted}
            names -= {*chunk.removed, *(hidden.name for hidden in chunk.hidden)}
        chunks.clear()
        print(f"revision {response.update.revision}:", *sorted(names))
        # A revocation waits for this.
        requests.put(pb.WatchRequest(ack=pb.WatchAck(cursor=response.update.cursor)))
        yield names


def main(desk: Any) -> None:
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    # This says that the catalog is kept only in memory. A subscriber that names no copy may have saved it, so
    # revocations wait for that one for seven days, even after its goodbye.
    in_memory = pb.WatchCopy(kind="COPY_KIND_SUBSCRIPTION", max_age={"seconds": 3600}, empty=True)
    start = pb.WatchStart(desk=DESK, subscriber_id=f"example-{uuid.uuid4()}", copies=[in_memory])
    requests.put(pb.WatchRequest(start=start))
    updates = catalogs(desk.Watch(iter(requests.get, None), metadata=METADATA), requests)
    next(updates)

    name, options = f"lesson-{uuid.uuid4().hex[:8]}", {"reason": "an example"}
    skill = {"desk": DESK, "name": name, "description": "What a thin market taught.", "body": "Halve the size."}
    desk.CreateSkill(pb.CreateSkillRequest(**skill, options=options), metadata=METADATA)
    next(names for names in updates if name in names)
    print(desk.GetSkill(pb.GetSkillRequest(desk=DESK, name=name, form={}), metadata=METADATA).text)

    desk.ArchiveSkill(pb.ArchiveSkillRequest(skill={"desk": DESK, "name": name}, options=options), metadata=METADATA)
    next(names for names in updates if name not in names)

    # Without a goodbye, the next revocation would wait for this subscriber.
    requests.put(pb.WatchRequest(goodbye={}))
    for _ in updates:
        pass


if __name__ == "__main__":
    try:
        with grpc.insecure_channel(ADDRESS) as channel:
            main(services.DeskServiceStub(channel))
    except grpc.RpcError as error:
        sys.exit(f"error: {error.details()}")
