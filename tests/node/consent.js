// Plays an approver who is sent to sign a client in, and prints where the browser ends up.
// node consent.js AUTHORIZE_URL SIGN_IN_LINK
import { createServer } from "node:http";
import { browser, button, link, look, page, story as authorize } from "./chromium.js";

// The client's page is on another site than the gateway. Its own server gets the redirect.
const server = createServer((_, response) => response.setHeader("content-type", "text/html").end("<a href=''>Connect</a>"));
await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
await page.route("http://localhost:*/callback*", (route) => route.fulfill({ body: "Signed in" }));
await page.goto(`http://localhost:${server.address().port}/`);
await page.getByRole("link").evaluate((anchor, address) => (anchor.href = address), authorize);
await page.getByRole("link").click();
await page.getByRole("link", { name: "Continue" }).click();
await page.getByText("You are signed out.").waitFor();

const tab = await page.context().newPage();
await tab.goto(link);
await button("Sign in", tab).click();
await page.getByLabel("Agent's name").fill("hosted");
await look("consent");
await button("Allow").click();
await page.waitForURL(/\/callback/);
console.log(page.url());
await browser.close();
process.exit(0);
