// Uses the console in Chromium as a person would.
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { addDevice, arrive, ask, button, expand, link, look, makePasskey, open, openTroubles, page, play } from "./chromium.js";

await play({
  async approve(id, code, capture) {
    const card = await expand(page.locator(`#${id}`));
    await card.getByLabel("One-time code").first().focus();
    await page.keyboard.type(code.slice(0, 4).toLowerCase());
    const second = page.locator(`#${await ask("typing")}`);
    await second.waitFor();
    await look("queue-card");
    await page.keyboard.type(code.slice(4));
    await page.keyboard.press("Enter");
    await page.getByText("The money has moved.").waitFor();
    await second.getByText("Deny 90.00 USD…").click();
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
    await openTroubles();
    await page.getByText("All writes were halted by support-lead").waitFor();
    await look("overview");
    await button("Resume all writes").click();
    await button("Sign out").click();
    await page.getByText("You are signed out").waitFor();
    await look("signed-out");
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
    await page.locator("#troubles > summary", { hasText: "All writes are halted" }).waitFor();
    assert((await page.locator("#troubles").boundingBox()).height < 70);
    await openTroubles();
    assert.doesNotMatch(await page.locator("#halts").innerText(), /\dT\d|`/);
    await ask("approve");
    await ask("resume");
    await button("Resume all writes").waitFor({ state: "detached" });
    await page.getByText("Resuming releases 1 approved call").waitFor();
    await button("Resume writes by support").click();

    await ask("stop");
    await page.getByText("no approval or halt can arrive").waitFor();
    await look("faults");
  },

  async figures(order, agent) {
    await open("Overview");
    await page.locator("#today").getByText("59.50 USD").waitFor();
    assert.equal(await page.locator(".chart").count(), 5);
    await page.locator(".budget", { hasText: "48.50 USD of 50.00 USD" }).getByText("1.50 USD left, and more from").waitFor();
    assert.equal(new Set(await page.locator(".budget .scope").allInnerTexts()).size, 10);
    await page.getByText("As a table").first().press("Enter");
    await page.waitForResponse(/overview/);
    await look("figures");
    assert((await page.locator(".days tbody tr").first().boundingBox()).height < 40);
    assert.equal(await page.evaluate("document.activeElement.textContent"), "As a table");

    const search = async (query) => {
      await page.goto(new URL(`history?${query}`, link).href);
      return page.locator("tbody tr").count();
    };
    for (const text of [order, "Oberg", "mg@example.com", "48.50", "$48.50"]) assert.equal(await search(`q=${text}`), 1, text);
    assert.equal(await search(`agent=${agent.toUpperCase()}&tool=refund&status=denied`), 1);
    await search("status=waiting");
    assert.equal(await page.getByRole("alert").filter({ hasText: /./ }).count(), 0);
    await search("since=2026-12-02&until=2026-12-01");
    await page.getByText("ends before it starts").waitFor();
    await search("");
    await look("long-history");
    for (const row of (await page.locator("tbody tr").all()).slice(0, 4)) assert((await row.boundingBox()).height < 130);

    await open("Reports");
    await page.getByLabel("Or from").fill("2020-01-01");
    await page.getByLabel("Month").fill("This month");
    assert.equal(await page.getByLabel("Or from").inputValue(), "");
    await page.locator("#paid").getByText("59.50 USD").waitFor();
    await look("reports");
    await page.evaluate("document.body.style.fontSize = '24px'");
    await look("large-text");
    assert((await page.getByRole("link", { name: "Overview" }).boundingBox()).height < 70);
    const [download] = await Promise.all([page.waitForEvent("download"), button("Download CSV").press("Enter")]);
    assert.match(download.suggestedFilename(), /simulator.*csv$/);
  },

  /** A link from a help desk opens its page, and a session that ends loses no search. */
  async links(id) {
    const desk = createServer((_, response) => response.setHeader("content-type", "text/html").end(`<a href="${new URL(`intents/${id}`, link)}">The refund</a>`));
    await new Promise((resolve) => desk.listen(0, "127.0.0.1", resolve));
    await page.goto(`http://localhost:${desk.address().port}/`);
    await page.getByRole("link").click();
    await page.getByRole("heading", { name: "Timeline" }).waitFor();
    desk.close().closeAllConnections();

    await page.goto(new URL("history?q=80.00", link).href);
    const fresh = await ask("end the session");
    await page.getByText("You are signed out").waitFor();
    const tab = await page.context().newPage();
    await tab.goto(fresh);
    await button("Sign in", tab).click();
    await arrive("History");
    assert.equal(await page.getByRole("searchbox").inputValue(), "80.00");
  },

  async markup(markup, ...paths) {
    for (const path of paths) {
      await page.goto(new URL(path, link).href);
      for (const row of await page.locator(".row").all()) await expand(row);
      const typed = await page.getByRole("searchbox").evaluateAll((boxes) => boxes.map((it) => it.value));
      assert((await page.locator("main").innerText()).includes(markup) || typed.includes(markup), `${path} does not show the markup`);
      assert.equal(await page.locator("main img, main script, [onerror], [autofocus]").count(), 0, path);
      await look("markup");
    }
  },

  async demo() {
    const waiting = (amount) => expand(page.locator(".row[data-status=awaiting_approval]", { has: page.locator(".amount", { hasText: amount }) }));
    const code = await page.locator(".pane .code").first().innerText();
    await (await waiting("80.00 USD")).getByLabel("One-time code").first().fill(code);
    await look("demo");
    await button("Approve 80.00 USD").click();
    await page.getByText("The money has moved").waitFor();
    await button("Sign out").click();
    await page.getByRole("link", { name: "Go back into the demo" }).click();
    await button("Sign in").click();
    await addDevice();
    await makePasskey();
    await page.getByText("counts for demo visitor").waitFor();
    await open("Queue");
    await (await waiting("24.00 USD")).getByRole("link", { name: "Decide with a passkey" }).click();
    await button("Approve 24.00 USD").click();
    await page.getByText("You signed 24.00 USD").waitFor();
    await page.getByRole("link", { name: "Back to the queue" }).click();
    await arrive("Queue");
    for (const amount of ["75.00 USD", "9.00 USD"]) {
      await (await waiting(amount)).getByText(`Deny ${amount}…`).click();
      await button(`Deny ${amount}`).click();
    }
    await page.getByText("The inbox is empty").waitFor();
    await open("History");
    await page.locator("tbody").waitFor();
    console.log((await page.locator("tbody .status").allInnerTexts()).join(" "));
  },
});
