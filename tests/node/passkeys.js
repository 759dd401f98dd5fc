// Enrols and signs on a phone, with Chromium's own authenticator. Each assertion also goes to
// @simplewebauthn/server, which must agree with the gateway on whether it is good.
import assert from "node:assert/strict";
import { createPublicKey } from "node:crypto";
import { verifyAuthenticationResponse } from "@simplewebauthn/server";
import { isoCBOR } from "@simplewebauthn/server/helpers";
import { addDevice, arrive, ask, browser, button, link, look, makePasskey, open, page, play } from "./chromium.js";

const origin = new URL(link).origin;
const SIGNATURE = /\/console\/signature$/;
const told = (text) => page.getByRole("alert").getByText(text).waitFor();
/** The public key of each credential, in COSE's form, and the challenge of each nonce. */
const [keys, challenges] = [new Map(), new Map()];

function inCose(der) {
  const { kty, x, y, n, e } = createPublicKey({ key: Buffer.from(der, "base64url"), format: "der", type: "spki" }).export({ format: "jwk" });
  const bytes = (text) => new Uint8Array(Buffer.from(text ?? "", "base64url"));
  const fields = {
    EC: [[1, 2], [3, -7], [-1, 1], [-2, bytes(x)], [-3, bytes(y)]],
    OKP: [[1, 1], [3, -8], [-1, 6], [-2, bytes(x)]],
    RSA: [[1, 3], [3, -257], [-1, bytes(n)], [-2, bytes(e)]],
  };
  return isoCBOR.encode(new Map(fields[kty]));
}

async function libraryAccepts(sent) {
  const id = sent.get("credential");
  const response = { authenticatorData: sent.get("authenticator_data"), clientDataJSON: sent.get("client_data"), signature: sent.get("signature") };
  const verdict = await verifyAuthenticationResponse({
    response: { id, rawId: id, type: "public-key", response, clientExtensionResults: {} },
    credential: { id, publicKey: keys.get(id), counter: 0 },
    expectedChallenge: challenges.get(sent.get("nonce")),
    expectedOrigin: origin,
    expectedRPID: "localhost",
  }).catch(() => null);
  return verdict?.verified ?? false;
}

async function enrol(algorithm) {
  await page.route(/passkey\.js$/, async (route) => {
    const script = await (await route.fetch({ url: route.request().url().replace("localhost", "127.0.0.1") })).text();
    await route.fulfill({ contentType: "text/javascript", body: script.replace("[-7, -8, -257]", `[${algorithm}]`) });
  }, { times: 1 });
  const [request, fingerprint] = await Promise.all([page.waitForRequest(/passkeys$/), makePasskey()]);
  const sent = new URLSearchParams(request.postData());
  keys.set(sent.get("credential"), inCose(sent.get("public_key")));
  return fingerprint;
}

/** Presses the button, and lets `change` edit the answer on its way. Returns that answer. */
async function sign(name, change = () => {}) {
  let sent;
  await page.route(SIGNATURE, async (route) => {
    sent = new URLSearchParams(route.request().postData());
    await change(sent);
    await route.continue({ postData: sent.toString() });
  }, { times: 1 });
  const [invited, answered] = [page.waitForResponse((it) => it.headers()["content-type"] === "application/json"), page.waitForResponse(SIGNATURE)];
  await button(name).click();
  const { nonce, challenge } = await (await invited).json();
  challenges.set(nonce, challenge);
  return { isTaken: (await answered).ok(), sent };
}

async function bothSay(expected, name, change) {
  const { isTaken, sent } = await sign(name, change);
  assert.deepEqual([isTaken, await libraryAccepts(sent)], [expected, expected]);
  return sent;
}

/** Follows a card's link with no session, as from a chat app. */
async function openCard(amount) {
  const [id, address] = (await ask(`hold ${amount}`)).split(" ");
  await page.goto(address);
  return id;
}

await play({
  async approving() {
    await addDevice();
    const fingerprint = await enrol(-7);
    await page.getByText("not in gateway.toml").waitFor();
    await look("access-new");
    await ask(`list ${fingerprint}`);
    await page.getByText("counts for support-lead").waitFor();

    await open("Queue");
    const ids = [(await ask("hold 30.00")).split(" ")[0], (await ask("hold 130.00")).split(" ")[0]];
    for (const id of ids) await page.locator(`#${id}`).getByRole("checkbox").check();
    await button("Review 2 selected").click();
    await page.getByRole("link", { name: "Approve them with a passkey" }).click();
    await arrive("2 calls, 160.00 USD in all, the largest 130.00 USD");
    await look("sign-set");
    await bothSay(true, "Approve all 2");
    await told("Carried out: 2 calls");

    for (const [algorithm, amount] of [[-8, "110.00"], [-257, "120.00"]]) {
      await page.goto(new URL("queue", link).href);
      await ask(`list ${await enrol(algorithm)}`);
      await openCard(amount);
      await bothSay(true, `Approve ${amount} USD`);
    }
    const cookies = await page.context().cookies();
    await page.context().clearCookies();
    const id = await openCard("190.00");
    await look("sign");
    const { y, height } = await button("Approve 190.00 USD").boundingBox();
    assert(y + height <= 800, "the button needs no scrolling");
    await page.getByText("Approve less…").click();
    await page.getByLabel("Amount to pay").fill("90");
    await bothSay(true, "Approve only 90");
    await told(/from 190.00 USD to 90.00 USD.*has moved/);
    await look("signed");

    await page.context().addCookies(cookies);
    await page.goto(new URL(`intents/${id}`, link).href);
    await page.locator(".timeline").getByText("from 190.00 USD to 90.00 USD").waitFor();
    await page.locator(".timeline").getByText("90.00 USD is within the 100.00 USD").first().waitFor();
    await page.goto(await ask(`evidence ${id}`));
    await page.getByText("approve 90.00 USD").waitFor();
    await look("evidence");
  },

  async refusals() {
    const device = await addDevice();
    const fingerprint = await enrol(-7);
    await ask(`list ${fingerprint}`);
    await openCard("110.00");
    const earlier = await bothSay(true, "Approve 110.00 USD");
    await openCard("190.00");
    const approve = "Approve 190.00 USD";

    for (const [bit, why] of [["isBogusSignature", "not that passkey's"], ["isBadUV", "did not check"], ["isBadUP", "did not check"]]) {
      await device("setResponseOverrideBits", { [bit]: true });
      await bothSay(false, approve);
      await told(why);
    }
    await device("setResponseOverrideBits", {});
    await look("sign-refused");
    await bothSay(false, approve, (sent) => ["authenticator_data", "client_data", "signature"].forEach((name) => sent.set(name, earlier.get(name))));
    await told("another request");
    await bothSay(false, approve, (sent) => {
      const client = Buffer.from(sent.get("client_data"), "base64url").toString().replace(origin, "http://localhost:1");
      sent.set("client_data", Buffer.from(client).toString("base64url"));
    });
    await told("another site");

    // The library knows nothing of what was spent, of the time or of the policy.
    await sign(approve, (sent) => earlier.forEach((value, name) => sent.set(name, value)));
    await told("answered already");
    await sign(approve, () => ask("wait too long"));
    await told("had run out");
    await device("setUserVerified", { isUserVerified: false });
    await button(approve).click();
    await told("The device gave no answer");
    await device("setUserVerified", { isUserVerified: true });

    const address = page.url();
    const plain = await browser.newPage();
    await plain.addInitScript("delete window.PublicKeyCredential");
    await plain.goto(address);
    await plain.getByText("Open in browser").waitFor();
    await plain.goto(address.replace("localhost", "127.0.0.1"));
    await plain.getByText(`Open ${address} instead`).waitFor();

    await openCard("250.00");
    await sign("Approve 250.00 USD");
    await told("needs a second person");
    await page.goto(new URL("queue", link).href);
    await ask(`list ${fingerprint} ${await enrol(-7)}`);
    await page.goto(await ask("second card"));
    await button("Approve 250.00 USD").click();
    await told("approved this already");

    await page.goto(address);
    await sign(approve, () => ask("list"));
    await told("no such passkey");
  },
});
