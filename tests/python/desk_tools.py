"""An MCP server with a desk's tools, for pipelines to call."""

import os
import sys
import time
from pathlib import Path

from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError


async def refuse_handshake(context, call_next):
    if context.method == "initialize":
        raise MCPError(-32601, "only protocol 2026-07-28 is spoken here")
    return await call_next(context)


server = MCPServer("desk", middleware=[refuse_handshake] if "--no-handshake" in sys.argv else [])


@server.tool()
def quote(pair: str) -> str:
    if pair == "XXX":
        raise ToolError("no such pair")
    return os.environ["PRICE"]


@server.tool()
def notional(price: float, lots: int) -> str:
    return str(price * lots)


@server.tool()
def hang() -> str:
    time.sleep(999)
    return ""


with Path("servers").open("a") as started:
    print(os.getpid(), file=started)
print("A banner, where only messages belong.", flush=True)
server.run()
