// Signs several people in through the identity provider. Usage: node sso.js AUTHORIZE_URL CONSOLE ID
import assert from "node:assert/strict";
import { arrive, ask, browser, button, given, link, look, page, story as authorize } from "./chromium.js";

const [id] = given;
const enter = page.getByRole("link", { name: "Sign in with single sign-on" });

async function signInAs(name, address = `${link}/intents/${id}`) {
  await page.context().clearCookies();
  await page.goto(address);
  if (address === authorize) await page.getByRole("link", { name: "Continue" }).click();
  await enter.click();
  await page.getByRole("textbox").fill(name);
  await button("Go").click();
}

async function approve(code) {
  await page.getByLabel("One-time code").fill(code);
  await button("Approve 80.00 USD").click();
}

await signInAs("");
await page.getByText("<b>No</b>").waitFor();
await look("sso-refused");
await signInAs("eve");
await page.getByText('ask for oidc = "eve"').waitFor();
assert.equal((await page.goto(`${link}/queue`)).status(), 401);

// Someone else's way back from the provider is of no use in another browser, or a second time.
const returning = page.waitForRequest(/\/console\/oidc\?/);
await signInAs("ann", `${link}/history?q=80.00`);
await arrive("History");
assert.equal(await page.getByRole("searchbox").inputValue(), "80.00");
for (const tab of [await browser.newPage(), page]) assert.equal((await tab.goto((await returning).url())).status(), 401);

await page.goto(`${link}/intents/${id}`);
await approve(await ask("0"));
await page.getByText("You have approved this already").waitFor();
await signInAs("junior");
await page.getByText("above your limit of 50.00 USD").waitFor();
await signInAs("bob");
await approve(await ask("1"));
await page.getByText("The money has moved").first().waitFor();

await page.route("http://localhost:4000/callback*", (route) => route.fulfill({ body: "Signed in" }));
await signInAs("ann", authorize);
await page.getByLabel("Agent's name").fill("hosted");
await button("Allow").click();
await page.waitForURL(/callback\?code=/);
await browser.close();
process.exit(0);
