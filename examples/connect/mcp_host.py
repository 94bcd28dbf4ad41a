"""A small MCP host: it lists a desk's skills, loads one, writes one, and is told of the change.

    skilldesk serve --workspace examples/workspace &
    pip install mcp
    python examples/connect/mcp_host.py

It runs `skilldesk` from PATH, or the program that SKILLDESK_BINARY names. Each run leaves the desk one new skill.
"""

import asyncio
import os
import sys
import uuid

from mcp import Client, StdioServerParameters
from mcp.types import TextContent


async def call(client: Client, tool: str, **arguments: str) -> str:
    """Calls a tool as a model would, and gives the text that the model would read."""
    result = await client.call_tool(tool, arguments)
    text = "".join(part.text for part in result.content if isinstance(part, TextContent))
    if result.is_error:
        sys.exit(f"error: {text}")
    return text


async def main() -> None:
    server = StdioServerParameters(
        command=os.environ.get("SKILLDESK_BINARY", "skilldesk"),
        args=["mcp", "--desk", os.environ.get("SKILLDESK_DESK", "fx")],
        # It names the coordinator and holds the token, and skills' needs are checked against it.
        env=dict(os.environ),
    )
    async with Client(server) as client:
        # A host gives these to its model. The description of load_skill lists the skills.
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        print("tools:", *tools)
        print(tools["load_skill"].description)
        print(await call(client, "load_skill", name="hedge"))

        async with client.listen(resources_list_changed=True) as changes:
            name = f"lesson-{uuid.uuid4().hex[:8]}"
            skill = {"name": name, "description": "What a thin market taught.", "body": "Halve the size."}
            print(await call(client, "skill_create", **skill, reason="an example"))
            await anext(changes)
            print("told of a change:", *(resource.uri for resource in (await client.list_resources()).resources))


if __name__ == "__main__":
    asyncio.run(main())
