// Signs in to the console in Chromium and plays a story: node SCRIPT STORY LINK [ARGUMENT…]
// With SCREENSHOTS set to a folder, it saves what it sees.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

export const [story, link, ...given] = process.argv.slice(2);
const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
export const browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? onPath.find(existsSync), args: ["--disable-quic"] });
export const page = await (await browser.newContext({ viewport: { width: 390, height: 800 } })).newPage();
page.setDefaultTimeout(30_000);
const complaints = [];
page.on("pageerror", (error) => complaints.push(error.message));
page.on("dialog", (dialog) => complaints.push(`a script ran: ${dialog.message()}`));
page.on("console", (message) => /Content Security Policy/.test(message.text()) && complaints.push(message.text()));

export const button = (name, within = page) => within.getByRole("button", { name, exact: true });

const input = createInterface({ input: process.stdin });
const answers = input[Symbol.asyncIterator]();

/** Tells the test how far we are, and waits for its answer. */
export async function ask(what) {
  console.log(what);
  return (await answers.next()).value;
}

/** Waits for the whole page, since a heading shows before the rows below it and the script have come. */
export async function arrive(heading) {
  await page.getByRole("heading", { name: heading, level: 1 }).waitFor();
  await page.waitForLoadState();
}

export async function open(section) {
  await page.getByRole("navigation").getByRole("link", { name: section }).click();
  await arrive(section);
}

/** Checks that the page fits a desktop and a phone. */
export async function look(name) {
  for (const [width, colorScheme] of [[1280, "light"], [780, "dark"], [390, "dark"], [390, "light"]]) {
    await page.setViewportSize({ width, height: 800 });
    await page.emulateMedia({ colorScheme });
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), width, `${name} is too wide`);
    if (!process.env.SCREENSHOTS) continue;
    if (name === "demo") await page.evaluate("scrollTo(0, 0)");
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${width}-${colorScheme}.png`, fullPage: !/queue|demo/.test(name) });
  }
}

/** Opens a row, unless it is open. */
export async function expand(row) {
  if (!(await row.locator(".card").isVisible())) await row.locator("summary").first().click();
  return row;
}

/** Opens the line of halts and faults, once there is one. */
export async function openTroubles() {
  const troubles = page.locator("#troubles");
  await troubles.waitFor();
  if ((await troubles.getAttribute("open")) === null) await troubles.locator("> summary").click();
}

/** Gives the page a device of Chromium's own, which verifies its user unless it is told otherwise. */
export async function addDevice() {
  const session = await page.context().newCDPSession(page);
  await session.send("WebAuthn.enable");
  const options = { protocol: "ctap2", transport: "internal", hasResidentKey: true, hasUserVerification: true, isUserVerified: true };
  const { authenticatorId } = await session.send("WebAuthn.addVirtualAuthenticator", { options });
  return (method, more) => session.send(`WebAuthn.${method}`, { authenticatorId, ...more });
}

/** Returns the new passkey's fingerprint. */
export async function makePasskey() {
  await open("Access");
  await button("Make a passkey").click();
  return (await page.getByRole("alert").getByText("Your passkey is made").innerText()).match(/sha256:\w+/g).at(-1);
}

export async function play(stories) {
  await page.goto(link);
  await button("Sign in").press("Enter");
  await arrive("Queue");
  await stories[story](...given);
  assert.deepEqual(complaints, []);
  input.close();
  await browser.close();
}
