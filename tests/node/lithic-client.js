// Lithic's own SDK against the simulator: it makes a card, enrols a route and checks signatures.
import Lithic from "lithic";

const [baseURL, url] = process.argv.slice(2);
const lithic = new Lithic({ apiKey: "any", baseURL, maxRetries: 0 });
const play = async (path, body) => (await fetch(`${baseURL}/simulator/${path}`, { method: "POST", body: JSON.stringify(body) })).json();
const open = ({ body, headers }, secret) => lithic.webhooks.parse(body, { headers, secret });

const card = await lithic.cards.create({ type: "SINGLE_USE", spend_limit: 500 });
await lithic.responderEndpoints.create({ type: "AUTH_STREAM_ACCESS", url });
const { secret } = await lithic.authStreamEnrollment.retrieveSecret();
const swipe = await play("swipes", { card_token: card.token, merchant: "ACME", amount: 500 });
const webhook = await play(`transactions/${swipe.token}`, { type: "AUTHORIZATION", amount: 500 });

let rejectsForgery = false;
try {
  open({ ...swipe, body: swipe.body.replace("ACME", "EVIL") }, secret);
} catch {
  rejectsForgery = true;
}
const [asked, reported] = [open(swipe, secret), open(webhook, `whsec_${btoa("simulated-webhook-events")}`)];
console.log(JSON.stringify({ type: card.type, asked: asked.merchant.descriptor, reported: reported.event_type, rejectsForgery }));
