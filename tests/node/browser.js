// Uses the console in Chromium as a person would. Usage: node browser.js STORY LINK [ARGUMENT…]
// With SCREENSHOTS set to a folder, it saves what it sees.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const [story, link, ...given] = process.argv.slice(2);
const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? onPath.find(existsSync), args: ["--disable-quic"] });
const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
page.setDefaultTimeout(30_000);
const complaints = [];
page.on("pageerror", (error) => complaints.push(error.message));
page.on("dialog", (dialog) => complaints.push(`a script ran: ${dialog.message()}`));
page.on("console", (message) => /Content Security Policy/.test(message.text()) && complaints.push(message.text()));

const open = (section) => page.getByRole("link", { name: section }).click();
const button = (name, within = page) => within.getByRole("button", { name, exact: true });

const input = createInterface({ input: process.stdin });
const answers = input[Symbol.asyncIterator]();

/** Tells the test how far we are, and waits for its answer. */
async function ask(what) {
  console.log(what);
  return (await answers.next()).value;
}

/** Checks that the page fits a phone. */
async function look(name) {
  for (const [width, colorScheme] of [[390, "dark"], [1280, "light"]]) {
    await page.setViewportSize({ width, height: 800 });
    await page.emulateMedia({ colorScheme });
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), width, `${name} is too wide`);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${width}.png`, fullPage: true });
  }
}

const stories = {
  async approve(id, code, capture) {
    const card = page.locator(`#${id}`);
    await card.getByLabel("One-time code").fill("WRONG");
    await button("Approve", card).click();
    await page.getByRole("alert").getByText("tries left: 4").waitFor();
    await open("Queue");

    await card.getByLabel("One-time code").focus();
    await page.keyboard.type(code.slice(0, 4).toLowerCase());
    const second = page.locator(`#${await ask("typing")}`);
    await second.waitFor();
    await look("queue");
    await page.keyboard.type(code.slice(4));
    await page.keyboard.press("Enter");
    await page.getByText("The money has moved.").waitFor();
    await second.getByText("Deny…").click();
    await second.getByLabel("A note for the agent").fill("Ask for a photo");
    await page.keyboard.press("Enter");
    await page.getByText("Nothing is waiting").waitFor();

    await open("History");
    await look("history");
    assert.equal(await page.locator("tbody tr").count(), 3);
    await page.getByRole("searchbox").fill(` ${capture.toLowerCase()}`);
    await Promise.all([page.waitForURL(/q=/), button("Search").click()]);
    await page.locator("tbody").getByRole("link").click();
    await page.getByText("by support-lead (slack U100001, in the console, limit 300.00 USD) with a code from slack").waitFor();
    await look("intent");

    await open("Overview");
    await page.getByText("Held for a person 170.00 USD").waitFor();
    await button("Halt everyone").click();
    await page.getByText("All writes were halted by support-lead").waitFor();
    await look("overview");
    await button("Resume all writes").click();
    await button("Sign out").click();
    await page.getByText("You are signed out").waitFor();
    await page.goto(link);
    await button("Sign in").click();
    await page.getByText("This link has been used").waitFor();
  },

  async halts() {
    await open("Overview");
    const name = page.getByLabel("One agent");
    for (const mistyped of ["billing bot", "billing-bot"]) {
      await name.fill(mistyped);
      await button("Halt this agent").click();
      await page.getByRole("alert").getByText(`"${mistyped}". Did you mean Billing-Bot?`).waitFor();
    }
    await name.fill("support");
    await ask("halt Billing-Bot");
    await button("Resume writes by Billing-Bot").waitFor();
    await button("Halt this agent").click();
    await button("Resume writes by support").waitFor();
    await look("halts");

    await open("History");
    await ask("halt");
    await button("Resume all writes").waitFor();
    await ask("approve");
    await ask("resume");
    await button("Resume all writes").waitFor({ state: "detached" });
    await page.getByText("Resuming releases 1 approved call").waitFor();
    await button("Resume writes by support").click();

    await ask("stop");
    await page.getByText("no approval or halt can arrive").waitFor();
    await look("faults");
  },

  async markup(markup, ...paths) {
    for (const path of paths) {
      await page.goto(new URL(path, link).href);
      assert((await page.locator("main").innerText()).includes(markup), `${path} does not show the markup`);
      assert.equal(await page.locator("main img, main script, [onerror], [autofocus]").count(), 0, path);
      await look("markup");
    }
  },

  async demo() {
    const waiting = (amount) => page.locator("#held article", { has: page.locator(".amount", { hasText: amount }) });
    const code = await page.locator(".pane .code").first().innerText();
    await waiting("80.00 USD").getByLabel("One-time code").fill(code);
    await look("demo");
    await button("Approve").click();
    for (const amount of ["24.00 USD", "75.00 USD", "9.00 USD"]) {
      await waiting(amount).getByText("Deny…").click();
      await button("Deny this call").click();
    }
    await page.getByText("The inbox is empty").waitFor();
    await open("History");
    await page.locator("tbody").waitFor();
    console.log((await page.locator("tbody .status").allInnerTexts()).join(" "));
  },
};

await page.goto(link);
await button("Sign in").press("Enter");
await page.getByRole("heading", { name: "Queue" }).waitFor();
await stories[story](...given);
assert.deepEqual(complaints, []);
input.close();
await browser.close();
