// Verifies an evidence bundle from docs/operate/evidence.md and docs/reference/signatures.md alone, with nothing of Countersign's.
// Usage: node verify-bundle.js BUNDLE ed25519:PUBLIC-KEY [PASSKEYS]
import assert from "node:assert/strict";
import { createHash, createPublicKey, verify } from "node:crypto";
import { readFileSync } from "node:fs";

const [file, trusted, roster] = process.argv.slice(2);
const sha = (...parts) => parts.reduce((hash, part) => hash.update(part), createHash("sha256")).digest();
const named = (...parts) => `sha256:${sha(...parts).toString("hex")}`;

// JSON.parse would round numbers and reorder keys such as "1", so both get a letter in front.
const TOKEN = /"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g;
const exact = (line) => JSON.parse(line.replace(TOKEN, (it) => (it[0] === '"' ? `"s${it.slice(1)}` : `"n${it}"`)));
const canonical = (value) =>
  JSON.stringify(value).replace(TOKEN, (it) => (it[1] === "n" ? it.slice(2, -1) : `"${it.slice(2)}`));

const [header, ...lines] = readFileSync(file, "utf8").trim().split(/\r?\n/);
const { bundle, checkpoint, about } = JSON.parse(header);
const [label, size, time, , root, key, signature] = checkpoint.split(" ");
assert.deepEqual([bundle, label, key], [1, "countersign-checkpoint-1", trusted]);
const x = Buffer.from(key.slice("ed25519:".length), "hex").toString("base64url");
const publicKey = createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "Ed25519", x } });
const message = Buffer.from(checkpoint.slice(0, checkpoint.lastIndexOf(" ")));
assert(verify(null, message, publicKey, Buffer.from(signature, "hex")), "the signature");

const [stack, shown, displayed] = [[], new Map(), new Map()];
let count = 0;
for (const line of lines) {
  const entry = JSON.parse(line);
  let [entries, digest] = [entry.omitted?.entries ?? 1, Buffer.from(entry.omitted?.digest ?? "", "hex")];
  assert(Number.isInteger(Math.log2(entries)) && count % entries === 0, "a subtree's place");
  assert(!entry.omitted || Object.keys(entry).length === 1, "a subtree and nothing else");
  if (!entry.omitted) {
    const { shash, sattached, ...body } = exact(line);
    assert.equal(entry.seq, count + 1);
    assert.equal(line.match(TOKEN).length, JSON.stringify(exact(line)).match(TOKEN).length, "no field twice");
    for (const name of entry.attached ? Object.keys({ ...entry.digests, ...entry.attached }) : []) {
      assert.equal(named(entry.attached[name].salt, canonical(sattached[`s${name}`].svalue)), entry.digests[name]);
    }
    digest = sha("\x00", canonical(body), shash.slice(1));
    shown.set(entry.seq, entry);
    displayed.set(entry.seq, canonical([sattached?.sshown?.svalue ?? [], sattached?.sfacts?.svalue ?? null]));
  }
  count += entries;
  while (stack.at(-1)?.entries === entries) [entries, digest] = [entries * 2, sha("\x01", stack.pop().digest, digest)];
  stack.push({ entries, digest });
}
const top = stack.map((it) => it.digest).reduceRight((right, left) => sha("\x01", left, right));
assert.deepEqual([String(count), top.toString("hex")], [size, root]);

const all = [...shown.values()];
const { first, last, since, until } = about.period ?? {};
const subject = all.filter((it) => (about.intent ? it.intent === about.intent : it.seq >= first && it.seq <= last));
if (about.intent) {
  subject.forEach((entry, index) => assert.equal(entry.earlier, subject[index - 1]?.seq));
} else {
  assert.equal(subject.length, last - first + 1);
  assert(first === 1 || new Date(shown.get(first - 1).at) < new Date(since), "the period's start");
  assert(new Date(until) <= new Date(time), "the checkpoint's time");
  assert(last === count || new Date(shown.get(last + 1).at) >= new Date(until), "the period's end");
}
const ENDINGS = ["confirmed", "failed", "refused", "denied", "expired", "cancelled"];
const needed = new Set(subject);
for (const entry of needed) {
  assert(!entry.earlier || shown.has(entry.earlier), "an earlier entry");
  if (entry.earlier) needed.add(shown.get(entry.earlier));
  const end = entry.intent ? all.find((it) => it.intent === entry.intent && ENDINGS.includes(it.event)) : entry;
  const isPruned = all.some((it) => it.event === "pruned" && it.through >= Math.max(entry.seq, end?.seq));
  const isErased = all.some((it) => it.event === "erased" && it.entries?.includes(Math.max(entry.seq, end?.seq)));
  assert(entry.attached || !entry.digests || isPruned || isErased, "attachments");
}
const WAITS = ["awaiting_approval", "approved", "postponed", "submitted", "unknown", "pending", ...ENDINGS];
for (const entry of subject.filter((it) => it.event === "submitted" && it.earlier)) {
  const past = all.filter((it) => it.intent === entry.intent && it.seq < entry.seq && WAITS.includes(it.event));
  while (past.at(-1)?.event === "postponed" && past.at(-2)?.event === "submitted") past.length -= 2;
  assert(past.at(-1)?.event === "approved" && past.at(-1).call === entry.call, "a held call's grant");
}
for (const entry of subject) {
  assert(all.some((it) => it.event === "policy" && named(it.text) === entry.policy), "the policy's text");
}

const listed = roster ? readFileSync(roster, "utf8").toLowerCase().split(/\r?\n/) : [];
const DECISIONS = ["first_approval", "approved", "confirmed", "failed"];
const used = new Set();
for (const entry of all.filter((it) => DECISIONS.includes(it.event) && (it.passkey || it.by?.via === "passkey"))) {
  const { statement: text, statements, nonce, assertion } = entry.passkey;
  const [der, data, client, signed] = ["public_key", "authenticator_data", "client_data", "signature"].map((it) => Buffer.from(assertion[it], "base64url"));
  const [statement, { type, challenge, origin, crossOrigin }] = [JSON.parse(text), JSON.parse(client)];
  const expected = Buffer.concat([Buffer.from(nonce, "base64url"), sha(statements.join(" "))]).toString("base64url");
  assert.deepEqual([type, challenge, origin, Boolean(crossOrigin)], ["webauthn.get", expected, statement.origin, false]);
  assert(data.subarray(0, 32).equals(sha(new URL(origin).hostname)) && (data[32] & 5) === 5, "the site, and the user's presence");
  const passkey = createPublicKey({ key: der, format: "der", type: "spki" });
  assert(verify(passkey.asymmetricKeyType === "ed25519" ? null : "sha256", Buffer.concat([data, sha(client)]), passkey, signed), "a passkey's signature");
  assert(statements.includes(named(text)) && statement.format === "countersign-statement-1", "the statement");
  for (const name of ["intent", "call", "amount", "target", "environment", "account", "policy"]) assert.equal(statement[name], entry[name] ?? null, name);
  assert.deepEqual([statement.approver, named(der), statement.decision], [entry.by.name, entry.by.id, /approv/.test(entry.event) ? "approve" : entry.event]);
  assert((entry.with ?? []).every((id) => statement.with.includes(id)) && new Date(entry.at) <= new Date(statement.expires_at), "its set and its time");
  assert((entry.digests && !entry.attached) || named(displayed.get(entry.seq)) === statement.shown, "what was shown");
  assert(!used.has(nonce + entry.intent) && used.add(nonce + entry.intent), "a fresh nonce");
  const isTheirs = (line) => line.includes(named(der)) && ["", statement.approver.toLowerCase()].includes(line.split("sha256:")[0].trim());
  assert(!roster || listed.some(isTheirs), "a listed passkey");
}
// Amounts have at most three decimals, so thousandths compare them exactly.
const thousandths = (amount) => BigInt(amount.replace(/^(\d+)\.?(\d*) .*/, (_, whole, part) => whole + part.padEnd(3, "0")));
const admits = (globs, ...names) => !globs || globs.some((glob) => names.some((name) => new RegExp(`^${glob.replace(/[^\w*?]/g, "\\$&").replaceAll("*", ".*").replaceAll("?", ".")}$`).test(name ?? "\n")));
for (const entry of subject.filter((it) => it.event === "submitted" && it.amount)) {
  const policy = all.find((it) => it.event === "policy" && it.policy === entry.policy).text;
  const rules = policy.includes("passkey_above") ? JSON.parse(policy).rules : [];
  const covering = rules.filter((it) => !it.when && admits(it.tool, entry.tool, entry.operation) && admits(it.upstream, entry.upstream) && admits(it.agent, entry.agent));
  const ofRoster = listed.filter((line) => line.startsWith("passkey_above")).flatMap((line) => line.toUpperCase().match(/[\d.]+ [A-Z]{3}/g));
  const thresholds = [...covering.flatMap((it) => it.passkey_above ?? []), ...ofRoster];
  const isItsCurrency = (most) => most.endsWith(entry.amount.slice(-3));
  const isLeftOut = ofRoster.length > 0 && !ofRoster.some(isItsCurrency);
  if (!isLeftOut && !thresholds.some((most) => isItsCurrency(most) && thousandths(entry.amount) > thousandths(most))) continue;
  const past = all.filter((it) => it.intent === entry.intent && it.seq < entry.seq);
  const yeses = past.slice(past.findLastIndex((it) => ["awaiting_approval", "lowered"].includes(it.event)) + 1).filter((it) => /^(approved|first_approval)$/.test(it.event));
  assert(yeses.length > 0 && yeses.every((it) => it.passkey), "a signature above the threshold");
}
assert(subject.length > 0);
console.log(subject.map((entry) => entry.event).join(" "));
