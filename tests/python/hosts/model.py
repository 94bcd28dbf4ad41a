"""A stand-in for a model's API. It hands each request to the test, and streams back the answer that the test gives."""

import json
import queue
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: Json


def messages_events(call: Call | None) -> Iterator[Json]:
    """Anthropic's Messages API. With no call, the model ends its turn."""
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message | {"model": "stand-in"}}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": call.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": "Done."}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def responses_events(call: Call | None) -> Iterator[Json]:
    """OpenAI's Responses API. With no call, the model ends its turn."""
    response = {"id": f"resp_{uuid.uuid4().hex}"}
    yield {"type": "response.created", "response": response}
    if call is None:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    else:
        # Codex's model calls every tool from JavaScript.
        script = f"text(await tools.{call.tool}({json.dumps(call.arguments)}))"
        item = {"type": "custom_tool_call", "call_id": f"call_{uuid.uuid4().hex}", "name": "exec", "input": script}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": response}


EVENTS: dict[str, Callable[[Call | None], Iterator[Json]]] = {
    "/v1/messages": messages_events,
    "/v1/responses": responses_events,
}


class Model(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: queue.Queue[Json] = queue.Queue()
        self.answers: queue.Queue[Call | None] = queue.Queue()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    server: Model

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        events = EVENTS.get(self.path.split("?")[0])
        if events is None:
            self.send_error(404)
            return
        call = None
        # A request with no tools is the host's own, as for a title, and no part of the conversation.
        if request.get("tools") or "input" in request:
            self.server.requests.put(request)
            call = self.server.answers.get()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events(call):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_: Any) -> None:
        pass
