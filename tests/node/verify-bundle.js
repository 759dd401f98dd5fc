// Verifies an evidence bundle from docs/operate/evidence.md alone, with nothing of Countersign's.
// Usage: node verify-bundle.js BUNDLE ed25519:PUBLIC-KEY
import assert from "node:assert/strict";
import { createHash, createPublicKey, verify } from "node:crypto";
import { readFileSync } from "node:fs";

const [file, trusted] = process.argv.slice(2);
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

const [stack, shown] = [[], new Map()];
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
  assert(entry.attached || !entry.digests || isPruned, "attachments");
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
assert(subject.length > 0);
console.log(subject.map((entry) => entry.event).join(" "));
