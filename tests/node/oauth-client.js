// The official SDK client signs in by OAuth. It prints what it needs, and waits for a line.
import { createInterface } from "node:readline";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const answers = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const ask = async (what) => (console.log(what), (await answers.next()).value);
const kept = {};
const redirectUrl = "http://localhost:8787/callback";
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "SDK test", redirect_uris: [redirectUrl], grant_types: ["authorization_code", "refresh_token"] },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  invalidateCredentials: () => void delete kept.tokens,
  redirectToAuthorization: (address) => void (kept.address = address),
};
const transport = () => new StreamableHTTPClientTransport(new URL(process.argv[2]), { authProvider });
const client = new Client({ name: "sdk-test", version: "1" });
const refund = (value) => client.callTool({ name: "create_refund", arguments: { capture_id: "CAPTURE0000000001", amount: { currency_code: "USD", value } } });
const unlessUnauthorized = (error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
};

const first = transport();
await new Client({ name: "sdk-test", version: "1" }).connect(first).catch(unlessUnauthorized);
await first.finishAuth(new URL(await ask(`open ${kept.address}`)).searchParams.get("code"));
await client.connect(transport());
await refund("1.00");
await ask("expire");
await refund("2.00");
await ask("revoke");
await refund("3.00").catch((error) => (unlessUnauthorized(error), console.log("cut-off")));
process.exit(0);
