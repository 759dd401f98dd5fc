// The official SDK client: starts the server given as JSON, is held, and waits for its result.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const { command, args } = JSON.parse(process.argv[2]);
const client = new Client({ name: "sdk-test", version: "1" });
// The SDK adds a few variables of its own, so `env -i` empties the environment.
await client.connect(new StdioClientTransport({ command: "/usr/bin/env", args: ["-i", command, ...args], cwd: "/" }));

const { tools } = await client.listTools();
const amount = { currency_code: "USD", value: "80.00" };
const held = await client.callTool({ name: "create_refund", arguments: { capture_id: "CAPTURE0000000002", amount } });
const { id } = held._meta["countersign/intent"];
const done = await client.callTool({ name: "countersign_status", arguments: { id, wait_seconds: 50 } });
console.log(JSON.stringify({ tools: tools.length, held, done }));
await client.close();
