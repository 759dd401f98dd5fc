// Works through the queue on a phone, as a support lead would.
import assert from "node:assert/strict";
import { arrive, ask, browser, button, expand, look, openTroubles, page, play } from "./chromium.js";

const row = (id) => page.locator(`#${id}`);
const codeFor = (id, n = 0) => ask(`code approval_requested ${id} ${n}`);
const places = () => page.locator(".row").evaluateAll((rows) => rows.slice(5, 9).map((it) => it.getBoundingClientRect().top));

function deferred() {
  let resolve;
  return { promise: new Promise((it) => (resolve = it)), resolve };
}

async function approve(id, code, amount = "15.00 USD") {
  await expand(row(id));
  await row(id).getByLabel("One-time code").first().fill(code);
  await button(`Approve ${amount}`, row(id)).click();
}

async function staysInPlace(ids) {
  await expand(row(ids[5]));
  await row(ids[5]).getByText("Deny 15.00 USD…").scrollIntoViewIfNeeded();
  const before = await places();
  await ask(`deny ${ids[5]}`);
  await ask("halt");
  await row(ids[5]).getByText("Denied by finance").waitFor();
  await page.locator("#signs").getByText("halted").waitFor();
  (await places()).forEach((top, n) => assert(Math.abs(top - before[n]) < 2, `a row moved from ${before[n]} to ${top}`));
  assert((await page.locator("#troubles").boundingBox()).y < 0, "the line of halts covers the rows");
}

async function withoutScript(id) {
  const context = await browser.newContext({ javaScriptEnabled: false, storageState: await page.context().storageState() });
  const plain = await context.newPage();
  await plain.goto(page.url());
  await plain.locator(`#${id} summary`).first().click();
  await plain.locator(`#${id}`).getByLabel("One-time code").first().fill("WRONG");
  await plain.keyboard.press("Enter");
  await plain.getByText("tries left: 4").waitFor();
  for (let n = 0; n < 4; n++) await plain.reload();
}

await play({
  async busy(...ids) {
    assert.equal(await page.locator(".row").count(), 35);
    assert((await page.locator("#held").boundingBox()).height < 2500);
    await look("queue");
    await staysInPlace(ids);

    await (await expand(row(ids[12]))).getByLabel("One-time code").first().fill("HALF");
    await approve(ids[9], await codeFor(ids[9]));
    await row(ids[9]).getByText("waits for the halt to end").waitFor();
    await row(ids[10]).locator(".card").waitFor();
    const { y } = await row(ids[10]).boundingBox();
    assert(y > 0 && y < 400, `the next row is at ${y}`);
    assert.equal(await row(ids[12]).getByLabel("One-time code").first().inputValue(), "HALF");
    await ask("resume");
    await row(ids[9]).getByText("The money has moved").waitFor();
    await look("queue-open");

    await approve(ids[10], "WRONG");
    await row(ids[10]).getByText("tries left: 4").waitFor();
    await button("Send a fresh code", row(ids[10])).click();
    await row(ids[10]).getByText("on its way").waitFor();
    await page.context().setOffline(true);
    await approve(ids[10], await codeFor(ids[10], 1));
    await row(ids[10]).getByText("What you typed is kept").waitFor();
    await page.locator("#stale").waitFor();
    await page.context().setOffline(false);
    await button("Approve 15.00 USD", row(ids[10])).dblclick();
    await row(ids[10]).getByText("The money has moved").waitFor();
    assert.equal(await row(ids[10]).locator("output").textContent(), "");

    await (await expand(row(ids[11]))).getByText("Approve less…").click();
    await row(ids[11]).getByLabel("Amount to pay").fill("7,50");
    await row(ids[11]).getByLabel("One-time code").fill(await codeFor(ids[11]));
    await button("Approve only 7,50", row(ids[11])).waitFor();
    await page.keyboard.press("Enter");
    await row(ids[11]).getByText(/from 15.00 USD to 7.50 USD.*has moved/).waitFor();
    await withoutScript(ids[20]);
  },

  async twins() {
    const [first, other, twin] = [await ask("hold 60.00 a"), await ask("hold 70.00 b"), await ask("hold 60.00 c")];
    await row(twin).waitFor();
    await approve(first, await codeFor(first), "60.00 USD");
    await row(other).getByText("Refunded so far 60.00 USD").waitFor();
    await row(twin).getByText("It needs a fresh yes").waitFor();
    await approve(twin, await codeFor(twin), "60.00 USD");
    await row(twin).getByText("out of date").waitFor();
    await approve(other, await codeFor(other, 1), "70.00 USD");
    await row(other).getByText(/Refused.*125.00 USD/).waitFor();
  },

  async controls(...ids) {
    // Back from a review, after the queue has changed, must not tick other rows.
    for (const id of ids.slice(1, 4)) await row(id).getByRole("checkbox").check();
    await button("Review 3 selected").click();
    await arrive("3 calls, 45.00 USD in all, the largest 15.00 USD");
    await ask(`deny ${ids[0]}`);
    await page.goBack();
    await arrive("Queue");
    const ticked = await page.locator(".pick input:checked").evaluateAll((boxes) => boxes.map((box) => box.value));
    assert(ticked.length === 0 || ticked.join() === ids.slice(1, 4).join(), `${ticked} are ticked`);

    // A second tap on the same spot must not lift the other halt.
    await ask("halt support");
    await ask("halt");
    await approve(ids[4], await codeFor(ids[4]));
    await openTroubles();
    await button("Resume writes by support").waitFor();
    await button("Resume all writes").scrollIntoViewIfNeeded();
    const { x, y } = await button("Resume all writes").boundingBox();
    await page.mouse.click(x + 10, y + 10);
    await button("Resume all writes").waitFor({ state: "hidden" });
    await page.mouse.click(x + 10, y + 10);

    await ask(`deny ${ids[5]} --suspicious`);
    await button("Clear the breaker of support").click();
    await button("Clear the breaker of support").waitFor({ state: "hidden" });
    await page.reload();
    await openTroubles();
    await button("Resume writes by support").waitFor();

    // This tab has not heard that another has approved in full.
    await page.route(/poll=1/, (route) => route.abort());
    await (await expand(row(ids[3]))).getByText("Approve less…").click();
    await row(ids[3]).getByLabel("Amount to pay").fill("5");
    await row(ids[3]).getByLabel("One-time code").fill(await codeFor(ids[3]));
    await ask(`approve ${ids[3]} ${await codeFor(ids[3])}`);
    await page.keyboard.press("Enter");
    await row(ids[3]).getByText("for the full 15.00 USD").waitFor();
  },

  async signs(...ids) {
    // A call that chat has grouped has no code, and its row offers one first.
    await button("Send a code to decide on this alone", await expand(row(ids[5]))).click();
    await row(ids[5]).getByLabel("One-time code").fill(await ask(`card ${ids[5]}`));

    // While an approval is on its way its button is busy, and someone who moves on is left where they are.
    const { promise: released, resolve: release } = deferred();
    await page.route(/approve$/, async (route) => route.continue(await released), { times: 1 });
    await ask("reject");
    await button("Approve 15.00 USD", row(ids[5])).click();
    await row(ids[5]).locator("form[aria-busy]").waitFor();
    await (await expand(row(ids[0]))).getByLabel("One-time code").click();
    const top = (await row(ids[0]).boundingBox()).y;
    release();
    await row(ids[5]).getByText(/Failed.*no money moved\. .+/).waitFor();
    await row(ids[5]).locator("form[aria-busy]").waitFor({ state: "detached" });
    assert(Math.abs((await row(ids[0]).boundingBox()).y - top) < 2);
    assert.equal(await page.evaluate("document.activeElement.name"), "code");

    for (const left of [4, 3, 2, 1]) {
      await approve(ids[0], "WRONG");
      await row(ids[0]).getByText(`tries left: ${left}`).waitFor();
    }
    await row(ids[0]).getByText("A wrong code now denies this call").waitFor();
    const [, twin] = [await ask("hold 60.00 a"), await ask("hold 60.00 b")];
    await row(twin).locator("summary").getByText("look-alike").waitFor();
    await look("queue-signs");

    for (const id of [ids[1], ids[2], twin]) await row(id).getByRole("checkbox").check();
    await button("Review 3 selected").click();
    await row(twin).locator("summary").getByText("look-alike").waitFor();
    await row(ids[2]).getByRole("link", { name: "out of the set" }).click();
    await arrive("2 calls, 75.00 USD in all, the largest 60.00 USD");
    await page.getByRole("link", { name: "Back to the queue" }).click();
    await button("Review 2 selected").waitFor();
  },

  async unknown(...ids) {
    await ask(`lose ${ids[3]}`);
    await page.reload();
    const first = await expand(page.locator(".row").first());
    assert.deepEqual([await first.getAttribute("id"), (await page.title()).slice(0, 3)], [ids[3], "(4)"]);
    assert.match(await ask("pending"), new RegExp(`^${ids[3]}`));
    await first.getByText("look for 15.00 USD").waitFor();
    await first.getByRole("link", { name: "Open it at the provider" }).waitFor();
    await look("queue-unknown");
    await button("Send a fresh code", first).click();
    await first.getByLabel("One-time code").fill(await ask(`code resolution_requested ${ids[3]} 0`));
    await button("15.00 USD was paid", first).click();
    await first.getByText("Declared done by support-lead").waitFor();
  },

  async sixty(...ids) {
    await button("Select all").click();
    await button("Review 60 selected").click();
    await arrive("60 calls, 900.00 USD in all, the largest 15.00 USD");
    await button("Send one code for exactly these").click();
    await page.getByLabel("One-time code").fill(await ask("code batch_requested  0"));
    await look("queue-set");
    await button("Approve them all").click();
    for (const id of ids) await row(id).getByText("The money has moved").waitFor();
  },
});
