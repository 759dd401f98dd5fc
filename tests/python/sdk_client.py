"""The official Python SDK client. It does what tests/node/sdk-client.js does."""

import asyncio
import json
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


def transport(server):
    if "url" not in server:
        return StdioServerParameters(command=server["command"], args=server["args"])
    headers = {"authorization": f"Bearer {server['key']}"}
    http = httpx2.AsyncClient(headers=headers, timeout=90, trust_env=False)
    return streamable_http_client(server["url"], http_client=http)


async def main(server, call):
    async with Client(transport(server)) as client:
        # One upstream can be up long before the other.
        tools = []
        while call["name"] not in (tool.name for tool in tools):
            await asyncio.sleep(0.025)
            tools = (await client.list_tools()).tools
        held = await client.call_tool(call["name"], call["arguments"])
        status = {"id": held.meta["countersign/intent"]["id"], "wait_seconds": 50}
        await client.call_tool("countersign_status", status)
        done = await client.call_tool(call["name"], call["arguments"])
    held, done = (result.model_dump(mode="json", by_alias=True) for result in (held, done))
    print(json.dumps({"tools": len(tools), "held": held, "done": done}))


asyncio.run(main(*map(json.loads, sys.argv[1:])))
