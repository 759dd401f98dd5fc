// A server made with the official TypeScript SDK. It does what tests/python/sdk_server.py does.
import { appendFileSync } from "node:fs";

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

const server = new McpServer({ name: "bank", version: "1" });
const answer = (structuredContent) => ({ content: [{ type: "text", text: JSON.stringify(structuredContent) }], structuredContent });

server.registerTool("balance", { inputSchema: { page_size: z.number().int() } }, ({ page_size }) => answer({ result: page_size }));
server.registerTool("transfer", { inputSchema: { to: z.string(), cents: z.number().int() }, outputSchema: { result: z.string() } }, (call) => {
  appendFileSync("payments.log", `${JSON.stringify(call)}\n`);
  return answer({ result: "sent" });
});
await server.connect(new StdioServerTransport());
