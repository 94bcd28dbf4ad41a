"""An MCP server with a desk's tools, for pipelines to call."""

import os
import time
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("desk")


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
