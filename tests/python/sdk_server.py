"""A server made with the official Python SDK. It does what tests/node/sdk-server.js does."""

import json

from mcp.server import MCPServer

server = MCPServer("bank")


@server.tool()
def balance(page_size: int) -> int:
    return page_size


@server.tool()
def transfer(to: str, cents: int) -> str:
    with open("payments.log", "a") as log:
        print(json.dumps({"to": to, "cents": cents}), file=log)
    return "sent"


server.run()
