// npm's oidc-provider on loopback, with one client. Whoever types a name is that person.
// Usage: node identity-provider.js REDIRECT_URI. It prints its issuer.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const GROUPS = { ann: ["staff", "refunds"], bob: ["refunds"], eve: ["staff"] };

// The package prints its notices on stdout, of which the test reads only the first line.
console.info = () => {};

const server = createServer();
await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
const issuer = `http://127.0.0.1:${server.address().port}`;
const provider = new Provider(issuer, {
  clients: [{ client_id: "countersign", client_secret: "the client's secret", redirect_uris: [process.argv[2]] }],
  claims: { openid: ["sub"], email: ["email"], groups: ["groups"] },
  pkce: { required: () => true },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, email: `${sub}@example.com`, groups: GROUPS[sub] }) }),
});

// The package's own sign-in page loads a font from the internet.
async function signIn(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    return response.setHeader("content-type", "text/html").end("<form method=post><input name=name><button>Go</button></form>");
  }
  const accountId = new URLSearchParams(await text(request)).get("name");
  if (!accountId) return provider.interactionFinished(request, response, { error: "access_denied", error_description: "<b>No</b>" });
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const serve = provider.callback();
server.on("request", (request, response) => (request.url.startsWith("/interaction/") ? signIn : serve)(request, response));
console.log(issuer);
