"""The official Python SDK client. It does what tests/node/oauth-client.js does."""

import asyncio
import os
import sys
from urllib.parse import parse_qsl, urlparse

import httpx2
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

kept = {}


class Storage:
    async def get_tokens(self):
        return kept.get("tokens")

    async def set_tokens(self, tokens):
        kept["tokens"] = tokens

    async def get_client_info(self):
        return kept.get("client")

    async def set_client_info(self, client):
        kept["client"] = client


async def ask(what):
    print(what, flush=True)
    return await asyncio.to_thread(sys.stdin.readline)


async def open_browser(address):
    if "reply" in kept:
        print("cut-off", flush=True)
        os._exit(0)
    kept["reply"] = dict(parse_qsl(urlparse((await ask(f"open {address}")).strip()).query))


async def callback():
    return AuthorizationCodeResult(**kept["reply"])


async def main(url):
    metadata = OAuthClientMetadata(client_name="SDK test", redirect_uris=["http://localhost:8787/callback"])
    auth = OAuthClientProvider(url, metadata, Storage(), open_browser, callback)
    http = httpx2.AsyncClient(auth=auth, timeout=90, trust_env=False)
    async with Client(streamable_http_client(url, http_client=http)) as client:

        async def refund(value):
            amount = {"currency_code": "USD", "value": value}
            await client.call_tool("create_refund", {"capture_id": "CAPTURE0000000001", "amount": amount})

        await refund("1.00")
        await ask("expire")
        # This SDK refreshes by its own clock, so the hour must have passed there too.
        auth.context.token_expiry_time = 1
        await refund("2.00")
        await ask("revoke")
        await refund("3.00")


asyncio.run(main(sys.argv[1]))
