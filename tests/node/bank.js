// A small MCP server that writes each call down, byte for byte, in bank.log.
import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";

const tools = [
  { name: "echo", inputSchema: { type: "object" } },
  { name: "transfer", inputSchema: { type: "object", properties: { cents: { type: "number" }, reason: { type: "string" } } } },
];

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const reply = (body) => console.log(JSON.stringify({ jsonrpc: "2.0", id, ...body }));
  if (method === "initialize") {
    reply({ result: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "bank", version: "1" } } });
  } else if (method === "tools/list") {
    reply({ result: { tools } });
  } else if (method === "tools/call") {
    appendFileSync("bank.log", `${line}\n`);
    reply({ result: { content: [{ type: "text", text: JSON.stringify(params.arguments) }] } });
  } else if (id !== undefined) {
    reply({ error: { code: -32601, message: "no such method" } });
  }
}
