// Carries MCP between stdio and a hosted server, as an agent with no gateway would reach Stripe.
import { createInterface } from "node:readline";

const headers = { authorization: "Bearer sk_test_1", "content-type": "application/json" };

createInterface({ input: process.stdin }).on("line", async (body) => {
  const lost = JSON.stringify({ jsonrpc: "2.0", id: JSON.parse(body).id, error: { code: -32603, message: "no reply" } });
  const answer = await fetch(process.argv[2], { method: "POST", headers, body }).then((it) => it.text(), () => lost);
  if (answer) console.log(answer);
});
