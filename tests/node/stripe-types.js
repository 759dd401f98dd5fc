// Drives the simulator with Stripe's own client, and then has the compiler hold each answer against
// that package's types. A record may leave fields out, but it may have none that Stripe's lacks.
import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import Stripe from "stripe";
import ts from "typescript";

const { hostname: host, port, origin } = new URL(process.argv[2]);
const stripe = new Stripe("sk_test_1", { host, port, protocol: "http" });
const control = (path) => fetch(`${origin}/simulator/${path}`, { method: "POST" });

const intent = await stripe.paymentIntents.create({ amount: 2000, currency: "usd", confirm: true, payment_method: "pm_card_visa" });
const once = () => stripe.refunds.create({ payment_intent: intent.id, amount: 500, reason: "duplicate" }, { idempotencyKey: "k" });
const refund = await once();
assert.equal((await once()).id, refund.id);
await assert.rejects(stripe.refunds.create({ charge: intent.latest_charge, amount: 1501 }), { type: "StripeInvalidRequestError" });
await assert.rejects(stripe.charges.retrieve("ch_none"), { code: "resource_missing", statusCode: 404 });
await control(`refunds/${refund.id}/failed`);
await control(`disputes/${(await stripe.disputes.list()).data[0].id}/won`);

const all = (list, more) => list.list({ limit: 2, ...more }).autoPagingToArray({ limit: 100 });
const answers = {
  Charge: [...(await all(stripe.charges)), ...(await all(stripe.charges, { expand: ["data.customer"] }))],
  PaymentIntent: [intent, ...(await all(stripe.paymentIntents))],
  Refund: [refund, await stripe.refunds.retrieve(refund.id)],
  Dispute: await all(stripe.disputes),
  Customer: await all(stripe.customers),
  Account: [await stripe.accounts.retrieveCurrent()],
};
assert.equal(answers.Charge.length, 12);

function faults(records) {
  const path = fileURLToPath(new URL("answers.ts", import.meta.url));
  const json = (value) => JSON.stringify(value, (name, it) => (name === "simulated" ? undefined : it));
  const source = `import type Stripe from "stripe";
    type Some<T> = T extends string | number | boolean | null ? T : T extends (infer U)[] ? Some<U>[] : { [K in keyof T]?: Some<T[K]> };
    ${Object.entries(records).map(([type, list]) => `export const ${type}: Some<Stripe.${type}>[] = ${json(list)};`).join("\n")}`;
  const options = { strict: true, noEmit: true, skipLibCheck: true, module: ts.ModuleKind.NodeNext, types: [] };
  const compiler = ts.createCompilerHost(options);
  compiler.readFile = (name) => (name === path ? source : ts.sys.readFile(name));
  const program = ts.createProgram([path], options, compiler);
  return program.getSemanticDiagnostics(program.getSourceFile(path)).map((it) => ts.flattenDiagnosticMessageText(it.messageText, " "));
}

// The one record that is wrong on purpose shows that the check can fail.
const found = faults({ ...answers, Payout: [{ amount_in_cents: 1 }] });
assert.equal(found.length, 1, found.join("\n"));
assert.match(found[0], /amount_in_cents/);
