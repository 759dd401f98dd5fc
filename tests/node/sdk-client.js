// The official SDK client: makes a call that is held, and waits for its result.
// It is given {command, args} or {url, key}, and then the call.
import { setTimeout } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [{ command, args, url, key }, call] = process.argv.slice(2).map((argument) => JSON.parse(argument));
const client = new Client({ name: "sdk-test", version: "1" });
await client.connect(
  url
    ? new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { authorization: `Bearer ${key}` } } })
    : // The SDK adds a few variables of its own, so `env -i` empties the environment.
      new StdioClientTransport({ command: "/usr/bin/env", args: ["-i", command, ...args], cwd: "/" }),
);

// One upstream can be up long before the other.
let tools = [];
while (!tools.some((tool) => tool.name === call.name)) {
  await setTimeout(25);
  ({ tools } = await client.listTools());
}
const held = await client.callTool(call);
const { id } = held._meta["countersign/intent"];
await client.callTool({ name: "countersign_status", arguments: { id, wait_seconds: 50 } });
const done = await client.callTool(call);
console.log(JSON.stringify({ tools: tools.length, held, done }));
await client.close();
